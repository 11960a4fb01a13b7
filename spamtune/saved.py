"""What a retune leaves for later commands: its fronts and its held-out totals."""

import hashlib
import io
import json
import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from spamtune.files import code_digest
from spamtune.model import GeneratedRule
from spamtune.optimise.problem import Front
from spamtune.scoring.matrix import HeldOut
from spamtune.store.codec import from_plain, to_plain
from spamtune.store.state import read_state_file, write_state_file
from spamtune.tune.replay import Task, rounds
from spamtune.tune.search import Fronts, search

log = logging.getLogger(__name__)


# --- Arrays and plain facts in one file of the state directory. Nothing in it is ever unpickled.

_LARGEST_FILE = 1 << 30
_FACTS = "facts"


def save_arrays(path: Path, values: Mapping[str, Any]) -> None:
    """Whatever is not an array must be JSON."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    facts = json.dumps({name: value for name, value in values.items() if name not in arrays})
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **arrays, **{_FACTS: np.frombuffer(facts.encode(), "u1")})
    write_state_file(path, packed.getvalue())


def load_arrays(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged: the next retune makes it anew."""
    data = read_state_file(path, limit=_LARGEST_FILE)
    try:
        with np.load(io.BytesIO(data or b""), allow_pickle=False) as packed:
            values = dict(packed)
        return {**json.loads(values.pop(_FACTS).tobytes()), **values}
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        return None


# --- The held-out totals of the last retune, for the site's own score set.

HELD_OUT_NAME = "held-out.npz"


def save_held_out(state_dir: Path, held_out: HeldOut | None) -> None:
    if held_out is None:
        (state_dir / HELD_OUT_NAME).unlink(missing_ok=True)
    else:
        save_arrays(state_dir / HELD_OUT_NAME, vars(held_out))


def load_held_out(state_dir: Path) -> HeldOut | None:
    saved = load_arrays(state_dir / HELD_OUT_NAME)
    try:
        return HeldOut(**(saved or {}))
    except TypeError:  # columns are missing or unknown
        return None


# --- Keep `auto`'s fronts, so that another point can be picked without a new search.

_ARRAYS = ("scores", "losses", "lost_share", "excess_risk")


def search_unless_saved(task: Task) -> Fronts:
    """The other algorithms search with `ham_cost` and the live scores in view, so run anew."""
    if task.config.algorithm != "auto":
        return search(task)
    score_set, digest = task.matrix.score_set, _digest(task)
    path = task.config.state_dir / f"fronts-{score_set}{'-taught' * int(task.lessons.any())}.npz"
    saved = load_arrays(path)
    if saved and saved.get("digest") == digest:
        log.info("Reusing the last search of score set %d.", score_set)
        history = rounds(task)
        return Fronts(history, [_front(saved, number) for number in range(len(history))])
    searched = search(task)
    values: dict[str, Any] = {"digest": digest}
    for number, front in enumerate(searched.fronts):
        values |= {f"{name}{number}": getattr(front, name) for name in ("rules", *_ARRAYS)}
        values[f"generated{number}"] = to_plain(front.generated)
    save_arrays(path, values)
    return searched


def _front(saved: dict[str, Any], number: int) -> Front:
    generated = from_plain(saved[f"generated{number}"], tuple[GeneratedRule, ...])
    arrays = (saved[f"{name}{number}"] for name in _ARRAYS)
    return Front(tuple(saved[f"rules{number}"]), generated, *arrays)


def _digest(task: Task) -> str:
    """Of all that the search reads, its own code included."""
    config, rules = task.config, task.site.stock_rules
    facts = (
        (config.seed, config.pinned, config.generated_rules, task.parameters, code_digest()),
        (rules.fingerprint, sorted(rules.held), rules.exempting, sorted(rules.settings.items())),
        [each.most_risk for each in task.safeguards],
    )
    digest = hashlib.sha256(repr(facts).encode() + task.lessons.tobytes())
    for matrix in (task.matrix, *(each.stand_ins for each in task.safeguards)):
        digest.update(repr((matrix.names, sorted(matrix.unknown))).encode())
        hits, counts = matrix.hits, vars(matrix.bayes_counts) if matrix.bayes_counts else {}
        for array in (
            hits.indptr,
            hits.indices,
            hits.data,
            *vars(matrix).values(),
            *counts.values(),
        ):
            if isinstance(array, np.ndarray) and array.dtype != object:
                digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
