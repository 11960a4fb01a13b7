"""Whether two contenders differ by more than the luck of the mail, or of the seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.stats import mannwhitneyu

from spamtune.model.evidence import Floats, Ints
from spamtune.study.standings import Standing

_SHUFFLES = 20_000
_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Difference:
    """The p-values are two-sided, with Holm's correction for all the pairs of the scheme."""

    first: str
    second: str
    cost_difference: float  # the first's mean less the second's
    cost_p: float
    hypervolume_difference: float
    hypervolume_p: float | None  # None unless both were run more than once


def differences(standings: Sequence[Standing], duplicates: Ints) -> list[Difference]:
    pairs = list(combinations(standings, 2))
    costs = np.array([np.bincount(duplicates, s.message_costs) for s in standings], dtype=float).T
    return [
        Difference(
            first.name,
            second.name,
            first.mean("cost") - second.mean("cost"),
            float(cost_p),
            first.mean("hypervolume") - second.mean("hypervolume"),
            None if np.isnan(hypervolume_p) else float(hypervolume_p),
        )
        for (first, second), cost_p, hypervolume_p in zip(
            pairs,
            holm(paired_p_values(costs)),
            holm(np.array([_rank_p_value(*pair) for pair in pairs])),
            strict=True,
        )
    ]


def paired_p_values(costs: Floats) -> Floats:
    """A permutation test for each pair of columns, which swaps their costs row by row.

    A row is a group of near-duplicates, so that one campaign is one piece of evidence.
    """
    costs = costs[np.ptp(costs, axis=1) > 0]
    first, second = np.triu_indices(costs.shape[1], 1)
    observed = np.abs(costs.sum(axis=0)[first] - costs.sum(axis=0)[second])
    rng = np.random.default_rng(0)
    as_large = np.ones(len(first))
    step = max(_CELLS_AT_ONCE // max(len(costs), 1), 1)
    for done in range(0, _SHUFFLES, step):
        signs = rng.integers(2, size=(min(step, _SHUFFLES - done), len(costs)), dtype=np.int8)
        sums = (2.0 * signs - 1) @ costs
        as_large += (np.abs(sums[:, first] - sums[:, second]) >= observed - 1e-6).sum(axis=0)
    return as_large / (_SHUFFLES + 1)


def _rank_p_value(first: Standing, second: Standing) -> float:
    if min(len(first.runs), len(second.runs)) < 2:
        return np.nan
    return float(mannwhitneyu(first.values("hypervolume"), second.values("hypervolume")).pvalue)


def holm(p_values: Floats) -> Floats:
    """Correct for making all of the tests. NaN is a test that was not made."""
    order = p_values.argsort()
    untried = np.count_nonzero(~np.isnan(p_values)) - np.arange(len(order))
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * untried)
    return np.minimum(corrected, 1)
