"""What past runs found: the waiting proposal, and notes for `status` and for the next run.

Root reads the proposal that the daemon's user wrote, so reading trusts nothing and quotes nothing.
"""

import hashlib
import re
import sqlite3
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from spamtune.errors import SpamtuneError
from spamtune.model import (
    Agreement,
    BayesBand,
    DaemonState,
    Drift,
    Errors,
    Label,
    Outcome,
    Proposal,
    Shadow,
    Tally,
    Tuning,
)
from spamtune.store.codec import decode, encode, from_plain, to_plain
from spamtune.store.state import read_state_file, write_state_file

PROPOSAL_NAME = "proposal.json"
LARGEST_PROPOSAL = 32 << 20  # room for 450,000 messages to teach
RULE_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,127}"
_MESSAGE_KEY = re.compile(r"[0-9a-f]{1,128}")
_FORMAT = 1
_LARGEST_NUMBER = 1e6
_LATEST_TIME = 1 << 36


@dataclass(frozen=True)
class _Extras:
    """What the file holds besides a Proposal's own fields, or in a shorter form."""

    format: int
    teach: dict[Label, list[str]]


def save_proposal(state_dir: Path, proposal: Proposal | None) -> None:
    """Replace the waiting proposal, or withdraw it."""
    path = state_dir / PROPOSAL_NAME
    if proposal is None:
        path.unlink(missing_ok=True)
        return
    teach = {label: [k for k, given in proposal.teach.items() if given == label] for label in Label}
    document = to_plain(replace(proposal, teach={})) | to_plain(_Extras(_FORMAT, teach))
    write_state_file(path, encode(document))


def load_proposal(state_dir: Path) -> Proposal | None:
    path = state_dir / PROPOSAL_NAME
    data = read_state_file(path, limit=LARGEST_PROPOSAL)
    try:
        return None if data is None else parse_proposal(data)
    except ValueError as error:
        raise SpamtuneError(
            f"{path} is not a usable proposal ({error}); run `spamtune tune` for a new one"
        ) from None


def parse_proposal(data: bytes) -> Proposal:
    """Raises ValueError, with a reason that repeats none of `data`."""
    document = decode(data, dict[str, Any])
    extras = from_plain(document, _Extras)
    _require(extras.format == _FORMAT, "another version of spamtune wrote it")
    teach = {key: label for label, keys in extras.teach.items() for key in keys}
    _require(all(map(_MESSAGE_KEY.fullmatch, teach)), "a message key is malformed")
    proposal = replace(from_plain(document | {"teach": {}}, Proposal), teach=teach)
    _require(0 <= proposal.created < _LATEST_TIME, "its date is out of range")
    sets = proposal.score_sets
    _require(len(sets) <= 4 and set(sets) <= {0, 1, 2, 3}, "a score set is not 0 to 3")
    require_well_formed(proposal.tuning)
    return proposal


def require_well_formed(tuning: Tuning) -> None:
    """Raises ValueError unless it can be written as config lines that mean only what they say."""
    names = [*tuning.scores, *(term for rule in tuning.generated for term in rule.terms)]
    _require(all(re.fullmatch(RULE_NAME, name) for name in names), "a rule name is malformed")
    numbers = [tuning.required_score, *(score for four in tuning.scores.values() for score in four)]
    for rule in tuning.generated:
        if isinstance(rule, BayesBand):
            numbers += rule.low, rule.high
        elif isinstance(rule, Tally):
            numbers += *rule.weights, rule.least
            _require(len(rule.weights) == len(rule.terms), "a tally is malformed")
    _require(max(map(abs, numbers)) <= _LARGEST_NUMBER, "a number is out of range")


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


# --- The last retune's outcome, as one JSON file in the state directory.

OUTCOME_NAME = "outcome.json"


def save_outcome(state_dir: Path, outcome: Outcome) -> None:
    _save(state_dir / OUTCOME_NAME, outcome)


def load_outcome(state_dir: Path) -> Outcome | None:
    path = state_dir / OUTCOME_NAME
    data = read_state_file(path, limit=1 << 20)
    if data is None:
        return None
    try:
        return decode(data, Outcome)
    except ValueError as error:
        raise SpamtuneError(f"{path} is damaged; run `spamtune tune` to make it anew") from error


# --- The daemon's state and what it measures: JSON files that `status` reads at once.

Saved = TypeVar("Saved")

DAEMON_NAME = "daemon.json"
SHADOW_NAME = "shadow.json"
DRIFT_NAME = "drift.json"
AGREEMENT_NAME = "agreement.json"
_LARGEST_FILE = 1 << 22


def save_daemon_state(state_dir: Path, state: DaemonState) -> None:
    _save(state_dir / DAEMON_NAME, state)


def load_daemon_state(state_dir: Path) -> DaemonState:
    return _load(state_dir / DAEMON_NAME, DaemonState) or DaemonState()


def save_shadow(state_dir: Path, shadow: Shadow) -> None:
    _save(state_dir / SHADOW_NAME, shadow)


def load_shadow(state_dir: Path) -> Shadow | None:
    return _load(state_dir / SHADOW_NAME, Shadow)


def save_agreement(state_dir: Path, agreement: Agreement) -> None:
    if agreement != load_agreement(state_dir):
        _save(state_dir / AGREEMENT_NAME, agreement)


def load_agreement(state_dir: Path) -> Agreement | None:
    return _load(state_dir / AGREEMENT_NAME, Agreement)


def save_drift(state_dir: Path, drift: Drift | None) -> None:
    if drift:
        _save(state_dir / DRIFT_NAME, drift)
    else:
        (state_dir / DRIFT_NAME).unlink(missing_ok=True)


def load_drift(state_dir: Path) -> Drift | None:
    """Root acts on it, so one with impossible counts is as good as none."""
    drift = _load(state_dir / DRIFT_NAME, Drift)
    errors = [each for each in vars(drift).values() if isinstance(each, Errors)] if drift else []
    return drift if all(min(astuple(each)) >= 0 for each in errors) else None


def _save(path: Path, value: object) -> None:
    write_state_file(path, encode(value))


def _load(path: Path, kind: type[Saved]) -> Saved | None:
    """Each file is made anew from the mail, so a damaged one is as good as none."""
    try:
        return decode(read_state_file(path, limit=_LARGEST_FILE) or b"", kind)
    except ValueError:
        return None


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


def fitted_to(database: sqlite3.Connection, tuning: Tuning) -> Callable[[str], bool] | None:
    """Tells whether `tuning` was fitted to a message; None if it was not made here."""
    query = "SELECT messages FROM fits WHERE scores = ?"
    row = database.execute(query, (_scores_digest(tuning),)).fetchone()
    if row is None:
        return None
    fitted = {row[0][at : at + _DIGEST_BYTES] for at in range(0, len(row[0]), _DIGEST_BYTES)}
    return lambda key: _key_digest(key) in fitted


def count_fitted(database: sqlite3.Connection, tuning: Tuning, keys: Iterable[str]) -> int | None:
    was_fitted = fitted_to(database, tuning)
    return None if was_fitted is None else sum(map(was_fitted, keys))


def _scores_digest(tuning: Tuning) -> str:
    lines = sorted((name, [float(s) for s in scores]) for name, scores in tuning.scores.items())
    return hashlib.sha256(repr(lines).encode()).hexdigest()


def _key_digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES).digest()
