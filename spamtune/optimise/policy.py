"""Pose the search for one score set as a Problem, within the admin's policy."""

import numpy as np

from spamtune.config.schema import Config
from spamtune.model.evidence import Floats, HitMatrix
from spamtune.model.rules import RuleSet
from spamtune.optimise.problem import Problem
from spamtune.optimise.space import Space, build_space


def build_problem(matrix: HitMatrix, baseline: RuleSet, config: Config) -> Problem:
    """The existing rules alone, every message counting once, with no starting points."""
    return pose(build_space(matrix, baseline, config.pinned), matrix, config.ham_cost)


def pose(
    space: Space, matrix: HitMatrix, ham_cost: float, weights: tuple[Floats, Floats] | None = None
) -> Problem:
    """`weights` say how much each message counts as ham and as spam; by default, as labelled."""
    hits, offsets = space.features(matrix)
    hits.sort_indices()
    ham, spam = weights or (~matrix.is_spam, matrix.is_spam)
    # Equal rows, and in practice only they, have equal sums under arbitrary scores.
    arbitrary = np.random.default_rng(0).random(hits.shape[1])
    _, first, row = np.unique(hits @ arbitrary + offsets, return_index=True, return_inverse=True)
    return Problem(
        names=space.names,
        hits=hits[first],
        offsets=offsets[first],
        ham=np.bincount(row, ham).astype(float),
        spam=np.bincount(row, spam).astype(float),
        lower=space.lower,
        upper=space.upper,
        stock=space.stock,
        threshold=space.baseline.required_score,
        ham_cost=ham_cost,
        starts=np.zeros((0, len(space.stock))),
    )
