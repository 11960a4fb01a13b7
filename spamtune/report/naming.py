"""Find the message that a command line names."""

import os
import shutil
import sqlite3
import sys
import tempfile
from itertools import islice
from typing import BinaryIO

from spamtune.errors import UsageError
from spamtune.mail.clean import Cleaned
from spamtune.mail.formats import read_messages
from spamtune.store import messages

SHORT_KEY = 12  # as lists show it
_SHORTEST_KEY = 6


def named_message(database: sqlite3.Connection, name: str) -> Cleaned | str:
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


def _piped(stream: BinaryIO, name: str) -> Cleaned:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        return _only_message(copy, name)


def _only_message(file: BinaryIO, name: str) -> Cleaned:
    first, *others = islice(read_messages(file, name), 2)
    if others and first.offset is not None:
        raise UsageError(f"{name} holds several messages; save one by itself, or give its key")
    if isinstance(first.message, str):
        raise UsageError(f"cannot use {name}: {first.message}")
    return first.message
