"""Labelled rows of numbers, whether from rule hits or from a file."""

from dataclasses import dataclass

import numpy as np

from spamtune.model.evidence import Floats, HitMatrix, Ints, Mask
from spamtune.model.rules import RuleSet

MOST_FEATURES = 2000
MOST_ROWS = 10_000  # of more, a random sample is studied: the SVM's time grows with the square


@dataclass(frozen=True, eq=False)
class Features:
    names: tuple[str, ...]
    values: Floats  # NaN where missing
    is_spam: Mask
    groups: Ints  # rows that must share a fold


def sample(rows: Ints, most: int, seed: int) -> Ints:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def rule_features(matrix: HitMatrix, baseline: RuleSet, seed: int) -> Features:
    """Whether each scored rule hit. Those that never did are left out."""
    rows = sample(np.arange(len(matrix)), MOST_ROWS, seed)
    hits = matrix.hits[rows] > 0
    counts = hits.sum(axis=0)
    scored = [
        column
        for name, column in sorted(matrix.columns.items())
        if counts[column] and name in baseline.rules and not baseline.rules[name].is_subrule
    ]
    columns = sorted(scored, key=lambda column: -counts[column])[:MOST_FEATURES]
    return Features(
        tuple(matrix.names[column] for column in columns),
        hits[:, columns].toarray().astype(np.float64),
        matrix.is_spam[rows],
        matrix.duplicates[rows],
    )
