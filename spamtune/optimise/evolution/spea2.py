"""SPEA2 (Zitzler, Laumanns and Thiele 2002). The living candidates are its archive."""

import math

import numpy as np
from scipy.spatial.distance import cdist

from spamtune.model.evidence import Floats, Ints
from spamtune.optimise.evolution.search import Method
from spamtune.optimise.evolution.variation import CrossAndMutate


def survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    """The non-dominated, thinned out or topped up with the fittest of the rest."""
    squares = cdist(objectives, objectives, "sqeuclidean")
    neighbour = min(math.isqrt(len(squares)), len(squares) - 1)  # the nearest is the point itself
    density = 1 / (2 + np.sqrt(np.partition(squares, neighbour)[:, neighbour]))
    fitness = _raw_fitness(objectives) + density
    best = np.flatnonzero(fitness < 1)
    if len(best) <= size:
        return fitness.argsort(kind="stable")[:size], fitness
    return best[_truncate(squares[best][:, best], size)], fitness


def _raw_fitness(objectives: Floats) -> Floats:
    """For each point, the strengths of the points that dominate it."""
    no_worse = np.ones((len(objectives), len(objectives)), dtype=bool)
    for column in np.ascontiguousarray(objectives.T):
        no_worse &= column[:, None] <= column
    dominates = (no_worse > no_worse.T).astype(np.float32)
    raw: Floats = (dominates.sum(axis=1) @ dominates).astype(np.float64)
    return raw


def _truncate(distances: Floats, size: int) -> Ints:
    """Drop the point nearest to another until `size` are left.

    Error counts tie often. Repeated points always go first, the most repeated before the others,
    so they are dropped in one step.
    """
    same = distances == 0
    repeats = np.tril(same, -1).sum(axis=1)
    distinct = np.flatnonzero(repeats == 0)
    if len(distinct) > size:
        return distinct[_thin_out(distances[distinct][:, distinct], size)]
    nearest = np.where(same, np.inf, distances).min(axis=1)
    return np.lexsort((-nearest, repeats))[:size]


def _thin_out(distances: Floats, size: int) -> Ints:
    np.fill_diagonal(distances, np.inf)
    nearest = distances.min(axis=1)
    for _ in range(len(distances) - size):
        (closest,) = (nearest == nearest.min()).nonzero()
        # Ties go to the second nearest neighbour, and so on.
        _, dropped = min(zip(np.sort(distances[closest]).tolist(), closest, strict=True))
        (bereft,) = (distances[dropped] == nearest).nonzero()
        distances[dropped] = distances[:, dropped] = nearest[dropped] = np.inf
        nearest[bereft] = distances[bereft].min(axis=1)
    return np.flatnonzero(nearest < np.inf)


SPEA2 = Method(survive, CrossAndMutate(), population=100, brood=100)
