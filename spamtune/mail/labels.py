"""Work out from one pass over the folders what has been labelled, moved and deleted.

Labels are ordered by the intake that first saw them, never by a clock or a file's time. Mail
that was already there when its source was first read has no place in that order, and
ties with the other label.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from spamtune.mail import growth
from spamtune.mail.collect import Collected, Sighting
from spamtune.model.mail import Label
from spamtune.store import filings, messages
from spamtune.store.filings import Corpus, Filing, LastIntake

Turns = Mapping[tuple[str, str], int]  # of the filings so far, by key and label


@dataclass(frozen=True)
class Pass:
    corpus: Corpus
    last: LastIntake
    sources: frozenset[tuple[str, str]]
    collected: Collected
    unsettled: set[str]  # folders that could not be read in full
    wall_clock: float
    store_clock: float


def update_filings(database: sqlite3.Connection, seen: Pass) -> None:
    """Bring the filings up to date, inside the caller's transaction."""
    turns = {(old.key, old.label): old.turn for old in filings.load(database, seen.corpus)}
    unfiled = dict(seen.collected.sightings)
    changed: list[Filing] = []
    missing: list[Filing] = []
    for old in filings.load(database, seen.corpus):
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

    for old in missing:
        mailbox = os.fsdecode(old.mailbox)
        is_wanted = (old.label, os.fsdecode(old.source)) in seen.sources
        new = old._replace(
            copies=old.copies if is_wanted and is_out_of_reach(mailbox) else 0,
            gone=seen.store_clock if old.gone is None else old.gone,
            in_use=seen.corpus is Corpus.FOLDERS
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
        with growth.open_file(path) as file:
            return growth.has_grown(file, old.ending)
    except OSError:
        return False
