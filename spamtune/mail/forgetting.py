"""Choose stored messages, and erase them for good."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from spamtune.errors import SpamtuneError, UsageError
from spamtune.mail import filings, messages, parsing
from spamtune.mail.collect import open_file
from spamtune.mail.filings import Corpus
from spamtune.mail.folders import Source, Walk
from spamtune.mail.formats import read_messages
from spamtune.mail.parsing import split_message, values
from spamtune.model import Label
from spamtune.store.database import damaged_copies
from spamtune.store.state import taking_turns

_ADDRESS_FIELDS = rb"From|Sender|Reply-To|Return-Path|To|Cc|Bcc|Delivered-To|X-Original-To"


@dataclass(frozen=True)
class Selection:
    """A message must match each part that is set."""

    named: Sequence[str] = ()  # files, folders, former paths and keys
    addresses: Sequence[str] = ()
    before: int | None = None
    deleted: bool = False


def chosen(database: sqlite3.Connection, choice: Selection) -> list[str]:
    keys = messages.stored_keys(database)
    if choice.named:
        keys &= {key for name in choice.named for key in _keys_named(database, name, keys)}
    if choice.before is not None:
        keys &= messages.delivered_before(database, choice.before)
    if choice.deleted:
        keys &= filings.deleted_keys(database)
    if choice.addresses:
        keys = {key for key in keys if _involves(database, key, choice.addresses)}
    return sorted(keys)


def chosen_among_forgotten(database: sqlite3.Connection, named: Sequence[str]) -> list[str]:
    """The forgotten messages that are named, or all of them."""
    keys = messages.forgotten_keys(database)
    if named:
        keys &= {key for name in named for key in _keys_named(database, name, keys)}
    return sorted(keys)


def forget(database: sqlite3.Connection, state_dir: Path, keys: Sequence[str]) -> None:
    """Erase messages from the database, its log, its damaged copies and saved reports."""
    with taking_turns(state_dir):
        is_complete = messages.forget(database, keys)
    if keys:
        for path in (*damaged_copies(state_dir), *state_dir.glob("*.html")):
            path.unlink()
    if not is_complete:
        raise SpamtuneError(
            "the mail is erased, but another spamtune command is keeping traces of it in the "
            "database's log; run this again when that ends"
        )


def _keys_named(database: sqlite3.Connection, name: str, known: set[str]) -> set[str]:
    if name in known:
        return {name}
    path = os.path.abspath(name)
    keys = {*_keys_filed_under(database, os.fsencode(path)), *_keys_in_files(path)}
    if not keys and not os.path.exists(path):
        raise UsageError(f"{name} is not a file, a folder, or a stored message's path or key")
    return keys


def _keys_filed_under(database: sqlite3.Connection, path: bytes) -> Iterator[str]:
    for corpus in Corpus:
        for filing in filings.load(database, corpus):
            if path in (filing.path, filing.mailbox) or filing.path.startswith(path + b"/"):
                yield filing.key


def _keys_in_files(pattern: str) -> Iterator[str]:
    for file in Walk([Source(pattern, Label.SPAM)]):
        with open_file(file.path) as stream:
            found = (message for _, message in read_messages(stream, file.path))
            yield from (message.key for message in found if not isinstance(message, str))


def _involves(database: sqlite3.Connection, key: str, wanted: Iterable[str]) -> bool:
    header, _ = split_message(messages.read_bytes(database, key))
    addresses = parsing.addresses(b" ".join(values(header, _ADDRESS_FIELDS)))
    names = {*addresses, *(address.partition(b"@")[2] for address in addresses)}
    return any(os.fsencode(name.lower().removeprefix("@")) in names for name in wanted)
