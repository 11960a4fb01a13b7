"""SMS-EMOA (Beume, Naujoks and Emmerich 2007), for two objectives."""

import moocore
import numpy as np

from spamtune.model.evidence import Floats, Ints
from spamtune.optimise.evolution.search import Method
from spamtune.optimise.evolution.variation import CrossAndMutate


def survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    """Drop the point of the worst front that adds the least hypervolume."""
    ranks = moocore.pareto_rank(objectives)
    for _ in range(len(ranks) - size):
        (worst,) = (ranks == ranks.max()).nonzero()
        ranks[worst[_least_contributor(objectives[worst])]] = -1
    return (ranks >= 0).nonzero()[0], np.zeros(len(ranks))


def _least_contributor(front: Floats) -> int:
    """A front's two ends are always kept if there is another point; else the oldest goes."""
    if len(front) <= 2:
        return len(front) - 1
    order = front[:, 0].argsort(kind="stable")
    first, second = front[order].T
    areas = (first[2:] - first[1:-1]) * (second[:-2] - second[1:-1])
    return int(order[1:-1][areas == areas.min()].max())


SMS_EMOA = Method(survive, CrossAndMutate(twins=False), population=100, brood=1, tournament=1)
