"""Work out from one pass over the folders what has been labelled, moved and deleted.

Labels are ordered by the intake that first saw them, never by a clock or a file's time. Mail
that was already there when its source was first read has no place in that order.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from spamtune.mail.collect import Sighting, Sightings
from spamtune.model.mail import Label
from spamtune.store import filings, messages
from spamtune.store.filings import Corpus, Filing, LastIntake


@dataclass(frozen=True)
class Pass:
    corpus: Corpus
    last: LastIntake
    sources: frozenset[tuple[str, str]]
    sightings: Sightings
    unsettled: set[str]  # folders that could not be read in full
    wall_clock: float
    store_clock: float


def update_filings(database: sqlite3.Connection, seen: Pass) -> None:
    """Bring the filings up to date, inside the caller's transaction."""
    unfiled = dict(seen.sightings)
    changed: list[Filing] = []
    arrived: list[Filing] = []
    missing: list[Filing] = []
    filed = set()
    for old in filings.load(database, seen.corpus):
        filed.add((old.key, old.label))
        if sighting := unfiled.pop((old.key, old.label), None):
            new = _found(seen, old.key, old.label, sighting, old)
            if new != old:
                (arrived if new.copies > old.copies else changed).append(new)
        else:
            missing.append(old)
    arrived += (_found(seen, key, label, where, None) for (key, label), where in unfiled.items())
    filings.save(database, seen.corpus, [*changed, *arrived, *_missed(seen, missing)])
    filings.remove(database, seen.corpus, _fragments(database, missing, arrived))
    moved = (new for new in arrived if new.turn > seen.last.turn)
    messages.drop_decisions(database, (new.key for new in moved if _rival(new) in filed))


def _rival(filing: Filing) -> tuple[str, str]:
    return filing.key, Label.SPAM if filing.label == Label.HAM else Label.HAM


def _found(seen: Pass, key: str, label: str, where: Sighting, old: Filing | None) -> Filing:
    """A copy more than before is an act of labelling; a rename or a folder's return is not."""
    if (label, where.source) in seen.last.sources and where.copies > (old.copies if old else 0):
        turn, labelled = seen.last.turn + 1, seen.wall_clock
    elif old and (old.in_use or old.copies):
        turn, labelled = old.turn, old.labelled
    else:
        turn, labelled = 0, seen.wall_clock
    source, mailbox, path = map(os.fsencode, (where.source, where.mailbox, where.path))
    return Filing(
        key, label, source, mailbox, path, where.inode, where.copies, turn, labelled, None, True
    )


def _missed(seen: Pass, missing: Iterable[Filing]) -> Iterator[Filing]:
    mailboxes = {(label, where.mailbox) for (_, label), where in seen.sightings.items()}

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


def _fragments(
    database: sqlite3.Connection, missing: Sequence[Filing], arrived: Sequence[Filing]
) -> list[str]:
    """Missing messages that were only the first part of one that has taken their place."""
    successors: dict[bytes | str, str] = {new.path: new.key for new in arrived}
    successors |= {new.inode: new.key for new in arrived}
    return [
        old.key
        for old in missing
        if any(
            key and key != old.key and _is_start_of(database, old.key, key)
            for key in {successors.get(old.path), successors.get(old.inode)}
        )
    ]


def _is_start_of(database: sqlite3.Connection, part_key: str, whole_key: str) -> bool:
    part, whole = (messages.read_bytes(database, key) for key in (part_key, whole_key))
    # The cut may have fallen in a line that cleaning treats differently once it is whole.
    return whole.startswith(part[: part.rfind(b"\n") + 1])
