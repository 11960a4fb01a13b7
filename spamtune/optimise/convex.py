"""A bounded logistic fit of scores, with L1 and L2 penalties."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array
from scipy.special import expit

from spamtune.optimise.problem import Problem
from spamtune.scoring.matrix import Floats

USUAL_THRESHOLD = 5.0  # at which one point is one unit of log-odds
_STIFFNESS = 30.0  # of the penalty that stands in for a limit
_ITERATIONS = 100
_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Prior:
    """What a fit believes before it sees mail."""

    centre: Floats
    l2: Floats  # a score's squared distance from the centre costs half of this
    l1: Floats | float = 0.0  # the cost of each point of a score; signed like the score
    limits: tuple[Floats, Floats] | None = None  # `weights @ scores <= most`, kept loosely


def slope(threshold: float) -> float:
    """Log-odds for each point, so that a site's choice of scale changes nothing."""
    return USUAL_THRESHOLD / max(threshold, 1.0)


def fit(problem: Problem, prior: Prior, start: Floats | None = None) -> Floats:
    """Minimise the logistic loss, with ham weighted by `problem.ham_cost`."""
    if not len(prior.centre):
        return prior.centre
    steepness = slope(problem.threshold)
    hits: csr_array = problem.hits * steepness
    transposed = hits.T
    offsets = (problem.offsets - problem.threshold) * steepness
    spam = problem.spam
    both = problem.ham * problem.ham_cost + spam
    l2, l1 = prior.l2 * steepness**2, prior.l1 * steepness
    weights, most = prior.limits or (np.zeros((0, len(l2))), np.zeros(0))
    # Common rules curve the loss far more than rare ones; scaling evens that out for L-BFGS.
    curvature = l2 + 0.02 * (transposed.power(2) @ both) ** 0.75
    unit = 1 / np.sqrt(curvature + 0.1 * _STIFFNESS * np.abs(weights).sum(axis=0) + 1e-6)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        scores = scaled * unit
        odds = hits @ scores + offsets
        distance = scores - prior.centre
        excess = np.maximum(weights @ scores - most, 0)
        value = both @ softplus(odds) - spam @ odds + (l1 * scores).sum()
        value += (l2 @ distance**2 + _STIFFNESS * excess @ excess) / 2
        gradient = transposed @ (both * expit(odds) - spam) + l1
        gradient += l2 * distance + _STIFFNESS * excess @ weights
        return value, gradient * unit

    first = np.clip(prior.centre if start is None else start, problem.lower, problem.upper)
    result = minimize(
        loss,
        first / unit,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(problem.lower / unit, problem.upper / unit),
        options={"maxiter": _ITERATIONS, "ftol": _TOLERANCE},
    )
    scores: Floats = np.clip(result.x * unit, problem.lower, problem.upper)
    return scores


def softplus(odds: Floats) -> Floats:
    """log(1 + exp(odds)): the loss of calling good mail spam with these log-odds."""
    loss: Floats = np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds)))
    return loss


def logistic(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    """The fit as an optimiser: one candidate, near the stock scores."""
    return fit(problem, Prior(problem.stock, np.ones(len(problem.stock))))[None]
