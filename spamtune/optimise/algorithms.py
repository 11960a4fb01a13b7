"""The optimisers of the papers, by name. `auto` and `satrain` need more than a Problem."""

from functools import partial

import numpy as np

from spamtune.model.evidence import Floats
from spamtune.optimise import convex, perceptron, svm
from spamtune.optimise.evolution.grindstone import GRINDSTONE
from spamtune.optimise.evolution.loop import evolve
from spamtune.optimise.evolution.nsga2 import NSGA2, STEADY_NSGA2
from spamtune.optimise.evolution.saga import SAGA, points_astray
from spamtune.optimise.evolution.search import Method, Search
from spamtune.optimise.evolution.smsemoa import SMS_EMOA
from spamtune.optimise.evolution.spea2 import SPEA2
from spamtune.optimise.problem import Optimiser, Problem


def _error_front(
    method: Method, problem: Problem, *, evaluations: int, rng: np.random.Generator
) -> Floats:
    """Minimise false positives and false negatives together."""
    search = Search(problem.errors, problem.lower, problem.upper, problem.starts)
    return evolve(search, method, evaluations=evaluations, rng=rng).front()


def _grindstone(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    """Maximise the total cost ratio: the number of spams over the cost."""
    search = Search(
        lambda candidates: problem.cost(candidates)[:, None],
        problem.lower,
        problem.upper,
        problem.starts,
    )
    return evolve(search, GRINDSTONE, evaluations=evaluations, rng=rng).front()


def _saga(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    starts = problem.starts if len(problem.starts) else problem.stock[None]
    search = Search(partial(points_astray, problem), problem.lower, problem.upper, starts)
    return evolve(search, SAGA, evaluations=evaluations, rng=rng).front()


ALGORITHMS: dict[str, Optimiser] = {
    "nsga2": partial(_error_front, NSGA2),
    "spea2": partial(_error_front, SPEA2),
    "ssnsga2": partial(_error_front, STEADY_NSGA2),
    "smsemoa": partial(_error_front, SMS_EMOA),
    "grindstone": _grindstone,
    "saga": _saga,
    "perceptron": perceptron.perceptron,
    "logistic": convex.logistic,
    "svm": svm.svm,
}
# What each is given in its paper or its own program.
EVALUATIONS = {
    **dict.fromkeys(("nsga2", "spea2", "ssnsga2", "smsemoa"), 25_000),
    "grindstone": 19_000,
    "saga": 120_000,
    "perceptron": perceptron.EPOCHS,
    "logistic": 1,
    "svm": svm.ITERATIONS,
}
NAMES = ("auto", *ALGORITHMS, "satrain")
