"""HeaderEval and MIMEEval: character sets that the site's `ok_locales` do not cover."""

import re
from collections.abc import Callable

from spamtune.engine.evals._common import count_bytes, header, never
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.settings import Settings
from spamtune.engine.tables import Tables
from spamtune.errors import Unknown

# Western and Unicode character sets, which every locale takes, by their letters and digits.
_EVERYWHERE = re.compile(rb"(?:US)?ASCII|ISO8859\d+|UTF\d+|(?:CP|WINDOWS)125\d")
_HIGH_BYTES = bytes(range(128, 256))
_DECLARATIONS = tuple(
    re.compile(rb"(?i)charset=" + value) for value in (rb'"([^"]+)"', rb"'([^']+)'", rb"(\S+)")
)


def has_other_capitals(message: Message, charset: bytes) -> bool:
    """Text in these character sets looks like capitals when read as ASCII."""
    if charset.lower() in (b"us-ascii", b"iso-8859-1", b"utf-8"):
        return False
    return message.settings.derived(Tables).pattern("capital_charsets", b"^%s$").matches(charset)


def declared_charset(message: Message) -> bytes | None:
    """The top Content-Type's, read more crudely than for decoding: a `;` stays."""
    value = header(message, "Content-Type")
    return next((found[1] for form in _DECLARATIONS if (found := form.search(value))), None)


def foreign_test(settings: Settings) -> Callable[[bytes], bool] | None:
    """Whether a character set is foreign here. None if the site takes them all."""
    locales = settings.last("ok_locales", b"all").split()
    if b"all" in locales:
        return None
    table = settings.derived(Tables).mapping("locale_charsets")
    listed = {name for names in table.values() for name in names.split()}
    allowed = {name for locale in locales for name in table.get(locale[:2], b"").split()}

    def is_foreign(charset: bytes) -> bool:
        name = re.sub(rb"[^A-Z\d]+", b"", charset.upper())
        if name in allowed or _EVERYWHERE.fullmatch(name):
            return False
        if name not in listed:
            raise Unknown("it names a character set of no locale")
        return True

    return is_foreign


@eval_function("HeaderEval")
def check_for_faraway_charset_in_headers(rule: EvalRule) -> Check:
    is_foreign = foreign_test(rule.settings)
    if is_foreign is None:
        return never

    def check(message: Message) -> bool:
        text = header(message, "From:raw") + header(message, "Subject:raw")
        return any(is_foreign(label) for line in text.split(b"\n") for label in _labels(line))

    return check


def _labels(line: bytes) -> list[bytes]:
    """Between `=?` and `?x?` of each encoded word, however broken."""
    labels, at = [], 0
    while (start := line.find(b"=?", at)) >= 0 and (middle := _ENCODING.search(line, start + 3)):
        at = line.find(b"?=", middle.end()) + 2
        if at < 2:
            break
        labels.append(line[start + 2 : middle.start()])
    return labels


_ENCODING = re.compile(rb"\?.\?")


@eval_function("MIMEEval")
def check_for_faraway_charset(rule: EvalRule) -> Check:
    is_foreign = foreign_test(rule.settings)
    if is_foreign is None:
        return never

    def check(message: Message) -> bool:
        charset = declared_charset(message)
        if charset is None or not is_foreign(charset):
            return False
        text = b"\n".join(message.body_lines)
        high = count_bytes(text, _HIGH_BYTES)
        return high > 3 and 2 * high >= len(text)

    return check
