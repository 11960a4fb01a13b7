"""Turn one raw message into the message that the site's SpamAssassin was given."""

import codecs
import hashlib
import re
from dataclasses import dataclass

from spamtune.mail import markup, origin
from spamtune.mail.header import FIELD_START, field_pattern, split_message
from spamtune.mail.limits import HEADER_BYTES, HEADER_LINES, TOO_LARGE, Unusable
from spamtune.model.intake import MESSAGE_BYTES

# Added by mail stores and readers. They differ between copies, and some name the folder.
_BOOKKEEPING = field_pattern(
    rb"Status|Content-Length|Lines|X-(?:Status|Keywords|UIDL?|IMAP(?:base)?|Mozilla-(?:Status2?"
    rb"|Keys)|Account-Key|GM-THRID|GM-MSGID|Gmail-Labels|Label|Evolution(?:-Source)?|TUID)"
)
_USUAL_FIELDS = field_pattern(rb"Received|From|To|Subject|Date|Message-ID|Return-Path")
_STARTS_WITH_A_FIELD = re.compile(FIELD_START)
_FROM_LINE = re.compile(rb">?From (?![ \t]*:)[^\n]*\n")
_QUOTED_FROM = re.compile(rb"\n>+From ")
_KEY_LENGTH = 32


@dataclass(frozen=True, slots=True)
class Cleaned:
    data: bytes  # with LF line ends, and no mbox `From ` line
    key: str  # the same for every copy, however it was stored
    verdicts: list[tuple[str, str]]  # the filters' fields that were dropped, top first
    received: int | None


def clean(data: bytes) -> Cleaned:
    """Raises Unusable for what is not mail or is past a limit."""
    from_line, header, body = _taken_apart(data)
    delivered = origin.delivery_time(header, from_line)
    original = markup.unwrapped(header, body)
    header, verdicts = markup.without_markup(header)
    if original is not None:
        _, header, body = _taken_apart(original)
        delivered = origin.delivery_time(header, b"") or delivered
        header, _ = markup.without_markup(header)
    data = _BOOKKEEPING.sub(b"", b"\n" + header)[1:] + body
    return Cleaned(data, _key(data), verdicts, delivered)


def _taken_apart(data: bytes) -> tuple[bytes, bytes, bytes]:
    if len(data) > MESSAGE_BYTES:
        raise Unusable(TOO_LARGE)
    data = data.removeprefix(codecs.BOM_UTF8).lstrip()
    from_line = found[0] if (found := _FROM_LINE.match(data)) else b""
    header, body = split_message(_with_lf(data[len(from_line) :]))
    usual = _USUAL_FIELDS.finditer(b"\n" + header[:HEADER_BYTES])
    if not (next(usual, None) and (_STARTS_WITH_A_FIELD.match(header) or next(usual, None))):
        raise Unusable("not mail: it has no mail header")
    if len(header) > HEADER_BYTES or header.count(b"\n") > HEADER_LINES:
        raise Unusable(f"a header of over {HEADER_LINES:,} lines or {HEADER_BYTES // 10**6} MB")
    return from_line, header, body


def _with_lf(data: bytes) -> bytes:
    """Convert a message's line ends. A stray CR in an LF message is content, and stays."""
    first_line = data[: data.find(b"\n") + 1]
    if not first_line:
        return data.replace(b"\r", b"\n")
    if first_line.endswith(b"\r\n") or b"\r\n\r\n" in split_message(data)[0]:
        return data.replace(b"\r\n", b"\n")
    return data


def _key(data: bytes) -> str:
    """A digest that ignores what a trip through an mbox or another system does to a message."""
    content = data.replace(b"\r", b"").rstrip(b"\n")
    if b">From " in content:
        content = _QUOTED_FROM.sub(b"\nFrom ", content)
    return hashlib.sha256(content).hexdigest()[:_KEY_LENGTH]
