"""Empirical attainment functions (Yevseyeva et al., section 4.1), on a grid of error counts."""

from collections.abc import Sequence

import numpy as np

from spamtune.model.evidence import Floats


def staircases(fronts: Sequence[Floats], grid: Floats) -> Floats:
    """For each front, the fewest false negatives at each number of false positives in `grid`."""
    return np.array(
        [np.where(front[:, :1] <= grid, front[:, 1:], np.inf).min(axis=0) for front in fronts]
    )


def attainment(fronts: Sequence[Floats], grid: Floats) -> Floats:
    """The share of the fronts that do as well as each point, as FN x FP."""
    share: Floats = (staircases(fronts, grid)[:, None, :] <= grid[:, None]).mean(axis=0)
    return share
