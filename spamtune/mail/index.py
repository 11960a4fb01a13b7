"""What each mailbox held when it was last read: digests, dates and flags, and no text."""

import hashlib
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol
from zlib import crc32

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from spamtune.mail.clean import CleanMessage
from spamtune.mail.filings import Corpus
from spamtune.mail.folders import Role
from spamtune.mail.messages import forgotten_keys
from spamtune.mail.parsing import addresses, delivery_time, split_message, value
from spamtune.mail.verdicts import Claim, claim_in
from spamtune.model import Label

HEADER_BYTES_READ = 1 << 16

# --- What people and their mail programs have done with a message, as bits.

SEEN, VALUED, JUNK, NOT_JUNK, UNLISTED, DELETED, DRAFT = (1 << bit for bit in range(7))
IN_JUNK = 1 << 7  # in an export that has labels in place of folders
HELD = 1 << 8  # in a quarantine, which only the filter fills
_MARKS = {
    "\\seen": SEEN,
    **dict.fromkeys(("\\answered", "\\flagged", "$forwarded"), VALUED),
    **dict.fromkeys(("$junk", "junk", "$phishing"), JUNK),
    **dict.fromkeys(("$notjunk", "notjunk", "$nonjunk", "nonjunk"), NOT_JUNK),
    "\\recent": UNLISTED,  # no mail program has opened the folder since it came
    "\\deleted": DELETED,
    "\\draft": DRAFT,
}


def marks_of(flags: Iterable[str]) -> int:
    """From IMAP's names for flags and keywords."""
    return sum({_MARKS.get(flag.lower(), 0) for flag in flags})


# --- What a header tells.

SENT_AS_LENGTH = 10


class Facts(Struct, array_like=True, frozen=True, gc=False):
    identity: str  # of this delivery, in whichever folder it lies; it starts with `sent_as`
    received: int | None
    claim: Claim | None
    is_delivered: bool  # unlike a draft, or a mail program's copy of what it sent
    author: int  # checksums of addresses; 0 for none
    recipient: int


def header_of(data: bytes) -> bytes:
    return split_message(data[:HEADER_BYTES_READ].replace(b"\r\n", b"\n").lstrip())[0]


def facts_in(header: bytes) -> Facts:
    hop, claim = value(header, b"Received"), claim_in(header)
    author = addresses(value(header, b"From"))[-1:]
    recipient = addresses(value(header, b"Delivered-To|X-Original-To|To"))[:1]
    from_line = re.match(rb"From [^\n]*", header)
    return Facts(
        identity=sent_as(header) + _digest(hop, value(header, b"Subject")),
        received=delivery_time(header, from_line[0] if from_line else b""),
        claim=claim,
        is_delivered=bool(hop or claim or value(header, b"Delivered-To|Return-Path")),
        author=crc32(b"".join(author)),
        recipient=crc32(b"".join(recipient)),
    )


def sent_as(header: bytes) -> str:
    """The same before and after a filter's markup is taken off. The sender chooses it."""
    author = addresses(value(header, b"From"))
    return _digest(value(header, b"Message-ID"), value(header, b"Date"), *author)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\n".join(parts)).hexdigest()[:SENT_AS_LENGTH]


# --- A mailbox's folders, and the history of their messages.


class Copy(Struct, array_like=True, frozen=True, gc=False):
    """A message in a folder."""

    place: bytes  # its file, offset or UID
    facts: Facts
    marks: int
    arrived: int  # by the header, or else by the mail store


class Folder(Struct, array_like=True):
    place: bytes  # its directory or file, or its name on the server
    name: bytes  # loose files share their directory's
    role: Role  # by its name or special-use mark
    stamp: str  # where not empty, it changes whenever the folder does
    copies: list[Copy]


class History(Struct, array_like=True, gc=False):
    """The last label that a message's place gave it."""

    label: Label
    folder: bytes  # its name
    since: float
    was_moved: bool  # here from the other label, between two readings
    key: str = ""  # once it has been fetched
    problem: str = ""  # why it cannot be used
    # For spam, what is needed to go on using it once it is deleted.
    last: tuple[bytes, int, int, bool | None] | None = None  # path, arrival, basis and verdict
    gone: float | None = None  # by the store's clock


class Index(Struct, array_like=True):
    folders: list[Folder] = []
    histories: dict[str, History] = {}  # by identity

    def outside_junk(self, *, but: bytes = b"") -> Iterator[str]:
        """The identities of the mail that is not in Junk, nor in the folder at `but`."""
        folders = (f for f in self.folders if f.role is not Role.JUNK and f.place != but)
        copies = (copy for folder in folders for copy in folder.copies)
        return (copy.facts.identity for copy in copies if not copy.marks & DELETED)


class Unreachable(Exception):
    """A mailbox cannot be read now. The text says which, why, and what to do."""


class Mailbox(Protocol):
    """One user's folders, on disk or on a server. Nothing in them is ever changed."""

    name: str

    def folders(self, known: Mapping[bytes, Folder]) -> list[Folder]:
        """All but Trash. Only headers are read, and only those that `known` lacks."""

    def fetch(
        self, wanted: Iterable[tuple[Folder, Sequence[Copy]]]
    ) -> Iterator[tuple[Copy, CleanMessage | str]]:
        """Each message, or why it is unusable. One that has left its place is passed over."""

    def path(self, folder: Folder, copy: Copy) -> bytes: ...


# --- The indexes in the database.


class Saved(NamedTuple):
    source: str  # the path, glob or address that led to the mailbox
    reached: float  # when it was last read, by the store's clock


def saved_indexes(database: sqlite3.Connection, corpus: Corpus) -> dict[str, Saved]:
    rows = database.execute(
        "SELECT mailbox, source, reached FROM mailboxes WHERE corpus = ?", (corpus,)
    )
    return {os.fsdecode(name): Saved(os.fsdecode(source), when) for name, source, when in rows}


def load_index(database: sqlite3.Connection, corpus: Corpus, mailbox: str) -> Index:
    row = database.execute(
        "SELECT content FROM mailbox_indexes WHERE mailbox = ? AND corpus = ?",
        (os.fsencode(mailbox), corpus),
    ).fetchone()
    try:
        return msgpack.decode(row[0], type=Index) if row else Index()
    except (DecodeError, TypeError):
        return Index()  # the mailbox gives all of it again but the moves


def note_reached(database: sqlite3.Connection, corpus: Corpus, mailbox: str, saved: Saved) -> None:
    database.execute(
        "INSERT INTO mailboxes VALUES (?, ?, ?, ?) ON CONFLICT (mailbox, corpus)"
        " DO UPDATE SET source = excluded.source, reached = excluded.reached",
        (os.fsencode(mailbox), corpus, os.fsencode(saved.source), saved.reached),
    )


def save_index(database: sqlite3.Connection, corpus: Corpus, mailbox: str, index: Index) -> None:
    if forgotten := forgotten_keys(database):
        index = _without_paths(index, forgotten)
    database.execute(
        "INSERT INTO mailbox_indexes VALUES (?, ?, ?) ON CONFLICT (mailbox, corpus)"
        " DO UPDATE SET content = excluded.content WHERE content != excluded.content",
        (os.fsencode(mailbox), corpus, msgpack.encode(index)),
    )


def scrub_indexes(database: sqlite3.Connection) -> None:
    """Take out the paths of mail that has been forgotten since, in the caller's transaction."""
    for corpus in Corpus:
        for mailbox in saved_indexes(database, corpus):
            save_index(database, corpus, mailbox, load_index(database, corpus, mailbox))


def _without_paths(index: Index, keys: set[str]) -> Index:
    """Such a message's header is read again each time, and known by its digest."""
    barred = {identity for identity, history in index.histories.items() if history.key in keys}
    folders = []
    for folder in index.folders:
        copies = [copy for copy in folder.copies if copy.facts.identity not in barred]
        if not folder.stamp:  # in a Maildir, a message's place is its file's name
            folders.append(replace(folder, copies=copies))
        elif copies or not folder.copies:
            folders.append(folder)
    histories = {identity: replace(index.histories[identity], last=None) for identity in barred}
    return Index(folders, index.histories | histories)


def drop_indexes(database: sqlite3.Connection, corpus: Corpus, mailboxes: Iterable[str]) -> None:
    database.executemany(
        "DELETE FROM mailboxes WHERE mailbox = ? AND corpus = ?",
        ((os.fsencode(mailbox), corpus) for mailbox in mailboxes),
    )
