"""Open the state directory's SQLite database."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from spamtune.errors import SpamtuneError

FORMAT_VERSION = 1
DATABASE_NAME = "spamtune.db"
_SECONDS_TO_WAIT_FOR_A_WRITER = 60


@contextmanager
def open_database(state_dir: Path) -> Iterator[sqlite3.Connection]:
    """Yield the database, made if need be. Writers use `with database:` as a transaction."""
    path = state_dir / DATABASE_NAME
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
    try:
        with closing(sqlite3.connect(path, timeout=_SECONDS_TO_WAIT_FOR_A_WRITER)) as database:
            _prepare(database, path)
            yield database
    except sqlite3.DatabaseError as error:
        raise SpamtuneError(f"cannot use {path}: {error}") from error


def _prepare(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise SpamtuneError(f"{path} was written by a newer spamtune; upgrade spamtune to read it")
    database.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON;"
        "PRAGMA secure_delete=ON; PRAGMA trusted_schema=OFF"
    )
    if version == 0:
        schema = sorted((Path(__file__).parent / "schema").glob("*.sql"))
        tables = "\n".join(file.read_text() for file in schema)
        database.executescript(
            f"BEGIN IMMEDIATE; {tables}; PRAGMA user_version={FORMAT_VERSION}; COMMIT"
        )
