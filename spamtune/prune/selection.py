"""Correlation-based feature selection, and the parts that it is made of."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr

from spamtune.model import RuleSet
from spamtune.scoring.matrix import Floats, HitMatrix, Ints, Mask

# --- Labelled rows of numbers, whether from rule hits or from a file.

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


def rule_features(matrix: HitMatrix, stock_rules: RuleSet, seed: int) -> Features:
    """Whether each scored rule hit. Those that never did are left out."""
    rows = sample(np.arange(len(matrix)), MOST_ROWS, seed)
    hits = matrix.hits[rows] > 0
    counts = hits.sum(axis=0)
    scored = [
        column
        for name, column in sorted(matrix.columns.items())
        if counts[column] and name in stock_rules.rules and not stock_rules.rules[name].is_subrule
    ]
    columns = sorted(scored, key=lambda column: -counts[column])[:MOST_FEATURES]
    return Features(
        tuple(matrix.names[column] for column in columns),
        hits[:, columns].toarray().astype(np.float64),
        matrix.is_spam[rows],
        matrix.duplicates[rows],
    )


# --- Fayyad and Irani's discretisation: cut a feature wherever that shortens the class's code.


def cut_points(values: Floats, is_spam: Mask) -> list[float]:
    """In rising order. A value belongs below a cut that it equals."""
    distinct, place = np.unique(values, return_inverse=True)
    counts = np.array([np.bincount(place, side) for side in (~is_spam, is_spam)], float).T
    cuts = []
    pending = [(0, len(distinct))]
    while pending:
        start, end = pending.pop()
        if below := _best_cut(counts[start:end]):
            cuts.append(float(distinct[start + below - 1]))
            pending += [(start, start + below), (start + below, end)]
    return sorted(cuts)


def _best_cut(counts: Floats) -> int:
    """How many of the values go below the cut; 0 if no cut pays for its own description."""
    if len(counts) < 2:
        return 0
    whole, size = counts.sum(axis=0), counts.sum()
    below = counts.cumsum(axis=0)[:-1]
    above = whole - below
    left_over = (below.sum(axis=1) * _bits(below) + above.sum(axis=1) * _bits(above)) / size
    at = int(left_over.argmin())
    parts = np.array([whole, below[at], above[at]])
    classes = np.count_nonzero(parts, axis=1)
    description = math.log2(3 ** classes[0] - 2) - (classes * _bits(parts)) @ [1, -1, -1]
    gain = _bits(parts)[0] - left_over[at]
    return at + 1 if gain * size > math.log2(size - 1) + description else 0


def _bits(counts: Floats) -> Floats:
    return np.asarray(entr(counts / counts.sum(axis=1, keepdims=True)).sum(axis=1) / math.log(2))


# --- A particle swarm over subsets, with Clerc and Kennedy's constants.

INERTIA = 0.7298
ACCELERATION = 1.496  # towards a particle's own best place, and towards the swarm's
ITERATIONS = 30
_FEWEST_PARTICLES = 10  # half of a handful of features is no swarm
_CHOSEN_ABOVE = 0.5


def best_subset(
    fitness: Callable[[Mask], Floats], promise: Floats, rng: np.random.Generator
) -> Mask:
    """The fittest subset found. `fitness` takes a row for each particle.

    A particle is a point in the unit cube, and holds the items where it is above a half.
    `promise` is each item's relative chance of being in a particle at the start.
    """
    position = _scattered(max(len(promise) // 2, _FEWEST_PARTICLES), promise, rng)
    velocity = np.zeros_like(position)
    best, best_fitness = position.copy(), fitness(position > _CHOSEN_ABOVE)
    for _ in range(ITERATIONS):
        own, social = ACCELERATION * rng.random((2, *position.shape))
        leader = best[best_fitness.argmax()]
        velocity = INERTIA * velocity + own * (best - position) + social * (leader - position)
        position = np.clip(position + velocity, 0, 1)
        found = fitness(position > _CHOSEN_ABOVE)
        improved = found > best_fitness
        best[improved], best_fitness[improved] = position[improved], found[improved]
    chosen: Mask = best[best_fitness.argmax()] > _CHOSEN_ABOVE
    return chosen


def _scattered(particles: int, promise: Floats, rng: np.random.Generator) -> Floats:
    """Subsets of every size. Uniform points all hold about half, and 30 steps do not get far."""
    shape = particles, len(promise)
    sizes = np.geomspace(1, len(promise), particles).round()[:, None]
    ranks = (rng.exponential(size=shape) / promise).argsort(axis=1).argsort(axis=1)
    return np.asarray(_CHOSEN_ABOVE * (rng.random(shape) + (ranks < sizes)))


# --- Hall's correlation-based feature selection, searched by particle swarm.
# A good subset has features that go with the class and not with each other. Correlation is
# symmetric uncertainty between discretised features.


def select(features: Floats, is_spam: Mask, rng: np.random.Generator) -> Mask:
    """The columns to keep. There are none if no column says anything about the class."""
    cuts = [cut_points(column, is_spam) for column in features.T]
    telling = [column for column, points in enumerate(cuts) if points]
    chosen = np.zeros(features.shape[1], dtype=bool)
    if telling:
        bins = [np.searchsorted(cuts[column], features[:, column]) for column in telling]
        correlations = symmetric_uncertainty(np.column_stack([*bins, is_spam]))
        with_class, between = correlations[-1, :-1], correlations[:-1, :-1]
        chosen[telling] = best_subset(partial(merit, with_class, between), with_class, rng)
    return chosen


def merit(with_class: Floats, between: Floats, subsets: Mask) -> Floats:
    """k r_cf / sqrt(k + k (k - 1) r_ff) for each row. The diagonal of ones supplies the k."""
    members = subsets.astype(np.float64)
    redundancy = ((members @ between) * members).sum(axis=1)
    return np.asarray(members @ with_class / np.sqrt(np.maximum(redundancy, 1)))


def symmetric_uncertainty(bins: Ints) -> Floats:
    """2 I(X; Y) / (H(X) + H(Y)) for each pair of columns. None may be constant."""
    rows, columns = bins.shape
    starts = np.append(0, np.cumsum(bins.max(axis=0) + 1))
    cells = (np.ones(bins.size), (bins + starts[:-1]).ravel(), np.arange(rows + 1) * columns)
    one_hot = csr_array(cells, shape=(rows, starts[-1]))
    together = (one_hot.T @ one_hot).tocoo()
    first, second = (np.searchsorted(starts, at, side="right") - 1 for at in together.coords)
    joint = np.bincount(first * columns + second, entr(together.data / rows)).reshape(columns, -1)
    own = np.diag(joint)
    return np.asarray(2 - 2 * joint / (own[:, None] + own))
