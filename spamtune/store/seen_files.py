"""What each mail file held when it was last read, so that it is read only once."""

import json
import os
import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from spamtune.store.filings import Corpus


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


def load(database: sqlite3.Connection, corpus: Corpus, label: str, path: str) -> SeenFile | None:
    row = database.execute(
        """SELECT stamp, ending, reports, items FROM seen_files
           WHERE corpus = ? AND label = ? AND path = ?""",
        (corpus, label, os.fsencode(path)),
    ).fetchone()
    if row is None:
        return None
    return SeenFile(row[0], row[1], row[2], [Item(*item) for item in json.loads(row[3])])


def save(
    database: sqlite3.Connection, corpus: Corpus, label: str, path: str, seen: SeenFile
) -> None:
    database.execute(
        "INSERT OR REPLACE INTO seen_files VALUES (?, ?, ?, ?, ?, ?, ?)",
        (corpus, label, os.fsencode(path), *seen[:-1], json.dumps(seen.items)),
    )


def keep_only(
    database: sqlite3.Connection, corpus: Corpus, label: str, paths: Iterable[str]
) -> None:
    kept = set(map(os.fsencode, paths))
    where = "WHERE corpus = ? AND label = ?"
    rows = database.execute(f"SELECT path FROM seen_files {where}", (corpus, label))
    stale = [(corpus, label, path) for (path,) in rows if path not in kept]
    database.executemany(f"DELETE FROM seen_files {where} AND path = ?", stale)
