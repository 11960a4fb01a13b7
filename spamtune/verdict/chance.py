"""How far a count or a gain on held-out mail can be trusted."""

import math

import numpy as np

from spamtune.model.evidence import Floats, Ints

_Z_95 = 1.96
_DRAWS = 4000
_UNSEEN_LOSS = 0.25  # to each side: seeing no good message lost does not prove that none is


def interval(count: float, total: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share."""
    if not total:
        return 0.0, 1.0
    square = _Z_95**2
    middle = (count + square / 2) / (total + square)
    reach = _Z_95 * math.sqrt(count * (total - count) / total + square / 4) / (total + square)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)


def chance_of_gain(gains: Floats, groups: Ints, ham_cost: float) -> float:
    """How likely other mail from the same sources shows a gain too, by Bayesian bootstrap.

    `gains` is the cost saved on each message. A group of near-duplicates is one observation.
    """
    by_group = np.bincount(np.unique(groups, return_inverse=True)[1], gains).round(1)
    values, counts = np.unique(by_group[by_group != 0], return_counts=True)
    values = np.append(values, [ham_cost, -ham_cost])
    shapes = np.append(counts, [_UNSEEN_LOSS, _UNSEEN_LOSS])
    draws = np.random.default_rng(0).gamma(shapes, size=(_DRAWS, len(shapes)))
    return float(np.mean(draws @ values > 0))
