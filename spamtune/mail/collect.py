"""One pass over the folders: its new messages, and what it means for the labels."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import BinaryIO
from zlib import crc32

from spamtune.mail import filings, messages, parsing
from spamtune.mail.clean import CleanMessage
from spamtune.mail.filings import (
    Corpus,
    Filing,
    Item,
    LastIntake,
    SeenFile,
    keep_only_seen_files,
    load_seen_file,
    save_seen_file,
)
from spamtune.mail.folders import MailFile, Walk, open_file
from spamtune.mail.formats import MARKED_DELETED, Found, read_messages
from spamtune.mail.parsing import Unusable, sketch, split_message
from spamtune.model import Label, Skipped
from spamtune.output import track

# --- Tell that a file is a longer version of one seen before: a copy finished, or an mbox added to.

_BYTES_COMPARED = 4096


def ending(file: BinaryIO, size: int) -> str:
    """Stands for how the file's first `size` bytes end."""
    length = min(size, _BYTES_COMPARED)
    return f"{size} {crc32(os.pread(file.fileno(), length, size - length))}"


def has_grown(file: BinaryIO, earlier_ending: str) -> bool:
    size = int(earlier_ending.partition(" ")[0])
    return os.fstat(file.fileno()).st_size > size and ending(file, size) == earlier_ending


# --- Bring new messages from the folders into the store, reading only files that changed.

_SECONDS_BETWEEN_COMMITS = 0.5  # bounds what a kill undoes
FORGOTTEN = "erased by `spamtune forget`; `spamtune forget --undo` lets it be read again"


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
class Collection:
    sightings: dict[tuple[str, str], Sighting] = field(default_factory=dict)  # by key and label
    files: dict[str, str] = field(default_factory=dict)  # by each message's path and inode


def collect(database: sqlite3.Connection, corpus: Corpus, walk: Walk) -> Collection:
    """Store what is new, and say where every message lies. Skips are added to the walk's."""
    reader = _Reader(database, corpus)
    collected = Collection()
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
            keep_only_seen_files(database, corpus, label, paths[label])
    return collected


def _sighted(
    collected: Collection, file: MailFile, seen: SeenFile, forgotten: set[str]
) -> Iterator[Skipped]:
    for offset, key, reason in seen.items:
        mailbox = file.folder if offset is None else file.path
        path = file.path if offset is None else f"{file.path}.{offset}"
        inode = f"{file.status.st_ino}.{offset or 0}"
        if reason != MARKED_DELETED:
            collected.files[path] = collected.files[inode] = file.path
        if reason or key in forgotten:
            yield Skipped(path, reason or FORGOTTEN)
        elif earlier := collected.sightings.get((key, file.source.label)):
            earlier.copies += earlier.inode != inode  # not if it was renamed under our feet
        else:
            ending = seen.ending if offset == seen.items[-1].offset else ""
            sighting = Sighting(file.source.pattern, mailbox, path, inode, ending)
            collected.sightings[key, file.source.label] = sighting


class Keeper:
    """Stores each message once, and never one that was forgotten."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.forgotten = messages.forgotten_keys(database)
        self.known = messages.stored_keys(database) | self.forgotten
        self.committed = time.monotonic()

    def keep(self, message: CleanMessage) -> None:
        """Raises Unusable past the limits on a message's structure."""
        if message.key not in self.known:
            messages.add(
                self.database,
                message.key,
                message.data,
                verdicts=message.verdicts,
                received=message.received,
                sender=parsing.sender(split_message(message.data)[0]),
                sketch=sketch(parsing.parts(message.data)),
            )
            self.known.add(message.key)

    def commit_now_and_then(self) -> None:
        if time.monotonic() - self.committed > _SECONDS_BETWEEN_COMMITS:
            self.database.commit()
            self.committed = time.monotonic()


class _Reader(Keeper):
    def __init__(self, database: sqlite3.Connection, corpus: Corpus) -> None:
        super().__init__(database)
        self.corpus = corpus

    def content(self, file: MailFile) -> SeenFile:
        self.commit_now_and_then()
        status, source = file.status, file.source
        # ctime too: inodes are reused, and copying tools set mtime as they please.
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        seen = load_seen_file(self.database, self.corpus, source.label, file.path)
        if seen and not (seen.reports == source.reports and all(map(self._is_kept, seen.items))):
            seen = None
        if seen and seen.stamp == stamp:
            return seen
        with open_file(file.path) as stream:
            end = ending(stream, status.st_size)
            items = self._appended(stream, file, seen) or list(self._read(stream, file, 0))
            old = load_seen_file(self.database, self.corpus, source.label, file.path, format_1=True)
            if old and not seen:
                is_same = old.stamp == stamp and len(old.items) == len(items)
                is_mbox = old.items[-1].offset is not None and not source.reports
                if is_same or (is_mbox and has_grown(stream, old.ending)):
                    self._follow_keys(old.items, items)
        seen = SeenFile(stamp, end, source.reports, items)
        save_seen_file(self.database, self.corpus, source.label, file.path, seen)
        return seen

    def _follow_keys(self, old: list[Item], new: list[Item]) -> None:
        """Format 1 left some filters' marks in, so its key for such a message was another."""
        for was, now in zip(old, new, strict=False):
            if was.offset != now.offset or not (was.key and now.key) or was.key == now.key:
                continue
            if was.key in self.forgotten:
                messages.bar(self.database, [now.key])
                messages.erase(self.database, [now.key])
                self.forgotten.add(now.key)
            elif now.key not in self.forgotten:
                messages.rekey(self.database, was.key, now.key)
                self.known.discard(was.key)

    def _is_kept(self, item: Item) -> bool:
        return bool(item.reason) or item.key in self.known

    def _appended(self, stream: BinaryIO, file: MailFile, seen: SeenFile | None) -> list[Item]:
        """Read a grown mbox on from its last known message, if that is still as it was."""
        if not (seen and seen.items[-1].offset and has_grown(stream, seen.ending)):
            return []
        rest = self._read(stream, file, seen.items[-1].offset)
        return [*seen.items, *rest] if next(rest, None) == seen.items[-1] else []

    def _read(self, stream: BinaryIO, file: MailFile, offset: int) -> Iterator[Item]:
        stream.seek(offset)
        source = file.source
        for found in read_messages(stream, file.path, source.label, reports=source.reports):
            yield self._stored(found)
            self.commit_now_and_then()

    def _stored(self, found: Found) -> Item:
        offset, message = found
        if isinstance(message, str):
            return Item(offset, "", message)
        try:
            self.keep(message)
        except Unusable as reason:
            return Item(offset, "", str(reason))
        return Item(offset, message.key)


# --- Work out from one pass over the folders what has been labelled, moved and deleted.
# Labels are ordered by the intake that first saw them, never by a clock or a file's time. Mail that
# was already there when its source was first read has no place in that order, and ties with the
# other label.

Turns = Mapping[tuple[str, str], int]  # of the filings so far, by key and label


@dataclass(frozen=True)
class Pass:
    corpus: Corpus
    last: LastIntake
    sources: frozenset[tuple[str, str]]
    collected: Collection
    unsettled: set[str]  # folders that could not be read in full
    refused: set[str]  # folders that hold another kind of mail than their source's
    wall_clock: float
    store_clock: float  # at the pass before


def update_filings(database: sqlite3.Connection, seen: Pass) -> None:
    """Bring the filings up to date, inside the caller's transaction."""
    turns = {(old.key, old.label): old.turn for old in filings.load_sorted(database, seen.corpus)}
    unfiled = dict(seen.collected.sightings)
    changed: list[Filing] = []
    missing: list[Filing] = []
    for old in filings.load_sorted(database, seen.corpus):
        if where := unfiled.pop((old.key, old.label), None):
            if (new := _found_again(seen, old, where, turns)) != old:
                changed.append(new)
        else:
            missing.append(old)
    changed += (_arrived(seen, *filed, where, turns) for filed, where in unfiled.items())
    filings.save(database, seen.corpus, [*changed, *_missed(seen, missing)])
    fragments = (old for old in missing if _was_unfinished(old, seen.collected.files))
    filings.remove(database, seen.corpus, fragments)
    fresh = (new for new in changed if new.turn > seen.last.turn)
    messages.drop_decisions(database, (f.key for f in fresh if _rival(f.key, f.label) in turns))


def _rival(key: str, label: str) -> tuple[str, str]:
    return key, Label.SPAM if label == Label.HAM else Label.HAM


def _found_again(seen: Pass, old: Filing, where: Sighting, turns: Turns) -> Filing:
    """A copy more than before is an act of labelling; a rename or a folder's return is not."""
    new = _arrived(seen, old.key, old.label, where, turns)
    is_added = where.copies > old.copies and new.turn > seen.last.turn
    if (is_added and _rival(old.key, old.label) in turns) or not (old.in_use or old.copies):
        return new
    return new._replace(turn=old.turn, labelled=old.labelled)


def _arrived(seen: Pass, key: str, label: str, where: Sighting, turns: Turns) -> Filing:
    is_ordered = (label, where.source) in seen.last.sources
    return Filing(
        key=key,
        label=label,
        source=os.fsencode(where.source),
        mailbox=os.fsencode(where.mailbox),
        path=os.fsencode(where.path),
        inode=where.inode,
        ending=where.ending,
        copies=where.copies,
        turn=seen.last.turn + 1 if is_ordered else turns.get(_rival(key, label), 0),
        labelled=seen.wall_clock,
        gone=None,
        in_use=True,
    )


def _missed(seen: Pass, missing: Iterable[Filing]) -> Iterator[Filing]:
    mailboxes = {(label, where.mailbox) for (_, label), where in seen.collected.sightings.items()}

    @cache
    def is_out_of_reach(mailbox: str) -> bool:
        return mailbox in seen.unsettled or not os.path.exists(mailbox)

    refused = tuple(f"{folder}/" for folder in seen.refused)
    for old in missing:
        mailbox = os.fsdecode(old.mailbox)
        is_wanted = (old.label, os.fsdecode(old.source)) in seen.sources
        new = old._replace(
            copies=old.copies if is_wanted and is_out_of_reach(mailbox) else 0,
            gone=seen.store_clock if old.gone is None else old.gone,
            in_use=seen.corpus is Corpus.FOLDERS
            and not f"{mailbox}/".startswith(refused)
            and (is_wanted or (old.label, mailbox) in mailboxes),
        )
        if new != old:
            yield new


def _was_unfinished(old: Filing, files: Mapping[str, str]) -> bool:
    """Whether a missing message was only the first part of what is now in its place."""
    path = files.get(old.inode) or files.get(os.fsdecode(old.path))
    if not (path and old.ending):
        return False
    try:
        with open_file(path) as file:
            return has_grown(file, old.ending)
    except OSError:
        return False
