"""Keep `auto`'s fronts, so that another point can be picked without a new search."""

import hashlib
import logging
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from spamtune.config.schema import Config
from spamtune.model.evidence import HitMatrix
from spamtune.model.tuning import SiteRules
from spamtune.optimise.front import Front
from spamtune.retune.rounds import rounds
from spamtune.retune.search import Searched, search
from spamtune.store.arrays import load_arrays, save_arrays
from spamtune.store.proposal import generated_rule_from_json

log = logging.getLogger(__name__)

_ARRAYS = ("scores", "losses", "lost_share")


def search_unless_saved(matrix: HitMatrix, site: SiteRules, config: Config) -> Searched:
    """The other algorithms search with `ham_cost` and the live scores in view, so run anew."""
    if config.algorithm != "auto":
        return search(matrix, site, config)
    path = config.state_dir / f"fronts-{matrix.score_set}.npz"
    digest = _digest(matrix, site, config)
    saved = load_arrays(path)
    if saved and saved.get("digest") == digest:
        log.info("Picking from the last search of score set %d.", matrix.score_set)
        history = rounds(matrix, site.baseline)
        return Searched(history, [_front(saved, number) for number in range(len(history))])
    searched = search(matrix, site, config)
    values: dict[str, Any] = {"digest": digest}
    for number, front in enumerate(searched.fronts):
        values |= {f"{name}{number}": getattr(front, name) for name in ("rules", *_ARRAYS)}
        values[f"generated{number}"] = [asdict(rule) for rule in front.generated]
    save_arrays(path, values)
    return searched


def _front(saved: dict[str, Any], number: int) -> Front:
    generated = tuple(map(generated_rule_from_json, saved[f"generated{number}"]))
    arrays = (saved[f"{name}{number}"] for name in _ARRAYS)
    return Front(tuple(saved[f"rules{number}"]), generated, *arrays)


def _digest(matrix: HitMatrix, site: SiteRules, config: Config) -> str:
    """Of all that the search reads."""
    baseline = site.baseline
    settings = (config.seed, config.pinned, config.generated_rules, version("spamtune"))
    rules = (baseline.fingerprint, sorted(baseline.held), sorted(baseline.settings.items()))
    digest = hashlib.sha256(repr((settings, rules, matrix.names, sorted(matrix.unknown))).encode())
    hits = matrix.hits
    for array in (hits.indptr, hits.indices, hits.data, *vars(matrix).values()):
        if isinstance(array, np.ndarray) and array.dtype != object:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
