"""The daemon's state, the shadow scores and the drift: JSON files that `status` reads at once."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from spamtune.model.monitor import DaemonState, Drift, Shadow
from spamtune.model.outcome import Errors
from spamtune.store.state import read_state_file, write_state_file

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
