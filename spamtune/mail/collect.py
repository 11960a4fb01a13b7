"""Bring new messages from the folders into the store, reading only files that changed."""

import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from spamtune.mail import mime, origin
from spamtune.mail.clean import Cleaned
from spamtune.mail.folders import MailFile, Walk
from spamtune.mail.formats import Found, read_messages
from spamtune.mail.header import split_message
from spamtune.mail.limits import Unusable
from spamtune.mail.sketch import sketch
from spamtune.model.intake import Skipped
from spamtune.model.mail import Label
from spamtune.progress import track
from spamtune.store import messages, seen_files
from spamtune.store.filings import Corpus
from spamtune.store.seen_files import Item, SeenFile

_SECONDS_BETWEEN_COMMITS = 0.5  # bounds what a kill undoes, and how long other writers wait
_FORGOTTEN = "erased by `spamtune forget`; `spamtune forget --undo` lets it back"


@dataclass(slots=True)
class Sighting:
    """Where a message was first found under one label in this pass, and how often in all."""

    source: str
    mailbox: str
    path: str
    inode: str
    copies: int = 1


Sightings = dict[tuple[str, str], Sighting]  # by key and label


def collect(database: sqlite3.Connection, corpus: Corpus, walk: Walk) -> Sightings:
    """Store what is new, and say where every message lies. Skips are added to the walk's."""
    reader = _Reader(database, corpus)
    sightings: Sightings = {}
    paths: dict[Label, set[str]] = {label: set() for label in Label}
    with database:
        for file in track(walk, "Reading mail"):
            label = file.source.label
            if file.path in paths[label]:
                continue
            paths[label].add(file.path)
            try:
                items = reader.items(file)
            except OSError as error:
                walk.failed(file.folder, file.path, error)
                continue
            for offset, key, reason in items:
                mailbox = file.folder if offset is None else file.path
                path = file.path if offset is None else f"{file.path}.{offset}"
                inode = f"{file.status.st_ino}.{offset or 0}"
                if reason or key in reader.forgotten:
                    walk.skipped.append(Skipped(path, reason or _FORGOTTEN))
                elif earlier := sightings.get((key, label)):
                    earlier.copies += earlier.inode != inode  # a file renamed under our feet
                else:
                    sightings[key, label] = Sighting(file.source.pattern, mailbox, path, inode)
        for label in Label:
            seen_files.keep_only(database, corpus, label, paths[label])
    return sightings


class _Reader:
    def __init__(self, database: sqlite3.Connection, corpus: Corpus) -> None:
        self.database = database
        self.corpus = corpus
        self.forgotten = messages.forgotten_keys(database)
        self.known = messages.stored_keys(database) | self.forgotten
        self.committed = time.monotonic()

    def items(self, file: MailFile) -> list[Item]:
        self._commit_now_and_then()
        status, source = file.status, file.source
        # ctime too: inodes are reused, and copying tools set mtime as they please.
        stamp = f"{source.reports:d} {status.st_ino} {status.st_size} {status.st_ctime_ns}"
        seen = seen_files.load(self.database, self.corpus, source.label, file.path)
        if seen and not all(item.reason or item.key in self.known for item in seen.items):
            seen = None
        if seen and seen.stamp == stamp:
            return seen.items
        with open(os.open(file.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            items = (
                self._appended(stream, file, seen) if seen and _grew(seen.stamp, stamp) else None
            )
            items = items or list(self._read(stream, file, 0))
        seen_files.save(self.database, self.corpus, source.label, file.path, SeenFile(stamp, items))
        return items

    def _appended(self, stream: BinaryIO, file: MailFile, seen: SeenFile) -> list[Item] | None:
        """Read an mbox on from its last known message, if that is still where it was."""
        last = seen.items[-1]
        if not (last.offset and last.key):
            return None
        rest = self._read(stream, file, last.offset)
        return [*seen.items, *rest] if next(rest, None) == last else None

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


def _grew(old_stamp: str, new_stamp: str) -> bool:
    *old_identity, old_size, _ = old_stamp.split()
    *new_identity, new_size, _ = new_stamp.split()
    return old_identity == new_identity and int(new_size) > int(old_size)
