"""CMA-ES and NSGA-III, built on deap."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from deap import base, cma, tools
from threadpoolctl import threadpool_limits

from spamtune.optimise.evolution import CrossAndMutate, Method, Search, evolve
from spamtune.scoring.matrix import Floats, Ints

# --- deap draws from numpy's global generator, so one search at a time borrows it.

_GLOBAL_GENERATOR = threading.RLock()


@contextmanager
def _seeded(rng: np.random.Generator) -> Iterator[None]:
    with _GLOBAL_GENERATOR, threadpool_limits(1):  # more threads would round otherwise
        state = np.random.get_state()
        np.random.seed(rng.integers(2**32))
        try:
            yield
        finally:
            np.random.set_state(state)


# --- CMA-ES (Hansen and Ostermeier 2001), within bounds.

_WIDE_STEP = 0.3  # of each range: Hansen's advice when nothing is known
_NARROW_STEP = 0.02  # around a start that is already good
_CONVERGED = 1e-9
_WORST_CONDITION = 1e12


class _Sample(np.ndarray):
    fitness: float  # deap takes the highest for the best


def cmaes(
    search: Search,
    *,
    evaluations: int,
    rng: np.random.Generator,
    step: float | None = None,
    population: int | None = None,
) -> Floats:
    """The best candidate seen for a single objective; never worse than the best start.

    `step` is the first standard deviation, as a share of each gene's range. `population` is by
    default Hansen's 4 + 3 ln n. Each generation decomposes an n x n matrix, so with hundreds of
    genes a larger one is much quicker.
    """
    has_starts = search.starts is not None and len(search.starts) > 0
    starts = search.random(1, rng) if search.starts is None or not has_starts else search.starts
    starts = search.clip(starts)
    costs = search.objective(starts).ravel()
    best: Floats = starts[costs.argmin()]
    least = costs.min()
    free = search.lower < search.upper
    if not free.any():
        return best
    lower, width = search.lower[free], (search.upper - search.lower)[free]
    step = step or (_NARROW_STEP if has_starts else _WIDE_STEP)
    settings = {"lambda_": population} if population else {}
    with _seeded(rng):
        strategy = cma.Strategy((best[free] - lower) / width, step, **settings)
        for _ in range((evaluations - len(starts)) // strategy.lambda_):
            samples = strategy.generate(lambda point: point.view(_Sample))
            candidates = np.tile(best, (len(samples), 1))
            candidates[:, free] = lower + width * _reflected(np.array(samples))
            candidates = search.clip(candidates)  # against rounding
            costs = search.objective(candidates).ravel()
            if costs.min() < least:
                best, least = candidates[costs.argmin()], costs.min()
            for sample, cost in zip(samples, costs.tolist(), strict=True):
                sample.fitness = -cost
            strategy.update(samples)
            has_converged = strategy.sigma * strategy.diagD.max() < _CONVERGED
            if has_converged or not 0 < strategy.cond < _WORST_CONDITION:
                break
    return best


def _reflected(points: Floats) -> Floats:
    """Into the unit cube. Clipping would leave level ground outside it to get lost on."""
    return 1 - np.abs(points % 2 - 1)


# --- NSGA-III (Deb and Jain 2014): deap's selection in the loop that the other algorithms use.


class _Fitness(base.Fitness):  # type: ignore[misc]
    def __init__(self, objectives: list[float]) -> None:
        self.weights = (-1.0,) * len(objectives)
        super().__init__(objectives)


class Individual:
    """A row of objectives to minimise, as deap's selections take it."""

    def __init__(self, row: int, objectives: list[float]) -> None:
        self.row, self.fitness = row, _Fitness(objectives)


def _nsga3_survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    """The best fronts, and of the last those that fill the emptiest reference directions."""
    living = [Individual(*each) for each in enumerate(objectives.tolist())]
    if len(living) > size:
        living = tools.selNSGA3(living, size, tools.uniform_reference_points(2, size - 1))
    return np.array([each.row for each in living]), np.zeros(len(objectives))


_NSGA3 = Method(
    _nsga3_survive,
    CrossAndMutate(crossover_probability=1, crossover_index=30),
    population=100,
    brood=100,
    tournament=1,
)


def nsga3(search: Search, *, evaluations: int, rng: np.random.Generator) -> Floats:
    """The front for two objectives."""
    with _seeded(rng):
        return evolve(search, _NSGA3, evaluations=evaluations, rng=rng).front()
