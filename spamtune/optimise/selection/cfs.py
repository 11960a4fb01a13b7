"""Hall's correlation-based feature selection, searched by particle swarm.

A good subset has features that go with the class and not with each other. Correlation is
symmetric uncertainty between discretised features.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr

from spamtune.model.evidence import Floats, Ints, Mask
from spamtune.optimise.selection.discretise import cut_points
from spamtune.optimise.selection.swarm import best_subset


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
