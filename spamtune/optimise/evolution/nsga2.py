"""NSGA-II (Deb et al. 2002) and its steady-state form (Nebro and Durillo 2009)."""

import moocore
import numpy as np

from spamtune.model.evidence import Floats, Ints
from spamtune.optimise.evolution.search import Method
from spamtune.optimise.evolution.variation import CrossAndMutate


def survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    """The best fronts, and the least crowded of the front that does not fit."""
    ranks = moocore.pareto_rank(objectives)
    distinct = _distinct(objectives)
    room = np.zeros(len(ranks))  # a repeat has none, and takes none from its original
    room[distinct] = crowding(objectives[distinct], ranks[distinct])
    room[np.isinf(crowding(objectives, ranks))] = np.inf  # but a front's end may be held twice
    return np.lexsort((-room, ranks))[:size], -room


def _distinct(objectives: Floats) -> Ints:
    order = np.lexsort(objectives.T)
    is_first = np.ones(len(order), dtype=bool)
    in_order = objectives[order]
    is_first[1:] = (in_order[1:] != in_order[:-1]).any(axis=1)
    return order[is_first]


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


NSGA2 = Method(survive, CrossAndMutate(), population=100, brood=100, takes_turns=True)
STEADY_NSGA2 = Method(survive, CrossAndMutate(twins=False), population=100, brood=1)
