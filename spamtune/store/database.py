"""Open the state directory's SQLite database, and recover one that is damaged."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from spamtune.errors import SpamtuneError
from spamtune.store import state

# What leads to each version of the format from the one before. A new database goes through all.
_STEPS = {1: "schema/*.sql", 2: "schema/2/*.sql"}
FORMAT_VERSION = max(_STEPS)
DATABASE_NAME = "spamtune.db"
_COMPANIONS = ("-wal", "-shm", "-journal")
_SECONDS_TO_WAIT_FOR_A_WRITER = 60
# What the folders cannot give back after damage, parents first.
_SALVAGED_TABLES = (
    *("forgotten", "intakes", "messages", "message_copies", "filings", "decisions"),
    *("mailboxes", "mailbox_indexes"),
    *("live_rule_lists", "live_mail", "live_scans", "rule_ages", "lookups"),
)

_NO_ACCESS = "run as the directory's owner, make it writable, or name another with --state-dir"
_ADVICE = {
    sqlite3.SQLITE_FULL: "free some space and run this again; nothing was lost",
    sqlite3.SQLITE_IOERR: "the disk may be full or failing; mend that and run this again",
    sqlite3.SQLITE_BUSY: "another spamtune command is writing to it; try again when that ends",
    sqlite3.SQLITE_READONLY: _NO_ACCESS,
    sqlite3.SQLITE_CANTOPEN: _NO_ACCESS,
}


@contextmanager
def open_database(state_dir: Path) -> Iterator[sqlite3.Connection]:
    """Yield the database, made if need be. Writers use `with database:` as a transaction."""
    path = state_dir / DATABASE_NAME
    try:
        with _connected(path) as database:
            yield database
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise SpamtuneError(
                f"{path} was damaged; what could be read is in a new one, and the old one is "
                f"kept as {_replace_damaged(path).name}; run this again"
            ) from error
        advice = _ADVICE.get(code, "if this goes on, move the file away to start afresh")
        raise SpamtuneError(f"cannot use {path}: {error}; {advice}") from error


def damaged_copies(state_dir: Path) -> list[Path]:
    return sorted(state_dir.glob(f"{DATABASE_NAME}.damaged-*"))


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        state.touch_state_file(path)
        for suffix in _COMPANIONS:
            state.refuse_unless_plain(Path(f"{path}{suffix}"))
    except OSError as error:
        advice = _NO_ACCESS if not os.access(path.parent, os.W_OK) else "mend that and try again"
        raise SpamtuneError(f"cannot use {path}: {error.strerror}; {advice}") from error
    steps = [
        "\n".join(file.read_text() for file in sorted(Path(__file__).parent.glob(pattern)))
        for pattern in _STEPS.values()
    ]
    database = None
    try:
        # SQLite opens, replays and removes its files only here and when it closes.
        with state.as_state_owner(path.parent):
            database = sqlite3.connect(path, timeout=_SECONDS_TO_WAIT_FOR_A_WRITER)
            _prepare(database, path, steps)
        yield database
    finally:
        if database:
            with state.as_state_owner(path.parent):
                database.close()


def _prepare(database: sqlite3.Connection, path: Path, steps: list[str]) -> None:
    if database.execute("SELECT 1 FROM sqlite_master WHERE type IN ('trigger', 'view')").fetchone():
        raise SpamtuneError(f"{path} holds code that spamtune did not put there; move it away")
    if _format(database, path) < FORMAT_VERSION:
        # SQLite does not wait for a rival that is also switching to WAL.
        with state.taking_turns(path.parent):
            missing = "\n".join(steps[_format(database, path) :])  # the rival may have been first
            database.executescript(
                "PRAGMA trusted_schema=OFF; PRAGMA secure_delete=ON; PRAGMA journal_mode=WAL;"
                f"BEGIN IMMEDIATE; {missing};"
                f"PRAGMA user_version={FORMAT_VERSION}; COMMIT"
            )
    database.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON;"
        "PRAGMA secure_delete=ON; PRAGMA trusted_schema=OFF; PRAGMA temp_store=MEMORY;"
        "PRAGMA journal_size_limit=16000000"
    )


def _format(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise SpamtuneError(f"{path} was written by a newer spamtune; upgrade spamtune to read it")
    return version


def _replace_damaged(path: Path) -> Path:
    names = (Path(f"{path}.damaged-{number}") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    for suffix in (*_COMPANIONS, ""):
        with suppress(FileNotFoundError):
            os.rename(f"{path}{suffix}", f"{kept}{suffix}")
    with (
        suppress(sqlite3.DatabaseError),
        _connected(path) as fresh,
        state.as_state_owner(path.parent),
        closing(sqlite3.connect(kept)) as damaged,
        fresh,
    ):
        with suppress(sqlite3.DatabaseError):
            damaged.execute("PRAGMA writable_schema=ON")  # or a file cut short is refused whole
        for table in _SALVAGED_TABLES:
            _salvage(damaged, fresh, table)
        fresh.execute("DELETE FROM messages WHERE key NOT IN (SELECT key FROM message_copies)")
    return kept


def _salvage(damaged: sqlite3.Connection, fresh: sqlite3.Connection, table: str) -> None:
    """Copy row by row, so that a bad page costs only what is on it."""
    columns = [column[0] for column in fresh.execute(f"SELECT * FROM {table}").description]
    values: set[tuple[object]] = set()
    for order in ("ASC", "DESC"):  # a listing stops at a bad page, so come from both ends
        with suppress(sqlite3.DatabaseError):
            values.update(damaged.execute(f"SELECT {columns[0]} FROM {table} ORDER BY 1 {order}"))
    for value in values:
        with suppress(sqlite3.DatabaseError):
            rows = damaged.execute(f"SELECT * FROM {table} WHERE {columns[0]} = ?", value)
            had = columns[: len(rows.description)]  # a later version only adds columns
            into = f"{table} ({','.join(had)}) VALUES ({','.join('?' * len(had))})"
            fresh.executemany(f"INSERT INTO {into}", rows)
