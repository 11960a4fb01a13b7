"""What past runs found, kept for `status` and for the next run."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from spamtune.errors import SpamtuneError
from spamtune.model import (
    DaemonState,
    Drift,
    Errors,
    Guard,
    OperatingPoint,
    Outcome,
    Shadow,
    Trial,
    Tuning,
)
from spamtune.store.state import read_state_file, write_state_file

# --- The last retune's outcome, as one JSON file in the state directory.

OUTCOME_NAME = "outcome.json"


def save_outcome(state_dir: Path, outcome: Outcome) -> None:
    write_state_file(state_dir / OUTCOME_NAME, json.dumps(asdict(outcome)).encode())


def load_outcome(state_dir: Path) -> Outcome | None:
    path = state_dir / OUTCOME_NAME
    data = read_state_file(path, limit=1 << 20)
    if data is None:
        return None
    try:
        saved = json.loads(data)
        trials = tuple(map(_trial, saved.pop("trials")))
        return Outcome(**saved | {"trials": trials, "advice": tuple(saved["advice"])})
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise SpamtuneError(f"{path} is damaged; run `spamtune tune` to make it anew") from error


def _trial(saved: dict[str, Any]) -> Trial:
    return Trial(
        score_set=saved["score_set"],
        stock=Errors(**saved["stock"]),
        live=Errors(**saved["live"]),
        proposed=Errors(**saved["proposed"]),
        front=tuple(OperatingPoint(p["ham_cost"], Errors(**p["errors"])) for p in saved["front"]),
        guards=tuple(Guard(**guard) for guard in saved["guards"]),
    )


# --- The daemon's state, the shadow scores and the drift: JSON files that `status` reads at once.

Saved = TypeVar("Saved")

DAEMON_NAME = "daemon.json"
SHADOW_NAME = "shadow.json"
DRIFT_NAME = "drift.json"
_LARGEST_FILE = 1 << 22


def save_daemon_state(state_dir: Path, state: DaemonState) -> None:
    _save(state_dir / DAEMON_NAME, state)


def load_daemon_state(state_dir: Path) -> DaemonState:
    def build(saved: Any) -> DaemonState:
        return DaemonState(**saved | {"notes": tuple(saved["notes"])})

    return _load(state_dir / DAEMON_NAME, build) or DaemonState()


def save_shadow(state_dir: Path, shadow: Shadow) -> None:
    _save(state_dir / SHADOW_NAME, shadow)


def load_shadow(state_dir: Path) -> Shadow | None:
    return _load(state_dir / SHADOW_NAME, lambda saved: Shadow(**_whole_numbers(saved)))


def save_drift(state_dir: Path, drift: Drift | None) -> None:
    if drift:
        _save(state_dir / DRIFT_NAME, drift)
    else:
        (state_dir / DRIFT_NAME).unlink(missing_ok=True)


def load_drift(state_dir: Path) -> Drift | None:
    """Whole numbers only, since root acts on it."""

    def build(saved: Any) -> Drift:
        entry = int(saved.pop("entry"))
        return Drift(entry, **{name: Errors(**_whole_numbers(n)) for name, n in saved.items()})

    return _load(state_dir / DRIFT_NAME, build)


def _save(path: Path, value: DaemonState | Shadow | Drift) -> None:
    write_state_file(path, json.dumps(asdict(value)).encode())


def _load(path: Path, build: Callable[[Any], Saved]) -> Saved | None:
    """Each file is made anew from the mail, so a damaged one is as good as none."""
    try:
        return build(json.loads(read_state_file(path, limit=_LARGEST_FILE) or b""))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _whole_numbers(saved: dict[str, Any]) -> dict[str, int]:
    if not all(type(number) is int and 0 <= number < 1 << 53 for number in saved.values()):
        raise ValueError("not a count")
    return saved


# --- What `compare` has finished, and which mail each set of scores was fitted to.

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
