"""A genetic algorithm after the one that scored SpamAssassin 2.5 and 2.6, with its settings."""

import numpy as np

from spamtune.model.evidence import Floats, Ints
from spamtune.optimise.evolution.search import Method, Search
from spamtune.optimise.evolution.variation import chosen_places
from spamtune.optimise.problem import Problem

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


def survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    """The children always take the places of the worst."""
    is_older = np.arange(len(objectives)) >= len(objectives) - size
    return np.lexsort((objectives[:, 0], is_older))[:size], objectives[:, 0]


def vary(mothers: Floats, fathers: Floats, search: Search, rng: np.random.Generator) -> Floats:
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


SAGA = Method(survive, vary, population=50, brood=20)
