"""Look into one message's bytes without altering them, within limits."""

import binascii
import calendar
import re
import struct
from collections.abc import Iterator, Sequence
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.utils import collapse_rfc2231_value, parsedate_tz
from functools import cache
from itertools import count
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple
from zlib import crc32

from spamtune.engine.suffixes import registered_domain
from spamtune.model import MESSAGE_BYTES

# --- What is left out, and why.

HEADER_BYTES = 1_000_000
HEADER_LINES = 10_000
MESSAGE_LINES = 1_000_000  # the largest message in base64 has half as many
MIME_DEPTH = 40
MIME_PARTS = 2_000
EXPANSION = 200  # a compressed file may grow this many times, unless it stays small
MBOX_ENTRIES = 20_000  # in one file, and one more for each MBOX_ENTRY_BYTES of it on disk
MBOX_ENTRY_BYTES = 50
LOG_LINE_BYTES = 1_000_000
LOG_BYTES = 2_000_000_000  # what "small" means for a compressed log

TOO_LARGE = f"larger than {MESSAGE_BYTES // 10**6} MB"


class Unusable(Exception):
    """A file or message is skipped. The text is the reason, the same for all of its kind."""


# --- Find fields in a message's header without altering a byte. Lines end in LF.
# The standard library's parser is many times slower, and drops all after a malformed line.

FIELD_START = rb"[!-9;-~]{1,200}[ \t]*:"
REST_OF_FIELD = rb"[^\n]*+(?>(?:\n[ \t][^\n]*+)*)"


def split_message(data: bytes) -> tuple[bytes, bytes]:
    """The header with its last line end, and the rest with the blank line before it."""
    end = 0 if data.startswith(b"\n") else data.find(b"\n\n") + 1 or len(data)
    return data[:end], data[end:]


@cache
def field_pattern(names: bytes) -> re.Pattern[bytes]:
    """Match a whole field and the line end *before* it, which is what makes the search quick."""
    return re.compile(rb"\n(%s)[ \t]*:(%s)" % (names, REST_OF_FIELD), re.IGNORECASE)


def values(header: bytes, names: bytes) -> list[bytes]:
    """The unfolded values of the fields whose names match a pattern, top first."""
    return [_unfolded(value) for _, value in field_pattern(names).findall(b"\n" + header)]


def value(header: bytes, names: bytes) -> bytes:
    found = field_pattern(names).search(b"\n" + header)
    return _unfolded(found[2]) if found else b""


def parameter(field_value: bytes, name: bytes) -> bytes:
    """A MIME parameter, such as a Content-Type's boundary."""
    found = re.search(rb'[; ]%s ?= ?(?:"([^"]*)"|([^; ]+))' % name, field_value, re.IGNORECASE)
    return found[1] or found[2] or b"" if found else b""


def _unfolded(folded: bytes) -> bytes:
    return b" ".join(folded.split())


# --- When a message was delivered, and who sent it.

_PLAUSIBLE_YEARS = range(1980, 2100)
# These hops collect mail that was delivered earlier, perhaps by years.
_COLLECTOR = re.compile(rb"fetchmail|getmail|\bwith (?:POP3|IMAP)", re.IGNORECASE)
_FROM_LINE_DATE = re.compile(rb"\w{3} +\d{1,2} +\d{1,2}:\d\d.*")
_LOCAL_PART_AND_DOMAIN = re.compile(rb"(?<![\w.+=-])([\w.+=-]{1,64})@([\w.-]{1,255})")
_FREEMAIL = frozenset(
    b"126 163 aol fastmail gmail gmx googlemail hotmail icloud live mac mail me msn naver outlook "
    b"proton protonmail qq t-online web yahoo yandex ymail zoho".split()
)


def delivery_time(header: bytes, from_line: bytes) -> int | None:
    """By the receiving side's own stamps. The Date header is the sender's, and never used."""
    hops = values(header, b"Received")
    stamps = [hop.rpartition(b";")[2] for hop in hops]
    collected = next((n for n, hop in enumerate(hops[:3], 1) if _COLLECTOR.search(hop)), 0)
    for stamp in (*stamps[collected:], *stamps[:collected]):
        if seconds := _seconds(stamp):
            return seconds
    envelope = _FROM_LINE_DATE.search(from_line[:300])
    return _seconds(value(header, b"Delivery-Date")) or _seconds(envelope[0] if envelope else b"")


def _seconds(date: bytes) -> int | None:
    try:
        parsed = parsedate_tz(date[:100].decode("ascii", "replace"))
        if parsed is None or parsed[0] not in _PLAUSIBLE_YEARS:
            return None
        seconds = calendar.timegm(parsed[:6]) - (parsed[9] or 0)
    except (ValueError, IndexError, OverflowError):
        return None
    return seconds if 0 < seconds < 2**32 else None


def sender(header: bytes) -> str:
    """The mailing list; else the author's domain, or address at a freemail host; else nothing."""
    if list_id := value(header, b"List-Id"):
        name = list_id.rpartition(b"<")[2].partition(b">")[0]
    elif mailing_list := addresses(value(header, b"Mailing-List|X-Mailing-List|List-Post")):
        name = mailing_list[0].replace(b"@", b".")
    elif author := addresses(value(header, b"From")):
        domain = registered_domain(author[-1].partition(b"@")[2])
        name = author[-1] if domain.partition(b".")[0] in _FREEMAIL else domain
    else:
        return ""
    return name[:255].lower().decode("ascii", "replace")


def addresses(field_value: bytes) -> list[bytes]:
    return [found[0].lower() for found in _LOCAL_PART_AND_DOMAIN.finditer(field_value)]


# --- Just enough MIME to bound a message's structure and find its text and attachments.

_LONGEST_NAMING = 4000
_NOT_BASE64 = re.compile(rb"[^A-Za-z0-9+/]+")


class MimePart(NamedTuple):
    kind: bytes  # such as text/plain
    header: bytes
    body: memoryview

    def decoded(self, most: int | None = None) -> bytes:
        """The content, from at most so many bytes of the body."""
        body = bytes(self.body[:most])
        encoding = value(self.header, b"Content-Transfer-Encoding").lower()
        if encoding == b"base64":
            return from_base64(body)
        return binascii.a2b_qp(body) if encoding == b"quoted-printable" else body


def from_base64(text: bytes) -> bytes:
    letters = _NOT_BASE64.sub(b"", text)
    return binascii.a2b_base64(letters[: len(letters) - (len(letters) % 4 == 1)] + b"==")


def parts(data: bytes, *, enter_messages: bool = True) -> list[MimePart]:
    """The leaves of a message, in order. Raises Unusable past the limits on depth and number."""
    leaves = []
    pending = [(0, len(data), 0, b"text/plain")]
    boundaries = count(1)
    while pending:
        start, end, depth, default = pending.pop()
        if depth > MIME_DEPTH:
            raise Unusable(f"MIME parts nested more than {MIME_DEPTH} deep")
        header = _header_at(data, start, end)
        start = min(start + len(header) + 1, end)
        content_type = value(header, b"Content-Type")
        kind = content_type.partition(b";")[0].strip().lower() or default
        inner = []
        if kind.startswith(b"multipart/") and (boundary := parameter(content_type, b"boundary")):
            inner = list(_spans(data, start, end, boundary, boundaries))
        elif kind == b"message/rfc822" and enter_messages:
            inner = [(start, end)]
        if inner:
            default = b"message/rfc822" if kind == b"multipart/digest" else b"text/plain"
            pending += [(*span, depth + 1, default) for span in reversed(inner)]
        else:
            leaves.append(MimePart(kind, header, memoryview(data)[start:end]))
    return leaves


def attached_messages(data: bytes) -> list[bytes]:
    """The messages that were forwarded as attachments."""
    return [part.decoded() for part in parts(data, enter_messages=False) if _is_message(part)]


def _is_message(part: MimePart) -> bool:
    fields = ((b"Content-Type", "name"), (b"Content-Disposition", "filename"))
    names = (_file_name(value(part.header, field), name) for field, name in fields)
    return part.kind in (b"message/rfc822", b"message/global") or any(
        name.rstrip().lower().endswith((".eml", ".msg")) for name in names
    )


def _file_name(field_value: bytes, name: str) -> str:
    """Mail programs encode a name that is not ASCII by RFC 2231, or else by RFC 2047."""
    header = Message()
    header["Content-Type"] = field_value[:_LONGEST_NAMING].decode("latin-1")
    try:
        words = decode_header(collapse_rfc2231_value(header.get_param(name) or ""))
    except (HeaderParseError, ValueError, TypeError):
        return ""
    return "".join(word if isinstance(word, str) else word.decode("latin-1") for word, _ in words)


def _header_at(data: bytes, start: int, end: int) -> bytes:
    end = min(end, start + HEADER_BYTES)
    blank_line = data.find(b"\n\n", start, end)
    return split_message(data[start : end if blank_line < 0 else blank_line + 2])[0]


def _spans(
    data: bytes, start: int, end: int, boundary: bytes, counter: Iterator[int]
) -> Iterator[tuple[int, int]]:
    delimiter = b"\n--" + boundary
    opened = None
    position = start - 1
    while (found := data.find(delimiter, position, end)) >= 0:
        if next(counter) > MIME_PARTS:
            raise Unusable(f"more than {MIME_PARTS:,} MIME parts or boundary lines")
        position = data.find(b"\n", found + 1, end)
        position = end if position < 0 else position
        rest = data[found + len(delimiter) : position].rstrip()
        if rest not in (b"", b"--"):
            continue
        if opened is not None:
            yield opened, max(found, opened)
        if rest:
            return
        opened = min(position + 1, end)
    if opened is not None:
        yield opened, end


# --- A few numbers that stand for a message's text, and mostly agree between near-duplicates.
# This is one-permutation MinHash (Li, Owen and Zhang, 2012) over runs of three words: the share of
# filled bins on which two sketches agree estimates the overlap of their texts.

BINS = 32  # little-endian 32-bit numbers, 0 where empty
_BYTES_READ = 30_000
_WORDS_USED = 400
_LINKS = re.compile(rb"://[^\s<>]+")
_MARKUP = re.compile(rb"<(?:(?i:style)[^<]*+|[^<>]*+>)")
_REFERENCES = re.compile(rb"&#?\w{1,8};")
# Case, digits and punctuation are what a campaign varies from copy to copy.
_LETTERS = bytes(
    byte if byte > 127 or chr(byte) in ascii_lowercase
    else byte + 32 if chr(byte) in ascii_uppercase
    else 32
    for byte in range(256)
)  # fmt: skip


def sketch(parts: Sequence[MimePart]) -> bytes:
    words = max((_words(part) for part in _first_of_each_text_kind(parts)), key=len, default=[])
    runs = map(b" ".join, zip(words, words[1:], words[2:], strict=False))
    least = {number % BINS: number for number in sorted(map(crc32, runs), reverse=True)}
    return struct.pack(f"<{BINS}I", *(least.get(place, 0) for place in range(BINS)))


def without_markup(html: bytes) -> bytes:
    """Roughly the text, with a space for each tag and style sheet."""
    return _MARKUP.sub(b" ", html)


def _first_of_each_text_kind(parts: Sequence[MimePart]) -> list[MimePart]:
    first = {part.kind: part for part in reversed(parts)}
    return [first[kind] for kind in (b"text/plain", b"text/html") if kind in first]


def _words(part: MimePart) -> list[bytes]:
    text = part.decoded(_BYTES_READ)
    if part.kind == b"text/html":
        text = _REFERENCES.sub(b" ", without_markup(text))
    return _LINKS.sub(b" ", text).translate(_LETTERS).split(maxsplit=_WORDS_USED)[:_WORDS_USED]
