"""The papers' evolutionary algorithms, and every optimiser by name."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import moocore
import numpy as np
from scipy.spatial.distance import cdist

from spamtune.optimise import convex, deap_search, linear
from spamtune.optimise.evolution import CrossAndMutate, Method, Search, chosen_places, evolve
from spamtune.optimise.problem import Optimiser, Problem
from spamtune.scoring.matrix import Floats, Ints

# --- NSGA-II (Deb et al. 2002) and its steady-state form (Nebro and Durillo 2009).


def nsga2_survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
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


NSGA2 = Method(nsga2_survive, CrossAndMutate(), population=100, brood=100, takes_turns=True)
STEADY_NSGA2 = Method(nsga2_survive, CrossAndMutate(twins=False), population=100, brood=1)


# --- SPEA2 (Zitzler, Laumanns and Thiele 2002). The living candidates are its archive.


def spea2_survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    """The non-dominated, thinned out or topped up with the fittest of the rest."""
    squares = cdist(objectives, objectives, "sqeuclidean")
    neighbour = min(math.isqrt(len(squares)), len(squares) - 1)  # the nearest is the point itself
    density = 1 / (2 + np.sqrt(np.partition(squares, neighbour)[:, neighbour]))
    fitness = _raw_fitness(objectives) + density
    best = np.flatnonzero(fitness < 1)
    if len(best) <= size:
        return fitness.argsort(kind="stable")[:size], fitness
    return best[_truncate(squares[best][:, best], size)], fitness


def _raw_fitness(objectives: Floats) -> Floats:
    """For each point, the strengths of the points that dominate it."""
    no_worse = np.ones((len(objectives), len(objectives)), dtype=bool)
    for column in np.ascontiguousarray(objectives.T):
        no_worse &= column[:, None] <= column
    dominates = (no_worse > no_worse.T).astype(np.float32)
    raw: Floats = (dominates.sum(axis=1) @ dominates).astype(np.float64)
    return raw


def _truncate(distances: Floats, size: int) -> Ints:
    """Drop the point nearest to another until `size` are left.

    Error counts tie often. Repeated points always go first, the most repeated before the others,
    so they are dropped in one step.
    """
    same = distances == 0
    repeats = np.tril(same, -1).sum(axis=1)
    distinct = np.flatnonzero(repeats == 0)
    if len(distinct) > size:
        return distinct[_thin_out(distances[distinct][:, distinct], size)]
    nearest = np.where(same, np.inf, distances).min(axis=1)
    return np.lexsort((-nearest, repeats))[:size]


def _thin_out(distances: Floats, size: int) -> Ints:
    np.fill_diagonal(distances, np.inf)
    nearest = distances.min(axis=1)
    for _ in range(len(distances) - size):
        (closest,) = (nearest == nearest.min()).nonzero()
        # Ties go to the second nearest neighbour, and so on.
        _, dropped = min(zip(np.sort(distances[closest]).tolist(), closest, strict=True))
        (bereft,) = (distances[dropped] == nearest).nonzero()
        distances[dropped] = distances[:, dropped] = nearest[dropped] = np.inf
        nearest[bereft] = distances[bereft].min(axis=1)
    return np.flatnonzero(nearest < np.inf)


SPEA2 = Method(spea2_survive, CrossAndMutate(), population=100, brood=100)


# --- SMS-EMOA (Beume, Naujoks and Emmerich 2007), for two objectives.


def smsemoa_survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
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


SMS_EMOA = Method(
    smsemoa_survive, CrossAndMutate(twins=False), population=100, brood=1, tournament=1
)


# --- Grindstone4SPAM's single-objective algorithm, as Yevseyeva et al. describe it (section 2.2).

_STEP = 0.5
_MOST_STEPS = 10
# Mutate either parent or average them; and, half as often, their least, their most or a copy.
_ODDS = np.array([2, 2, 2, 1, 1, 1, 1]) / 10


def grindstone_survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    return objectives[:, 0].argsort(kind="stable")[:size], objectives[:, 0]


def grindstone_spread(
    mothers: Floats, _: Floats, search: Search, rng: np.random.Generator
) -> Floats:
    return _altered(mothers, search, rng)


def grindstone_vary(
    mothers: Floats, fathers: Floats, search: Search, rng: np.random.Generator
) -> Floats:
    operators: tuple[Callable[[Floats, Floats], Floats], ...] = (
        lambda mother, _: _altered(mother, search, rng),
        lambda _, father: _altered(father, search, rng),
        lambda mother, father: (mother + father) / 2,
        np.minimum,
        np.maximum,
        lambda mother, _: mother,
        lambda _, father: father,
    )
    children = np.empty_like(mothers)
    ends = rng.multinomial(len(children), _ODDS).cumsum()
    for operator, start, end in zip(operators, [0, *ends], ends, strict=False):
        children[start:end] = operator(mothers[start:end], fathers[start:end])
    return children


def _altered(parents: Floats, search: Search, rng: np.random.Generator) -> Floats:
    """Move between one and all of each parent's genes by up to five points, in half points."""
    # An evenly random chance for each parent makes every number of genes equally likely.
    chosen = rng.random((len(parents), 1)) >= rng.random(parents.shape, dtype=np.float32)
    chosen[np.arange(len(parents)), rng.integers(parents.shape[1], size=len(parents))] = True
    steps = rng.integers(-_MOST_STEPS, _MOST_STEPS, parents.shape, np.int16, endpoint=True)
    return search.clip(parents + _STEP * (steps * chosen))


GRINDSTONE = Method(
    grindstone_survive,
    grindstone_vary,
    population=10,
    brood=190,
    tournament=1,
    founders=200,
    spread=grindstone_spread,
)


# --- A genetic algorithm after the one that scored SpamAssassin 2.5 and 2.6, with its settings.

_CROSSOVER_PROBABILITY = 0.65
_MUTATION_RATE = 0.01
_MUTATION_NOISE = 0.5
_PULL_TO_THE_MEAN = 0.25


def points_astray(problem: Problem, candidates: Floats) -> Floats:
    """How far the misjudged messages are from the threshold, with a bias against false positives.

    The bias is `ham_cost` as if both classes were the same size.
    """
    margins = problem.hits @ candidates.T + (problem.offsets - problem.threshold)[:, None]
    bias = problem.ham_cost * problem.spam.sum() / max(problem.ham.sum(), 1)
    over = np.maximum(margins, 0)
    astray: Floats = bias * problem.ham @ over + problem.spam @ (over - margins)
    return astray[:, None]


def saga_survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    """The children always take the places of the worst."""
    is_older = np.arange(len(objectives)) >= len(objectives) - size
    return np.lexsort((objectives[:, 0], is_older))[:size], objectives[:, 0]


def saga_vary(mothers: Floats, fathers: Floats, search: Search, rng: np.random.Generator) -> Floats:
    """Two-point crossover, or else a pull towards the parents' mean with Gaussian noise."""
    count, genes = mothers.shape
    crossed = rng.random((count, 1)) < _CROSSOVER_PROBABILITY
    first, second = rng.integers(genes + 1, size=(2, count, 1)) * crossed
    between = (np.arange(genes) < first) != (np.arange(genes) < second)
    children = np.where(between, fathers, mothers)
    mutants = np.flatnonzero(~crossed)
    places = chosen_places(len(mutants) * genes, max(_MUTATION_RATE, 1 / genes), rng)
    rows, columns = mutants[places // genes], places % genes
    pull = _PULL_TO_THE_MEAN * (mothers[:, columns].sum(axis=0) / count - children[rows, columns])
    children[rows, columns] += rng.normal(pull, _MUTATION_NOISE)
    return search.clip(children)


SAGA = Method(saga_survive, saga_vary, population=50, brood=20)


# --- The optimisers of the papers, by name. `auto` and `satrain` need more than a Problem.


def _both_errors(problem: Problem) -> Search:
    """Minimise false positives and false negatives together."""
    return Search(problem.errors, problem.lower, problem.upper, problem.starts)


def _cost(problem: Problem) -> Search:
    """Maximise the total cost ratio: the number of spams over the cost."""
    return replace(_both_errors(problem), objective=lambda scores: problem.cost(scores)[:, None])


def _error_front(
    method: Method, problem: Problem, *, evaluations: int, rng: np.random.Generator
) -> Floats:
    return evolve(_both_errors(problem), method, evaluations=evaluations, rng=rng).front()


def _grindstone(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    return evolve(_cost(problem), GRINDSTONE, evaluations=evaluations, rng=rng).front()


def _nsga3(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    return deap_search.nsga3(_both_errors(problem), evaluations=evaluations, rng=rng)


def _cmaes(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    search = _cost(problem)
    return deap_search.cmaes(search, evaluations=evaluations, rng=rng, population=200)[None]


def _saga(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    starts = problem.starts if len(problem.starts) else problem.stock[None]
    search = Search(partial(points_astray, problem), problem.lower, problem.upper, starts)
    return evolve(search, SAGA, evaluations=evaluations, rng=rng).front()


ALGORITHMS: dict[str, Optimiser] = {
    "nsga2": partial(_error_front, NSGA2),
    "spea2": partial(_error_front, SPEA2),
    "ssnsga2": partial(_error_front, STEADY_NSGA2),
    "smsemoa": partial(_error_front, SMS_EMOA),
    "nsga3": _nsga3,
    "cmaes": _cmaes,
    "grindstone": _grindstone,
    "saga": _saga,
    "perceptron": linear.perceptron,
    "logistic": convex.logistic,
    "svm": linear.svm,
}
# What each is given in its paper or its own program; deap's two get the same as NSGA-II.
EVALUATIONS = {
    **dict.fromkeys(("nsga2", "spea2", "ssnsga2", "smsemoa", "nsga3", "cmaes"), 25_000),
    "grindstone": 19_000,
    "saga": 120_000,
    "perceptron": linear.EPOCHS,
    "logistic": 1,
    "svm": linear.ITERATIONS,
}
NAMES = ("auto", *ALGORITHMS, "satrain")
