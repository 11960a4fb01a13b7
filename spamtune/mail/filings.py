"""What the folders and their files held, as the store remembers it."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from spamtune.model import Basis, Inputs, is_address

# --- Which folders hold or held each message, and in what order it got there.


class Corpus(StrEnum):
    """Two sets of labels are kept apart, over one set of stored messages."""

    FOLDERS = "folders"  # from the config file
    GIVEN = "given"  # from --ham and --spam


class Filing(NamedTuple):
    """A message's stay in the folders of one label."""

    key: str
    label: str
    source: bytes  # the configured path or glob that led to it
    mailbox: bytes
    path: bytes
    inode: str
    ending: str
    copies: int
    turn: int  # the intake that saw it arrive; the higher is the newer label
    labelled: float
    gone: float | None  # when it was last seen, by the store's clock
    in_use: bool
    # The rest differ only for mail from a whole mailbox. See model.Mail.
    basis: int = Basis.SORTED
    flagged: bool | None = None
    weight: float = 1.0


class LastIntake(NamedTuple):
    turn: int = 0
    sources: frozenset[tuple[str, str]] = frozenset()  # label, and path or glob
    fingerprint: str = ""


_COLUMNS = ", ".join(Filing._fields)
# A longer gap between intakes is taken for a jump of the clock, which must not expire mail.
LONGEST_GAP_SECONDS = 5 * 365 * 86_400


def load(database: sqlite3.Connection, corpus: Corpus) -> Iterable[Filing]:
    rows = database.execute(f"SELECT {_COLUMNS} FROM filings WHERE corpus = ?", (corpus,))
    return map(Filing._make, rows)


def load_sorted(database: sqlite3.Connection, corpus: Corpus) -> Iterable[Filing]:
    """Without the mail from whole mailboxes."""
    return (filing for filing in load(database, corpus) if filing.basis == Basis.SORTED)


def replace_placed(database: sqlite3.Connection, corpus: Corpus, placed: Iterable[Filing]) -> None:
    """Set the mail from whole mailboxes. A copy that lies in a sorted folder has the last word."""
    wanted = {filing.key: filing for filing in placed}
    stored = list(load(database, corpus))
    for old in stored:
        if old.basis == Basis.SORTED and old.in_use and old.gone is None:
            wanted.pop(old.key, None)
    outdated = (old for old in stored if old.key in wanted or old.basis != Basis.SORTED)
    remove(database, corpus, (old for old in outdated if old != wanted.get(old.key)))
    save(database, corpus, set(wanted.values()).difference(stored))


def save(database: sqlite3.Connection, corpus: Corpus, filings: Iterable[Filing]) -> None:
    database.executemany(
        f"INSERT OR REPLACE INTO filings (corpus, {_COLUMNS})"
        f" VALUES (?{', ?' * len(Filing._fields)})",
        ((corpus, *filing) for filing in filings),
    )


def remove(database: sqlite3.Connection, corpus: Corpus, filings: Iterable[Filing]) -> None:
    database.executemany(
        "DELETE FROM filings WHERE corpus = ? AND key = ? AND label = ?",
        ((corpus, filing.key, filing.label) for filing in filings),
    )


def last_intake(database: sqlite3.Connection, corpus: Corpus) -> LastIntake:
    row = database.execute(
        "SELECT turn, sources, fingerprint FROM intakes WHERE corpus = ?", (corpus,)
    ).fetchone()
    if row is None:
        return LastIntake()
    return LastIntake(row[0], frozenset(map(tuple, json.loads(row[1]))), row[2])


def count_intake(
    database: sqlite3.Connection, corpus: Corpus, sources: Iterable[tuple[str, str]], now: float
) -> None:
    turn = last_intake(database, corpus).turn + 1
    database.execute(
        "INSERT OR REPLACE INTO intakes VALUES (?, ?, ?, '', ?, ?)",
        (corpus, turn, json.dumps(sorted(sources)), now, store_clock(database, now)),
    )


def save_fingerprint(database: sqlite3.Connection, corpus: Corpus, fingerprint: str) -> None:
    database.execute("UPDATE intakes SET fingerprint = ? WHERE corpus = ?", (fingerprint, corpus))


def store_clock(database: sqlite3.Connection, now: float) -> float:
    """Seconds that the store has been in use. It never runs backwards or leaps."""
    wall_clock, elapsed = database.execute(
        "SELECT wall_clock, store_clock FROM intakes ORDER BY rowid DESC"
    ).fetchone() or (now, 0)
    gap = now - wall_clock
    return float(elapsed + (gap if 0 < gap <= LONGEST_GAP_SECONDS else 0))


def clock_at_last_intake(database: sqlite3.Connection, corpus: Corpus) -> float:
    """Mail that is missed now is not known to have been in its folder any later."""
    row = database.execute("SELECT store_clock FROM intakes WHERE corpus = ?", (corpus,)).fetchone()
    return float(row[0]) if row else 0.0


def unseen_since(database: sqlite3.Connection, store_time: float) -> list[str]:
    """The stored messages that no intake has found in a folder since then."""
    rows = database.execute(
        """SELECT key FROM messages WHERE NOT EXISTS (
               SELECT 1 FROM filings JOIN intakes USING (corpus)
               WHERE filings.key = messages.key AND coalesce(gone, store_clock) >= ?)""",
        (store_time,),
    )
    return [key for (key,) in rows]


def deleted_keys(database: sqlite3.Connection) -> set[str]:
    """The stored messages that were in no folder at the last intake."""
    rows = database.execute(
        "SELECT key FROM messages EXCEPT SELECT key FROM filings WHERE gone IS NULL"
    )
    return {key for (key,) in rows}


def default_corpus(database: sqlite3.Connection) -> Corpus:
    return Corpus.FOLDERS if last_intake(database, Corpus.FOLDERS).turn else Corpus.GIVEN


def last_inputs(database: sqlite3.Connection) -> Inputs:
    """The mail or logs last named on a command line."""
    given: dict[str, Any] = {}
    for option, path in database.execute("SELECT option, path FROM last_inputs ORDER BY position"):
        name = os.fsdecode(path)
        given[option] = (*given.get(option, ()), name if option == "mailboxes" else Path(name))
    given["fair_sample"] = "fair_sample" in given
    return Inputs(**given)


def remember_inputs(database: sqlite3.Connection, inputs: Inputs) -> None:
    given = asdict(inputs)
    rows = [("fair_sample", b"")] if given.pop("fair_sample") else []
    rows += [
        (option, os.fsencode(path if is_address(str(path)) else os.path.abspath(path)))
        for option, paths in given.items()
        for path in paths
    ]
    with database:
        database.execute("DELETE FROM last_inputs")
        database.executemany("INSERT INTO last_inputs (option, path) VALUES (?, ?)", rows)


# --- What each mail file held when it was last read, so that it is read only once.


class Item(NamedTuple):
    """A message in a file: its key, or else why it was skipped."""

    offset: int | None  # in an mbox
    key: str
    reason: str = ""


class SeenFile(NamedTuple):
    stamp: str  # changes whenever the file does
    ending: str
    reports: bool  # whether it was read for its attachments
    items: list[Item]


def load_seen_file(
    database: sqlite3.Connection, corpus: Corpus, label: str, path: str, *, format_1: bool = False
) -> SeenFile | None:
    row = database.execute(
        """SELECT stamp, ending, reports, items FROM seen_files
           WHERE corpus = ? AND label = ? AND path = ?""",
        (corpus, label, os.fsencode(path) if format_1 else _path_digest(path)),
    ).fetchone()
    if row is None:
        return None
    return SeenFile(row[0], row[1], row[2], [Item(*item) for item in json.loads(row[3])])


def save_seen_file(
    database: sqlite3.Connection, corpus: Corpus, label: str, path: str, seen: SeenFile
) -> None:
    database.execute(
        "INSERT OR REPLACE INTO seen_files VALUES (?, ?, ?, ?, ?, ?, ?)",
        (corpus, label, _path_digest(path), *seen[:-1], json.dumps(seen.items)),
    )


def keep_only_seen_files(
    database: sqlite3.Connection, corpus: Corpus, label: str, paths: Iterable[str]
) -> None:
    kept = set(map(_path_digest, paths))
    where = "WHERE corpus = ? AND label = ?"
    rows = database.execute(f"SELECT path FROM seen_files {where}", (corpus, label))
    stale = [(corpus, label, path) for (path,) in rows if path not in kept]
    database.executemany(f"DELETE FROM seen_files {where} AND path = ?", stale)


def drop_seen_files_with_paths(database: sqlite3.Connection) -> None:
    """Format 1 kept the paths themselves."""
    database.execute("DELETE FROM seen_files WHERE substr(path, 1, 1) = x'2f'")


def _path_digest(path: str) -> bytes:
    """A forgotten message's file is remembered too, and its name may say whose it is."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32].encode()
