"""The plug-in's records, and which labelled message each belongs to."""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Scan(NamedTuple):
    time: float
    score_set: int
    rules: str
    content: str
    line: bytes


class Bookmark(NamedTuple):
    start: bytes  # the first bytes of the log
    position: int


@dataclass(frozen=True)
class Clues:
    """The digests under which a message's scan may have been logged."""

    contents: tuple[str, ...]
    traces: tuple[str, ...]  # from the topmost Received down


@dataclass(frozen=True)
class Summary:
    scans: int
    latest: float | None
    matched: int  # labelled messages with a record


def add_scans(database: sqlite3.Connection, scans: Iterable[Scan]) -> None:
    rows = [
        (hashlib.sha256(scan.line).digest()[:16], *scan[:-1], zlib.compress(scan.line, 1))
        for scan in scans
    ]
    with database:
        database.executemany("INSERT OR IGNORE INTO live_scans VALUES (?, ?, ?, ?, ?, ?)", rows)


def scans_of(database: sqlite3.Connection, content: str, limit: int) -> list[bytes]:
    rows = database.execute(
        "SELECT record FROM live_scans WHERE content = ? ORDER BY rowid LIMIT ?", (content, limit)
    )
    return [zlib.decompress(record) for (record,) in rows]


def latest_scans(
    database: sqlite3.Connection, score_set: int | None, limit: int
) -> Iterator[bytes]:
    """Newest first, in one score set or in any."""
    rows = database.execute(
        "SELECT record FROM live_scans WHERE coalesce(score_set = ?, 1) ORDER BY time DESC LIMIT ?",
        (score_set, limit),
    )
    return (zlib.decompress(record) for (record,) in rows)


def expire(database: sqlite3.Connection, *, before: float, keep: int) -> None:
    with database:
        old = database.execute("DELETE FROM live_scans WHERE time < ?", (before,))
        surplus = database.execute(
            "DELETE FROM live_scans WHERE rowid IN "
            "(SELECT rowid FROM live_scans ORDER BY time DESC LIMIT -1 OFFSET ?)",
            (keep,),
        )
        if old.rowcount or surplus.rowcount:
            database.execute(
                "DELETE FROM live_rule_lists WHERE id NOT IN (SELECT rules FROM live_scans "
                "UNION SELECT rules FROM live_mail WHERE rules IS NOT NULL)"
            )


def summary(database: sqlite3.Connection) -> Summary:
    row = database.execute(
        "SELECT (SELECT count(*) FROM live_scans), (SELECT max(time) FROM live_scans),"
        " (SELECT count(rules) FROM live_mail)"
    ).fetchone()
    return Summary(*row)


def bookmarks(database: sqlite3.Connection) -> dict[Path, Bookmark]:
    rows = database.execute("SELECT path, start, position FROM live_logs")
    return {Path(os.fsdecode(path)): Bookmark(start, position) for path, start, position in rows}


def save_bookmarks(database: sqlite3.Connection, marks: Mapping[Path, Bookmark]) -> None:
    with database:
        database.execute("DELETE FROM live_logs")
        database.executemany(
            "INSERT INTO live_logs VALUES (?, ?, ?)",
            [(os.fsencode(path), *mark) for path, mark in marks.items()],
        )


def rule_list_names(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT id FROM live_rule_lists")}


def rule_list(database: sqlite3.Connection, name: str) -> bytes | None:
    row = database.execute("SELECT list FROM live_rule_lists WHERE id = ?", (name,)).fetchone()
    return zlib.decompress(row[0]) if row else None


def add_rule_list(database: sqlite3.Connection, name: str, data: bytes) -> None:
    with database:
        database.execute(
            "INSERT OR IGNORE INTO live_rule_lists VALUES (?, ?)", (name, zlib.compress(data))
        )


def clues(database: sqlite3.Connection) -> dict[str, Clues | None]:
    """By message; None where its record has been found."""
    rows = database.execute("SELECT key, contents, traces, rules FROM live_mail")
    return {
        key: None if rules else Clues(tuple(contents.split()), tuple(traces.split()))
        for key, contents, traces, rules in rows
    }


def add_clues(database: sqlite3.Connection, found: Mapping[str, Clues]) -> None:
    # Through `messages`, since `forget` may have run meanwhile.
    with database:
        database.executemany(
            "INSERT OR IGNORE INTO live_mail (key, contents, traces)"
            " SELECT key, ?, ? FROM messages WHERE key = ?",
            [(" ".join(c.contents), " ".join(c.traces), key) for key, c in found.items()],
        )


def attach(database: sqlite3.Connection, records: Mapping[str, tuple[str, bytes]]) -> None:
    """Give each message its record: the name of its rule list, and its line."""
    with database:
        database.executemany(
            "UPDATE live_mail SET rules = ?, record = ? WHERE key = ?",
            [(rules, zlib.compress(line, 1), key) for key, (rules, line) in records.items()],
        )


def attached(database: sqlite3.Connection) -> dict[str, bytes]:
    rows = database.execute("SELECT key, record FROM live_mail WHERE record IS NOT NULL")
    return {key: zlib.decompress(record) for key, record in rows}


def rule_ages(database: sqlite3.Connection, names: Iterable[str], now: float) -> dict[str, float]:
    """When each rule was first seen, noting those of `names` that are new."""
    ages: dict[str, float] = dict(database.execute("SELECT name, since FROM rule_ages"))
    new = dict.fromkeys((name for name in names if name not in ages), now if ages else 0)
    if new:
        with database:
            database.executemany("INSERT OR IGNORE INTO rule_ages VALUES (?, ?)", new.items())
    return ages | new
