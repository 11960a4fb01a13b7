"""Find the messages in one file, by its content where possible."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from spamtune.mail import compression, mbox, mime
from spamtune.mail.clean import Cleaned, clean
from spamtune.mail.header import value
from spamtune.mail.limits import MBOX_ENTRIES, MBOX_ENTRY_BYTES, TOO_LARGE, Unusable
from spamtune.model.intake import MESSAGE_BYTES
from spamtune.model.mail import Label

MARKED_DELETED = "marked as deleted"
_EXPORT = "export it with `doveadm backup` to a plain Maildir"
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
    message: Cleaned | str  # or why it is unusable


def read_messages(
    file: BinaryIO, path: str, label: Label | None = None, *, reports: bool = False
) -> Iterator[Found]:
    """The messages from the file's position on; with `reports`, those attached to them.

    Given a label, an mbox's entries that are deleted or filed under the other one are left out.
    """
    entries = _entries(compression.chunks(file), path, file.tell())
    most = MBOX_ENTRIES + os.fstat(file.fileno()).st_size // MBOX_ENTRY_BYTES
    try:
        for offset, entry in islice(entries, most):
            try:
                message = _message(entry, offset is not None, path, label)
                for each in _reported(message) if reports else [message]:
                    yield Found(offset, each)
            except Unusable as reason:
                yield Found(offset, str(reason))
        if next(entries, None):
            raise Unusable("the rest of an mbox with more entries than real mail of its size has")
    except Unusable as reason:
        yield Found(None, str(reason))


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
    entries = mbox.split(stream, offset + len(opening) - len(text))
    first = next(entries)
    second = next(entries, None)
    # Delivery agents also put a `From ` line on a lone message, and then quote nothing.
    is_mbox = second or offset or text.startswith(b"From - ") or _is_named_mbox(path)
    yield first if is_mbox else (None, first[1])
    if second:
        yield second
        yield from entries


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
    return is_maildir or is_mh or name.lower().endswith(".eml")


def _message(entry: bytes | None, in_mbox: bool, path: str, label: Label | None) -> Cleaned:
    if entry is None:
        raise Unusable(TOO_LARGE)
    header = re.split(rb"\n\r?\n", entry[:100_000], maxsplit=1)[0] if entry[:5] == b"From " else b""
    if b"FOLDER INTERNAL DATA" in header and value(header, b"X-IMAP(?:base)?"):
        raise Unusable("the mail server's own first entry in an mbox")
    if in_mbox and label:
        _refuse_misfiled(header, label)
    message = clean(mbox.message_in(entry) if in_mbox else entry)
    if message.received is None and (name := _MAILDIR_NAME.match(os.path.basename(path))):
        return replace(message, received=int(name[1]))
    return message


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


def _reported(report: Cleaned) -> list[Cleaned | str]:
    attachments = mime.attached_messages(report.data)
    if not attachments:
        raise Unusable("a report with no message attached; forward as an attachment, not inline")
    return [_attached(attachment, report) for attachment in attachments]


def _attached(attachment: bytes, report: Cleaned) -> Cleaned | str:
    try:
        _refuse_other_formats(attachment)
        message = clean(attachment)
    except Unusable as reason:
        return str(reason)
    return replace(message, received=message.received or report.received)
