"""NSGA-II (Deb et al. 2002) and its steady-state form (Nebro and Durillo 2009)."""

from dataclasses import replace

import moocore
import numpy as np

from spamtune.model.evidence import Floats, Ints
from spamtune.optimise.evolution.search import Method
from spamtune.optimise.evolution.variation import CrossAndMutate


def survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    """The best fronts, and the least crowded of the front that does not fit."""
    ranks = moocore.pareto_rank(objectives)
    fitness = ranks + 1 / (2 + crowding(objectives, ranks))
    return fitness.argsort(kind="stable")[:size], fitness


def crowding(objectives: Floats, ranks: Ints) -> Floats:
    """Each point's crowding distance within its front; infinite at a front's ends."""
    sizes = np.bincount(ranks)
    lasts = sizes.cumsum() - 1
    firsts = lasts - sizes + 1
    distances = np.zeros(len(ranks))
    gaps = np.zeros(len(ranks))
    for column in objectives.T:
        order = np.lexsort((column, ranks))
        values = column[order]
        spans = values[lasts] - values[firsts]
        spans[spans == 0] = 1
        gaps[1:-1] = values[2:] - values[:-2]
        gaps[firsts] = gaps[lasts] = np.inf
        distances[order] += gaps / spans.repeat(sizes)
    return distances


NSGA2 = Method(survive, CrossAndMutate(), population=100, brood=100)
STEADY_NSGA2 = replace(NSGA2, brood=1)
