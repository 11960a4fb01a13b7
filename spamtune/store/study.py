"""What `compare` has finished, and which mail each set of scores was fitted to."""

import hashlib
import sqlite3
import time
from collections.abc import Iterable

from spamtune.model.tuning import Tuning

RUNS_KEPT_DAYS = 30
FITS_KEPT = 100
_DIGEST_BYTES = 6


def save_run(database: sqlite3.Connection, key: str, result: bytes) -> None:
    with database:
        database.execute(
            "INSERT OR REPLACE INTO study_runs VALUES (?, ?, ?)", (key, result, int(time.time()))
        )


def load_run(database: sqlite3.Connection, key: str) -> bytes | None:
    row = database.execute("SELECT result FROM study_runs WHERE key = ?", (key,)).fetchone()
    return row[0] if row else None


def drop_old_runs(database: sqlite3.Connection) -> None:
    oldest = time.time() - RUNS_KEPT_DAYS * 86_400
    with database:
        database.execute("DELETE FROM study_runs WHERE finished < ?", (oldest,))


def record_fit(database: sqlite3.Connection, tuning: Tuning, keys: Iterable[str]) -> None:
    with database:
        database.execute(
            "INSERT OR REPLACE INTO fits VALUES (?, ?)",
            (_scores_digest(tuning), b"".join(map(_key_digest, keys))),
        )
        database.execute(
            "DELETE FROM fits WHERE rowid <= (SELECT max(rowid) FROM fits) - ?", (FITS_KEPT,)
        )


def count_fitted(database: sqlite3.Connection, tuning: Tuning, keys: Iterable[str]) -> int | None:
    """How many of the messages `tuning` was fitted to; None if it was not made here."""
    query = "SELECT messages FROM fits WHERE scores = ?"
    row = database.execute(query, (_scores_digest(tuning),)).fetchone()
    if row is None:
        return None
    fitted = {row[0][at : at + _DIGEST_BYTES] for at in range(0, len(row[0]), _DIGEST_BYTES)}
    return sum(_key_digest(key) in fitted for key in keys)


def _scores_digest(tuning: Tuning) -> str:
    lines = sorted((name, [float(s) for s in scores]) for name, scores in tuning.scores.items())
    return hashlib.sha256(repr(lines).encode()).hexdigest()


def _key_digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES).digest()
