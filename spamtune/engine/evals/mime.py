"""MIMEEval: the parts of a message, their encodings and their flaws."""

import math
import re
import string
from collections.abc import Callable, Iterator

from spamtune.engine.evals._common import count_bytes, header, never, simple
from spamtune.engine.evals.locales import declared_charset, foreign_test, has_other_capitals
from spamtune.engine.headers import Headers
from spamtune.engine.message import Message, Part
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.errors import Unknown


class _Labels:
    """What a part declares, in lower case. It may have been parsed as something else."""

    __slots__ = ("charset", "disposition", "encoding", "part", "type")

    def __init__(self, part: Part) -> None:
        self.part = part
        self.type = part.content_type.type
        self.charset = part.content_type.charset and part.content_type.charset.lower()
        self.encoding = part.last_header(b"content-transfer-encoding").lower()
        self.disposition = part.last_header(b"content-disposition").lower()


def _parts(message: Message) -> list[_Labels]:
    return [_Labels(part) for part in message.parts]


def _leaves(message: Message) -> Iterator[_Labels]:
    return (labels for labels in message.derived(_parts) if labels.part.is_leaf)


def _any_part(test: Callable[[_Labels], object]) -> Check:
    return lambda message: any(map(test, message.derived(_parts)))


def _longest_line(text: bytes) -> int:
    """Its line feed counts."""
    *ended, last = text.split(b"\n")
    return max(max(map(len, ended), default=-1) + 1, len(last))


_OLD_REPORT_LINE = re.compile(rb"^SPAM: .*\n?", re.M)
_NEEDLESS_ESCAPE = re.compile(rb"=(?:09|[24-6][\dA-F]|3[\dA-CEF]|7[\dA-E])")
_BLANK_ESCAPES = re.compile(rb"((?>(?:=20|=09)+))([ \t\r\f\v]*+(?:\n|\Z))?")


def _quoted_printable(message: Message) -> list[bytes]:
    bodies = (leaf.part.raw for leaf in _leaves(message) if leaf.encoding == b"quoted-printable")
    return [_OLD_REPORT_LINE.sub(b"", body) if b"SPAM: " in body else body for body in bodies]


def _needless_escapes(message: Message) -> int:
    """Printable characters that were escaped, except blanks at the end of a line."""
    count = 0
    for body in message.derived(_quoted_printable):
        count += len(_NEEDLESS_ESCAPE.findall(body))
        if b"=20" in body or b"=09" in body:
            runs = _BLANK_ESCAPES.finditer(body)
            count -= sum(len(run[1]) // 3 for run in runs if run[2] is not None)
    return count


def _escape_share(message: Message) -> float:
    size = sum(map(len, message.derived(_quoted_printable)))
    return message.derived(_needless_escapes) / size if size else 0


_declares_quoted_printable = _any_part(
    lambda labels: b"quoted-printable" in labels.encoding and b"base64" not in labels.encoding
)


def _uses_quoted_printable(message: Message) -> int:
    if any(message.derived(_quoted_printable)):
        return message.derived(_needless_escapes) > 0
    return _declares_quoted_printable(message)


def _is_hidden_ascii(labels: _Labels) -> bool:
    """Inline text in base64 whose character set has no need of it."""
    return (
        b"base64" in labels.encoding
        and labels.type.startswith(b"text")
        and not labels.disposition.startswith((b"attachment", b"inline"))
        and (not labels.charset or any(name in labels.charset for name in _ASCII_NAMES))
    )


# Each name that IANA lists for ASCII holds one of these.
_ASCII_NAMES = (
    b"ansi_x3.4-1968 ansi_x3.4-1986 ascii cp367 ibm367 iso-ir-6 iso_646.irv:1991 us".split()
)
_ISO_NAME = re.compile(rb"(?<!\S)(?>\S*?iso-)(?>\S+?-)\S*?\w")
_REAL_ISO_NAME = re.compile(rb"iso-(?:8859-\d\d?|2022-jp|2022-kr)\b")


def _has_false_iso_name(labels: _Labels) -> bool:
    name = labels.charset or b""
    return bool(_ISO_NAME.search(name)) and not _REAL_ISO_NAME.search(name)


@simple("MIMEEval")
def check_for_ascii_text_illegal(message: Message) -> bool:
    bodies = (
        leaf.part.raw
        for leaf in _leaves(message)
        if leaf.type == b"text/plain" and leaf.charset in (None, b"us-ascii")
    )
    return any(not body.isascii() or b"\r" in body or b"\0" in body for body in bodies)


_ENTITY = re.compile(rb"&#x[\dA-F]{4};")
_ENTITY_BYTES = 8


def _entity_share(message: Message) -> float:
    """Character references in unencoded plain text, per other byte."""
    entities = size = 0
    for leaf in _leaves(message):
        if leaf.type == b"text/plain" and leaf.encoding in (b"", b"7bit", b"8bit"):
            entities += len(_ENTITY.findall(leaf.part.raw))
            size += len(leaf.part.raw)
    others = size - _ENTITY_BYTES * entities
    return entities / others if others else 0


def _plain_to_html(message: Message) -> float:
    """The size of the last plain part over that of the last HTML part, among alternatives."""
    sizes, among_alternatives = {}, False
    for labels in message.derived(_parts):
        among_alternatives |= labels.type == b"multipart/alternative"
        if labels.part.is_leaf and b"attachment" not in labels.disposition:
            sizes[labels.type] = len(labels.part.raw) if among_alternatives else 0
    plain, html = sizes.get(b"text/plain"), sizes.get(b"text/html")
    return plain / html if plain is not None and html else 1


def _charsets(message: Message) -> list[bytes]:
    return [p.charset for p in message.derived(_parts) if p.charset and p.charset.islower()]


_has_html = _any_part(lambda labels: labels.type == b"text/html")
_has_other_text = _any_part(lambda p: p.type != b"text/html" and p.type.startswith(b"text"))
_PROPERTIES: dict[bytes, Check] = {
    b"mime_ascii_text_illegal": check_for_ascii_text_illegal,
    b"mime_attachment": _any_part(lambda labels: b"attachment" in labels.disposition),
    b"mime_bad_iso_charset": _any_part(_has_false_iso_name),
    b"mime_base64_count": _any_part(lambda labels: b"base64" in labels.encoding),
    b"mime_base64_encoded_text": _any_part(_is_hidden_ascii),
    b"mime_body_html_count": _has_html,
    b"mime_body_text_count": _has_other_text,
    b"mime_missing_boundary": lambda message: any(message.tree.boundary_state.values()),
    b"mime_multipart_alternative": _any_part(lambda p: p.type == b"multipart/alternative"),
    b"mime_multipart_ratio": lambda message: _plain_to_html(message) > 0,
    b"mime_qp_count": _uses_quoted_printable,
    b"mime_qp_long_line": lambda message: any(
        _longest_line(body) > 79 for body in message.derived(_quoted_printable)
    ),
    b"mime_qp_ratio": lambda message: _escape_share(message) > 0,
    b"mime_text_unicode_ratio": lambda message: _entity_share(message) > 0,
    b"mimepart_limit_exceeded": never,  # SpamAssassin 4.0.1 looks for this flag in the wrong place
}


@eval_function("MIMEEval")
def check_for_mime(rule: EvalRule, name: bytes) -> Check:
    if name == b"mime_faraway_charset":
        is_foreign = foreign_test(rule.settings)
        return (lambda message: any(map(is_foreign, _charsets(message)))) if is_foreign else never
    if name not in _PROPERTIES:
        raise Unknown("it asks for an undocumented property of the message")
    return _PROPERTIES[name]


def _is_declared_html(message: Message) -> bool:
    return header(message, "Content-Type").lower().startswith(b"text/html")


@simple("MIMEEval")
def check_for_mime_html(message: Message) -> int:
    return _is_declared_html(message) or _has_html(message)


@simple("MIMEEval")
def check_for_mime_html_only(message: Message) -> int:
    return _is_declared_html(message) or (_has_html(message) and not _has_other_text(message))


@eval_function("MIMEEval")
def check_mime_multipart_ratio(rule: EvalRule, least: bytes, most: bytes) -> Check:
    low, high = float(least), float(most)
    return lambda message: low <= _plain_to_html(message) < high


@eval_function("MIMEEval")
def check_abundant_unicode_ratio(rule: EvalRule, least: bytes) -> Check:
    whole, _, decimals = least.partition(b".")
    if not (whole + decimals).isdigit() or len(whole) > 3 or not 1 <= len(decimals) <= 3:
        return never
    low = float(least)
    return lambda message: message.derived(_entity_share) >= low


@eval_function("MIMEEval")
def check_qp_ratio(rule: EvalRule, least: bytes) -> Check:
    low = float(least)
    return lambda message: _escape_share(message) >= low


def _longest_base64_line(message: Message) -> int:
    encoded = (p for p in _leaves(message) if p.encoding == b"base64")
    return max(
        (_longest_line(p.part.raw) for p in encoded if p.type != b"application/ics"), default=0
    )


@eval_function("MIMEEval")
def check_base64_length(rule: EvalRule, least: bytes, most: bytes | None = None) -> Check:
    low, high = float(least), math.inf if most is None else float(most)
    return lambda message: low <= message.derived(_longest_base64_line) <= high


def _header_is_truncated(message: Message) -> bool:
    if not message.truncated_header and message.derived(Headers).is_oversized:
        raise Unknown("the header section is longer than SpamAssassin reads")
    return message.truncated_header


_FLAGS: dict[bytes, Check] = {
    b"mime_epilogue_exists": lambda message: message.tree.mime_epilogue_exists,
    b"missing_head_body_separator": lambda message: message.missing_head_body_separator,
    b"missing_mime_head_body_separator": lambda m: m.tree.missing_mime_head_body_separator,
    b"missing_mime_headers": lambda message: message.tree.missing_mime_headers,
    b"truncated_header": _header_is_truncated,
}


@eval_function("MIMEEval")
def check_msg_parse_flags(rule: EvalRule, name: bytes) -> Check:
    if name not in _FLAGS:
        raise Unknown("it asks for an undocumented property of the message")
    return _FLAGS[name]


_SMALL = (string.ascii_lowercase + string.digits).encode()
_CAPITALS = string.ascii_uppercase.encode()
_BASE64 = _SMALL + _CAPITALS + b"+/="
_BASE64_LINE_BYTES = range(60, 77)
_FEWEST_BYTES_FOR_CAPITALS = 200


def _capitals_percent(message: Message) -> float:
    names = b" ".join([declared_charset(message) or b"", *_charsets(message)]).split()
    if any(has_other_capitals(message, name) for name in names):
        return 0
    text = b"".join(
        [
            _without_japanese(line) if b"\x1b" in line else line
            for line in message.body_lines
            if len(line.split(None, 1)) > 1
            and (b" " in line[: _BASE64_LINE_BYTES.start] or not _is_base64(line))
        ]
    )
    capitals = count_bytes(text, _CAPITALS)
    if len(text) < _FEWEST_BYTES_FOR_CAPITALS or not capitals:
        return 0
    return capitals / (capitals + count_bytes(text, _SMALL)) * 100


def _is_base64(paragraph: bytes) -> bool:
    """It begins with two full lines of base64, which rendering has joined with spaces."""
    lines = paragraph.split(b" ", 2)[:-1]
    return len(lines) == 2 and all(
        len(line) in _BASE64_LINE_BYTES and not line.strip(_BASE64) for line in lines
    )


def _without_japanese(line: bytes) -> bytes:
    """Drop everything from the first ISO-2022-JP shift to the last shift back."""
    before, _, rest = line.partition(b"\x1b$B")
    _, found, after = rest.rpartition(b"\x1b(B")
    return before + after if found else line


@eval_function("MIMEEval")
def check_for_uppercase(rule: EvalRule, least: bytes, most: bytes) -> Check:
    if rule.kind != "body":
        raise Unknown("check_for_uppercase is native in body rules only")
    low, high = float(least), float(most)
    return lambda message: low < message.derived(_capitals_percent) <= high
