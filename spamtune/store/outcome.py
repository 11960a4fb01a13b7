"""The last retune's outcome, as one JSON file in the state directory."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from spamtune.errors import SpamtuneError
from spamtune.model.outcome import Errors, Guard, OperatingPoint, Outcome, Trial
from spamtune.store.state import read_state_file, write_state_file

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
