"""Single messages as people name and read them."""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from itertools import islice
from typing import BinaryIO, NamedTuple

from spamtune.errors import SpamtuneError, UsageError
from spamtune.mail import messages
from spamtune.mail.clean import CleanMessage
from spamtune.mail.formats import read_messages
from spamtune.mail.messages import read_bytes
from spamtune.mail.parsing import split_message, value
from spamtune.output import plain

# --- A message's sender and subject, as a person would read them.

LONGEST_HEADING = 150
_LONGEST_FIELD = 2000  # bytes; the parser is slow on long hostile ones


class Heading(NamedTuple):
    sender: str = ""
    subject: str = ""


Headings = Callable[[str], Heading]  # by Mail.key


def heading_of(message: bytes) -> Heading:
    import mailparser

    header, _ = split_message(message)
    sender, subject = (value(header, name)[:_LONGEST_FIELD] for name in (b"From", b"Subject"))
    fields = (b"From: %b\nSubject: %b\n\n" % (sender, subject)).decode(errors="replace")
    try:
        parsed = mailparser.parse_from_string(fields)
        name, address = parsed.from_[0] if parsed.from_ else ("", "")
        found = Heading(f"{name} <{address}>" if name and address else address, parsed.subject)
    except Exception:  # hostile fields make the parser raise many kinds of error
        found = Heading()
    return Heading(
        shortened(found.sender or sender.decode(errors="replace")),
        shortened(found.subject or subject.decode(errors="replace")),
    )


def stored_headings(database: sqlite3.Connection) -> Headings:
    """A message that is not stored, such as a log's or a forgotten one, has an empty heading."""

    def look_up(key: str) -> Heading:
        try:
            return heading_of(read_bytes(database, key)) if key.isascii() else Heading()
        except SpamtuneError:
            return Heading()

    return look_up


def shortened(text: str, length: int = LONGEST_HEADING) -> str:
    text = plain(text).strip()
    return text if len(text) <= length else text[: length - 1] + "…"


# --- Find the message that a command line names.

SHORT_KEY = 12  # as lists show it
_SHORTEST_KEY = 6


def named_message(database: sqlite3.Connection, name: str) -> CleanMessage | str:
    """A file's message, or `-` for standard input's; or else the key of a stored one."""
    if name == "-":
        return _piped(sys.stdin.buffer, "standard input")
    if not os.path.exists(name):
        return _stored_key(database, name)
    if os.path.isdir(name):
        raise UsageError(f"{name} is a folder; name one message in it")
    with open(name, "rb") as file:
        return _only_message(file, name) if file.seekable() else _piped(file, name)


def labelled_key(database: sqlite3.Connection, name: str) -> str:
    found = named_message(database, name)
    key = found if isinstance(found, str) else found.key
    if key not in messages.stored_keys(database):
        raise UsageError(
            f"{name} is not among the stored mail; put it in a ham or spam folder, and run "
            "`spamtune review` to read it in"
        )
    return key


def _stored_key(database: sqlite3.Connection, name: str) -> str:
    keys = set()
    if len(name) >= _SHORTEST_KEY:
        keys = {key for key in messages.stored_keys(database) if key.startswith(name)}
    if not keys:
        path = os.path.abspath(name)
        keys = {mail.key for mail in messages.current_mail(database) if mail.path == path}
    if not keys:
        raise UsageError(f"{name} is not a file, nor a stored message's key or path")
    if len(keys) > 1:
        raise UsageError(f"{name} fits {len(keys):,} stored messages; give more of one's key")
    return keys.pop()


def _piped(stream: BinaryIO, name: str) -> CleanMessage:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        return _only_message(copy, name)


def _only_message(file: BinaryIO, name: str) -> CleanMessage:
    first, *others = islice(read_messages(file, name), 2)
    if others and first.offset is not None:
        raise UsageError(f"{name} holds several messages; save one by itself, or give its key")
    if isinstance(first.message, str):
        raise UsageError(f"cannot use {name}: {first.message}")
    return first.message
