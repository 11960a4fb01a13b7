"""The results of spamtune's own network look-ups."""

import json
import sqlite3
import zlib
from collections.abc import Iterator

Results = dict[str, bool | None]  # by rule; None where a look-up failed


def not_due(database: sqlite3.Connection, most_attempts: int, tried_since: float) -> set[str]:
    """The messages whose results are complete, or not to be tried again now."""
    query = "SELECT key FROM lookups WHERE is_complete OR attempts >= ? OR attempted > ?"
    return {key for (key,) in database.execute(query, (most_attempts, tried_since))}


def results_of(database: sqlite3.Connection, key: str) -> Results:
    row = database.execute("SELECT results FROM lookups WHERE key = ?", (key,)).fetchone()
    return _unpacked(row[0]) if row else {}


def all_results(database: sqlite3.Connection) -> Iterator[tuple[str, Results]]:
    for key, packed in database.execute("SELECT key, results FROM lookups"):
        yield key, _unpacked(packed)


def count(database: sqlite3.Connection) -> int:
    total: int = database.execute("SELECT count(*) FROM lookups").fetchone()[0]
    return total


def save(database: sqlite3.Connection, key: str, results: Results, now: float) -> None:
    """A result that is already known stays. A message that was forgotten meanwhile gets none."""
    with database:
        known = {name: hit for name, hit in results_of(database, key).items() if hit is not None}
        merged = results | known
        database.execute(
            "INSERT INTO lookups SELECT key, 1, ?, ?, ? FROM messages WHERE key = ? "
            "ON CONFLICT (key) DO UPDATE SET attempts = attempts + 1, "
            "attempted = excluded.attempted, is_complete = excluded.is_complete, "
            "results = excluded.results",
            (now, None not in merged.values(), zlib.compress(json.dumps(merged).encode()), key),
        )


def _unpacked(packed: bytes) -> Results:
    results: Results = json.loads(zlib.decompress(packed))
    return results
