"""Bring new messages from the folders into the store, reading only files that changed."""

import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from spamtune.mail import growth, mime, origin
from spamtune.mail.clean import Cleaned
from spamtune.mail.folders import MailFile, Walk
from spamtune.mail.formats import MARKED_DELETED, Found, read_messages
from spamtune.mail.header import split_message
from spamtune.mail.limits import Unusable
from spamtune.mail.sketch import sketch
from spamtune.model.intake import Skipped
from spamtune.model.mail import Label
from spamtune.progress import track
from spamtune.store import messages, seen_files
from spamtune.store.filings import Corpus
from spamtune.store.seen_files import Item, SeenFile

_SECONDS_BETWEEN_COMMITS = 0.5  # bounds what a kill undoes
_FORGOTTEN = "erased by `spamtune forget`; `spamtune forget --undo` lets it back"


@dataclass(slots=True)
class Sighting:
    """Where a message was first found under one label in this pass, and how often in all."""

    source: str
    mailbox: str
    path: str
    inode: str  # with the offset; unlike the path, it outlasts a rename
    ending: str  # the file's, if the message is its last and so might be unfinished
    copies: int = 1


@dataclass
class Collected:
    sightings: dict[tuple[str, str], Sighting] = field(default_factory=dict)  # by key and label
    files: dict[str, str] = field(default_factory=dict)  # by each message's path and inode


def collect(database: sqlite3.Connection, corpus: Corpus, walk: Walk) -> Collected:
    """Store what is new, and say where every message lies. Skips are added to the walk's."""
    reader = _Reader(database, corpus)
    collected = Collected()
    paths: dict[Label, set[str]] = {label: set() for label in Label}
    with database:
        for file in track(walk, "Reading mail"):
            if file.path not in paths[file.source.label]:
                paths[file.source.label].add(file.path)
                try:
                    seen = reader.content(file)
                except OSError as error:
                    walk.failed(file.folder, file.path, error)
                else:
                    walk.skipped += _sighted(collected, file, seen, reader.forgotten)
        for label in Label:
            seen_files.keep_only(database, corpus, label, paths[label])
    return collected


def _sighted(
    collected: Collected, file: MailFile, seen: SeenFile, forgotten: set[str]
) -> Iterator[Skipped]:
    for offset, key, reason in seen.items:
        mailbox = file.folder if offset is None else file.path
        path = file.path if offset is None else f"{file.path}.{offset}"
        inode = f"{file.status.st_ino}.{offset or 0}"
        if reason != MARKED_DELETED:
            collected.files[path] = collected.files[inode] = file.path
        if reason or key in forgotten:
            yield Skipped(path, reason or _FORGOTTEN)
        elif earlier := collected.sightings.get((key, file.source.label)):
            earlier.copies += earlier.inode != inode  # not if it was renamed under our feet
        else:
            ending = seen.ending if offset == seen.items[-1].offset else ""
            sighting = Sighting(file.source.pattern, mailbox, path, inode, ending)
            collected.sightings[key, file.source.label] = sighting


class _Reader:
    def __init__(self, database: sqlite3.Connection, corpus: Corpus) -> None:
        self.database = database
        self.corpus = corpus
        self.forgotten = messages.forgotten_keys(database)
        self.known = messages.stored_keys(database) | self.forgotten
        self.committed = time.monotonic()

    def content(self, file: MailFile) -> SeenFile:
        self._commit_now_and_then()
        status, source = file.status, file.source
        # ctime too: inodes are reused, and copying tools set mtime as they please.
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        seen = seen_files.load(self.database, self.corpus, source.label, file.path)
        if seen and not (seen.reports == source.reports and all(map(self._is_kept, seen.items))):
            seen = None
        if seen and seen.stamp == stamp:
            return seen
        with growth.open_file(file.path) as stream:
            ending = growth.ending(stream, status.st_size)
            items = self._appended(stream, file, seen) or list(self._read(stream, file, 0))
        seen = SeenFile(stamp, ending, source.reports, items)
        seen_files.save(self.database, self.corpus, source.label, file.path, seen)
        return seen

    def _is_kept(self, item: Item) -> bool:
        return bool(item.reason) or item.key in self.known

    def _appended(self, stream: BinaryIO, file: MailFile, seen: SeenFile | None) -> list[Item]:
        """Read a grown mbox on from its last known message, if that is still as it was."""
        if not (seen and seen.items[-1].offset and growth.has_grown(stream, seen.ending)):
            return []
        rest = self._read(stream, file, seen.items[-1].offset)
        return [*seen.items, *rest] if next(rest, None) == seen.items[-1] else []

    def _read(self, stream: BinaryIO, file: MailFile, offset: int) -> Iterator[Item]:
        stream.seek(offset)
        source = file.source
        for found in read_messages(stream, file.path, source.label, reports=source.reports):
            yield self._stored(found)
            self._commit_now_and_then()

    def _stored(self, found: Found) -> Item:
        offset, message = found
        if isinstance(message, str):
            return Item(offset, "", message)
        if message.key not in self.known:
            try:
                self._add(message)
            except Unusable as reason:
                return Item(offset, "", str(reason))
        return Item(offset, message.key)

    def _add(self, message: Cleaned) -> None:
        messages.add(
            self.database,
            message.key,
            message.data,
            verdicts=message.verdicts,
            received=message.received,
            sender=origin.sender(split_message(message.data)[0]),
            sketch=sketch(mime.parts(message.data)),
        )
        self.known.add(message.key)

    def _commit_now_and_then(self) -> None:
        if time.monotonic() - self.committed > _SECONDS_BETWEEN_COMMITS:
            self.database.commit()
            self.committed = time.monotonic()
