"""The optimisers of the papers, by name."""

from functools import partial

import numpy as np

from spamtune.model.evidence import Floats
from spamtune.optimise.evolution.loop import evolve
from spamtune.optimise.evolution.nsga2 import NSGA2, STEADY_NSGA2
from spamtune.optimise.evolution.search import Method, Search
from spamtune.optimise.problem import Optimiser, Problem


def _error_front(
    method: Method, problem: Problem, *, evaluations: int, rng: np.random.Generator
) -> Floats:
    """Minimise false positives and false negatives together."""
    search = Search(problem.errors, problem.lower, problem.upper, problem.starts)
    return evolve(search, method, evaluations=evaluations, rng=rng).front()


ALGORITHMS: dict[str, Optimiser] = {
    "nsga2": partial(_error_front, NSGA2),
    "ssnsga2": partial(_error_front, STEADY_NSGA2),
}
