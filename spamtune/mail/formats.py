"""The files that mail is saved in."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

import lz4.block
import lz4.frame
import zstandard

from spamtune.mail import parsing
from spamtune.mail.clean import CleanMessage, clean
from spamtune.mail.parsing import (
    EXPANSION,
    FIELD_START,
    MBOX_ENTRIES,
    MBOX_ENTRY_BYTES,
    TOO_LARGE,
    Unusable,
    value,
)
from spamtune.model import MESSAGE_BYTES, Label

# --- Read a file that may be compressed, whatever its name, as a stream of chunks.

CHUNK_BYTES = 1 << 18
_DOVECOT_LZ4 = b"Dovecot-LZ4\r\x2a\x9b\xc5"
_LARGEST_LZ4_BLOCK = 1 << 20
_DAMAGE = (
    EOFError,
    RuntimeError,  # lz4.frame's
    gzip.BadGzipFile,
    lz4.block.LZ4BlockError,
    lzma.LZMAError,
    zlib.error,
    zstandard.ZstdError,
)


def chunks(file: BinaryIO, *, always_allowed: int = 2 * MESSAGE_BYTES) -> Iterator[bytes]:
    """The content from the file's position on. Raises Unusable for damage or a bomb."""
    start = file.read(CHUNK_BYTES)
    unpack = next((unpack for magic, unpack in _FORMATS if start.startswith(magic)), None)
    if unpack is None:
        yield start
        yield from _read_all(file)
        return
    allowance = max(always_allowed, os.fstat(file.fileno()).st_size * EXPANSION)
    try:
        for chunk in unpack(io.BufferedReader(_Rejoined(start, file))):
            if (allowance := allowance - len(chunk)) < 0:
                raise Unusable(f"compressed, and expands more than {EXPANSION} times")
            yield chunk
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 reports damage as a bare OSError
            raise
        raise Unusable("compressed, but damaged or cut short") from error


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, as a pipe cannot seek."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._start.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _read_all(stream: BinaryIO | io.BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK_BYTES), b"")


def _zstd(file: BinaryIO) -> Iterator[bytes]:
    """Fed in small pieces to bound the output; the library's reader misses a cut-off frame."""
    frame = zstandard.ZstdDecompressor().decompressobj()
    for piece in iter(partial(file.read, 256), b""):
        while piece:
            if frame.eof:
                frame = zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(piece)
            piece = frame.unused_data
    if not frame.eof:
        raise EOFError


def _xz(file: BinaryIO) -> Iterator[bytes]:
    with lzma.open(file) as stream:
        yield from _read_all(stream)


def _lz4(file: BinaryIO) -> Iterator[bytes]:
    with lz4.frame.open(file) as stream:
        yield from _read_all(stream)


def _dovecot_lz4(file: BinaryIO) -> Iterator[bytes]:
    """After the magic come the largest block's size, then blocks that each follow their length."""
    file.read(len(_DOVECOT_LZ4) + 4)
    while prefix := file.read(4):
        block = file.read(min(int.from_bytes(prefix), 2 * _LARGEST_LZ4_BLOCK))
        yield lz4.block.decompress(block, uncompressed_size=_LARGEST_LZ4_BLOCK)


_FORMATS: list[tuple[bytes, Callable[[BinaryIO], Iterator[bytes]]]] = [
    (b"\x1f\x8b", lambda file: _read_all(gzip.GzipFile(fileobj=file))),
    (b"BZh", lambda file: _read_all(bz2.BZ2File(file))),
    (b"\xfd7zXZ\0", _xz),
    (b"\x28\xb5\x2f\xfd", _zstd),
    (b"\x04\x22\x4d\x18", _lz4),
    (_DOVECOT_LZ4, _dovecot_lz4),
]


# --- Split an mbox of any size, in any of its dialects, holding one message at a time.

# Writers differ in the `From ` line, and some leave body lines like it unquoted. So it must hold
# a time or at most one word, and a header must follow.
_SEPARATOR = re.compile(
    rb"\nFrom (?:(?=[^\n]{0,300}\d:\d\d)[^\n]{1,400}+|\S{0,200}+ ?\r?)\n"
    rb"(?:>From [^\n]{0,400}+\n)?%b[^\n]{0,2000}+\n(?:[ \t]|%b)" % (FIELD_START, FIELD_START)
)
_LOOKAHEAD = 4096  # more than a separator can span
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CONTENT_LENGTH = re.compile(rb"\nContent-Length:[ \t]*(\d{1,9})\s", re.IGNORECASE)
_AFTER_A_BODY = re.compile(rb"(?:\r?\n){0,2}(?:\Z|(?<=\n)(?=From ))")
_QUOTED_FROM = re.compile(rb"\n>(>*From )")


def split(chunks: Iterator[bytes], offset: int = 0) -> Iterator[tuple[int, bytes | None]]:
    """Each entry's offset and bytes, `From ` line included; None for one that is too large."""
    window = _Window(chunks)
    while window.fill(1):
        end, dropped = window.next_separator()
        if not dropped:
            end = window.end_by_content_length(end)
        yield offset, None if dropped else bytes(window.data[:end])
        del window.data[:end]
        offset += dropped + end


def message_in(entry: bytes) -> bytes:
    """An entry without the blank line and the quoting that the mbox added."""
    if entry.endswith((b"\n\n", b"\n\r\n")):
        entry = entry[:-1].removesuffix(b"\r")
    # One bare `From ` shows a writer that quotes nothing, so that `>From ` is the author's.
    return entry if b"\nFrom " in entry else _QUOTED_FROM.sub(rb"\n\1", entry)


class _Window:
    """The unread part of the stream, from the start of an entry."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks = chunks
        self.data = bytearray()

    def fill(self, size: int) -> bool:
        while len(self.data) < size:
            chunk = next(self.chunks, None)
            if chunk is None:
                return False
            self.data += chunk
        return True

    def next_separator(self) -> tuple[int, int]:
        """Where the next entry starts, and how many bytes were dropped on the way for size."""
        searched = dropped = 0
        while not (found := _SEPARATOR.search(self.data, searched)):
            searched = max(len(self.data) - _LOOKAHEAD, 0)
            if dropped or searched > MESSAGE_BYTES:
                del self.data[:searched]
                dropped, searched = dropped + searched, 0
            if not self.fill(len(self.data) + 1):
                return len(self.data), dropped
        return found.start() + 1, dropped

    def end_by_content_length(self, end: int) -> int:
        """A later end, if Content-Length reaches past `end` to exactly the start of an entry."""
        blank_line = _BLANK_LINE.search(self.data, 0, end)
        length = blank_line and _CONTENT_LENGTH.search(self.data, 0, blank_line.end())
        if not (blank_line and length):
            return end
        stated = blank_line.end() + int(length[1])
        if not end < stated <= MESSAGE_BYTES:
            return end
        self.fill(stated + _LOOKAHEAD)
        gap = _AFTER_A_BODY.match(self.data, stated) if stated <= len(self.data) else None
        return gap.end() if gap else end


# --- Find the messages in one file, by its content where possible.

MARKED_DELETED = "marked as deleted"
_EXPORT = "give its imaps:// address as a mailbox, or export it with `doveadm backup`"
_OTHER_FORMATS = [
    (re.compile(magic, re.DOTALL), reason)
    for magic, reason in (
        (rb"CRYPTED\x03\x07", f"encrypted by Dovecot; {_EXPORT}"),
        (rb"\d M[0-9a-f]+ C[0-9a-f]+\n", f"in Dovecot's mdbox or sdbox format; {_EXPORT}"),
        (
            rb"\xd0\xcf\x11\xe0",
            "an Outlook .msg or Office file; save it as .eml, or use msgconvert",
        ),
        (rb"!BDN", "an Outlook .pst file; convert it with readpst"),
        (rb"PK\x03\x04|7z\xbc\xaf|Rar!|.{257}ustar[\0 ]", "an archive; unpack it first"),
        (rb"\xff\xfe|\xfe\xff", "saved as UTF-16 text; save the original message again as .eml"),
        (rb"\*mbx\*", "in UW-IMAP's mbx format; convert it with mailutil"),
        (
            rb"# mass-check |[Y.] +-?\d+ \S",
            "a mass-check log; give it with --ham-log or --spam-log",
        ),
    )
]
_SNIFFED_BYTES = 4096
_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *\r?\n")
_MBOX_START = re.compile(rb"From (?![ \t]*:)")
_MBOX_NAME = re.compile(r"(?:^|\.)(?:mbox|mbx)(?:\.\w+)?$", re.IGNORECASE)
_MAILDIR_NAME = re.compile(r"(1\d{9})\.[^.]+\.")
_THUNDERBIRD_EXPUNGED = 0x0008


class Found(NamedTuple):
    offset: int | None  # in an mbox
    message: CleanMessage | str  # or why it is unusable


def read_messages(
    file: BinaryIO, path: str, label: Label | None = None, *, reports: bool = False
) -> Iterator[Found]:
    """The messages from the file's position on; with `reports`, those attached to them.

    Given a label, an mbox's entries that are deleted or filed under the other one are left out.
    """
    try:
        for offset, entry in entries_in(file, path):
            try:
                message = message_of(entry, offset is not None, path, label)
                for each in _reported(message) if reports else [message]:
                    yield Found(offset, each)
            except Unusable as reason:
                yield Found(offset, str(reason))
    except Unusable as reason:
        yield Found(None, str(reason))


def entries_in(file: BinaryIO, path: str) -> Iterator[tuple[int | None, bytes | None]]:
    """Each message as it is stored, with its offset in an mbox; None for one that is too large."""
    entries = _entries(chunks(file), path, file.tell())
    yield from islice(entries, MBOX_ENTRIES + os.fstat(file.fileno()).st_size // MBOX_ENTRY_BYTES)
    if next(entries, None):
        raise Unusable("the rest of an mbox with more entries than real mail of its size has")


def start_of(file: BinaryIO, size: int) -> bytes:
    """At least so much of a file that holds one message, if it has that much."""
    start = _at_least(chunks(file), size)
    _refuse_other_formats(start)
    return start


def _entries(
    stream: Iterator[bytes], path: str, offset: int
) -> Iterator[tuple[int | None, bytes | None]]:
    opening = _at_least(stream, _SNIFFED_BYTES)
    _refuse_other_formats(opening)
    text = opening.removeprefix(codecs.BOM_UTF8).lstrip()
    stream = chain([text], stream)
    if b"\n" not in text and text.startswith(b"From "):  # an mbox from classic Mac OS
        stream = (chunk.replace(b"\r", b"\n") for chunk in stream)
    if not _MBOX_START.match(text) or _holds_one_message(path):
        data = _at_least(stream, MESSAGE_BYTES + 1)
        if emlx := _EMLX_LENGTH.match(data):
            data = data[emlx.end() : emlx.end() + int(emlx[1])]
        yield None, data
        return
    entries = split(stream, offset + len(opening) - len(text))
    first = next(entries)
    second = next(entries, None)
    is_eml = not offset and path.lower().endswith(".eml")
    if is_eml and second and first[1] and _is_cut_short(first[1]):
        rest = (entry or bytes(MESSAGE_BYTES) for _, entry in chain([first, second], entries))
        yield None, _at_least(rest, MESSAGE_BYTES + 1)
        return
    # Delivery agents also put a `From ` line on a lone message, and then quote nothing.
    is_thunderbirds = text.startswith(b"From - ") and not is_eml
    is_mbox = second or offset or is_thunderbirds or _is_named_mbox(path)
    yield first if is_mbox else (None, first[1])
    if second:
        yield second
        yield from entries


def _is_cut_short(entry: bytes) -> bool:
    """Whether what follows is rather this message's body, or an mbox attached to it."""
    header, body = parsing.split_message(entry.replace(b"\r\n", b"\n"))
    boundary = parsing.parameter(value(header, b"Content-Type"), b"boundary")
    return b"\n--%b--" % boundary not in body if boundary else not body.strip()


def _at_least(stream: Iterator[bytes], size: int) -> bytes:
    pieces = []
    for piece in stream:
        pieces.append(piece)
        if (size := size - len(piece)) <= 0:
            break
    return b"".join(pieces)


def _refuse_other_formats(opening: bytes) -> None:
    if not opening:
        raise Unusable("empty")
    for magic, reason in _OTHER_FORMATS:
        if magic.match(opening):
            raise Unusable(reason)


def _is_named_mbox(path: str) -> bool:
    return bool(_MBOX_NAME.search(os.path.basename(path)))


def _holds_one_message(path: str) -> bool:
    directory, name = os.path.split(path)
    is_maildir = os.path.basename(directory) in ("cur", "new") and all(
        os.path.isdir(f"{directory}/../{part}") for part in ("cur", "new")
    )
    is_mh = name.isdigit() and os.path.exists(f"{directory}/.mh_sequences")
    return is_maildir or is_mh


def message_of(entry: bytes | None, in_mbox: bool, path: str, label: Label | None) -> CleanMessage:
    if entry is None:
        raise Unusable(TOO_LARGE)
    header = re.split(rb"\n\r?\n", entry[:100_000], maxsplit=1)[0] if entry[:5] == b"From " else b""
    if is_servers_own(header):
        raise Unusable("the mail server's own first entry in an mbox")
    if in_mbox and label:
        _refuse_misfiled(header, label)
    message = clean(message_in(entry) if in_mbox else entry)
    if message.received is None and (name := _MAILDIR_NAME.match(os.path.basename(path))):
        return replace(message, received=int(name[1]))
    return message


def is_servers_own(header: bytes) -> bool:
    return b"FOLDER INTERNAL DATA" in header and bool(value(header, b"X-IMAP(?:base)?"))


def _refuse_misfiled(header: bytes, label: Label) -> None:
    """Mail readers leave a moved message in its old mbox, marked, until they compact that."""
    status = re.fullmatch(rb"[0-9a-fA-F]{4}", value(header, b"X-Mozilla-Status"))
    if status and int(status[0], 16) & _THUNDERBIRD_EXPUNGED:
        raise Unusable(MARKED_DELETED)
    if re.fullmatch(rb"[AFT]*D[AFT]*", value(header, b"X-Status")):
        raise Unusable(MARKED_DELETED)
    gmail_labels = {name.strip() for name in value(header, b"X-Gmail-Labels").split(b",")}
    if label is Label.HAM and gmail_labels & {b"Spam", b"Trash", b"Bin"}:
        raise Unusable("in Gmail's Spam or Trash, so not taken for good mail")


def _reported(report: CleanMessage) -> list[CleanMessage | str]:
    attachments = parsing.attached_messages(report.data)
    if not attachments:
        raise Unusable("a report with no message attached; forward as an attachment, not inline")
    return [_attached(attachment, report) for attachment in attachments]


def _attached(attachment: bytes, report: CleanMessage) -> CleanMessage | str:
    try:
        _refuse_other_formats(attachment)
        message = clean(attachment)
    except Unusable as reason:
        return str(reason)
    return replace(message, received=message.received or report.received)
