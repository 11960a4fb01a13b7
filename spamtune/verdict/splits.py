"""Divide labelled mail so that none of it helps to predict itself."""

from collections.abc import Sequence

import numpy as np

from spamtune.model.evidence import Floats, HitMatrix, Ints, Mask


def time_blocks(matrix: HitMatrix, cuts: Sequence[float]) -> Ints:
    """Number each message's block, oldest first; `cuts` are the shares at which blocks start.

    Each class is cut at its own dates, since the two are often collected over different periods.
    Near-duplicates go with the first of them.
    """
    position = ages(matrix)
    _, group = np.unique(matrix.duplicates, return_inverse=True)
    first = np.ones(len(matrix))
    np.minimum.at(first, group, position)
    return np.searchsorted(cuts, first[group], side="right")


def ages(matrix: HitMatrix) -> Floats:
    """Each message's place in its class, from 0 for the oldest to just under 1."""
    position = np.zeros(len(matrix))
    for rows in (np.flatnonzero(matrix.is_spam), np.flatnonzero(~matrix.is_spam)):
        in_order = rows[np.argsort(matrix.received[rows], kind="stable")]
        position[in_order] = np.arange(len(rows)) / max(len(rows), 1)
    return position


def grouped_folds(groups: Ints, is_spam: Mask, folds: int, rng: np.random.Generator) -> Ints:
    """Number each message's fold. A group stays whole, and each class is spread evenly."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    group_is_spam = 2 * np.bincount(group, is_spam) > sizes
    fold = np.empty(len(sizes), dtype=np.int64)
    filled = [[0] * folds, [0] * folds]
    for largest in np.lexsort((rng.random(len(sizes)), -sizes)):
        own = filled[int(group_is_spam[largest])]
        fold[largest] = emptiest = own.index(min(own))
        own[emptiest] += sizes[largest]
    return fold[group]
