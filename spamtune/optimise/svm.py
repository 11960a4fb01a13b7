"""A soft-margin linear support vector machine whose weights are scores within bounds.

The machine's output is `scale * (total - threshold)`, so its weights are `scale * scores` and
the bounds on the scores make a cone. The dual problem is then the usual one with the weights
projected on to that cone.
"""

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array, diags_array, hstack

from spamtune.model.evidence import Floats
from spamtune.optimise.problem import Problem

ITERATIONS = 1000
_C = 1.0  # WEKA's default, which Seewald used
_SMALLEST_SCALE = 1e-9
_MOST_NEWTON_STEPS = 50


def svm(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    """An error on good mail weighs `ham_cost` times as much. Nothing is left to chance."""
    ham, spam = np.flatnonzero(problem.ham), np.flatnonzero(problem.spam)
    features = hstack([problem.hits, csr_array((problem.offsets - problem.threshold)[:, None])])
    sides = np.concatenate([-np.ones(len(ham)), np.ones(len(spam))])
    examples = csr_array(features)[np.concatenate([ham, spam])]
    caps = _C * np.concatenate([problem.ham_cost * problem.ham[ham], problem.spam[spam]])
    # Examples of equal length make the dual much better conditioned.
    lengths = np.sqrt(examples.multiply(examples).sum(axis=1)).clip(min=1)
    examples = csr_array(diags_array(sides / lengths) @ examples)
    transposed = csr_array(examples.T)

    def dual(multipliers: Floats) -> tuple[float, Floats]:
        pull = transposed @ multipliers
        weights = _project(pull, problem.lower, problem.upper)
        value = weights @ (pull - weights / 2) - multipliers @ (1 / lengths)
        return value, examples @ weights - 1 / lengths

    result = minimize(
        dual,
        np.zeros(len(caps)),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(0, caps * lengths),
        options={"maxfun": evaluations, "ftol": 1e-8},
    )
    weights = _project(transposed @ result.x, problem.lower, problem.upper)
    return problem.clip(weights[None, :-1] / weights[-1])


def _project(point: Floats, lower: Floats, upper: Floats) -> Floats:
    """The nearest (weights, scale) with `lower * scale <= weights <= upper * scale`."""
    weights, wanted = point[:-1], point[-1]
    scale = max(wanted, _SMALLEST_SCALE)
    for _ in range(_MOST_NEWTON_STEPS):
        edges = lower * (weights < lower * scale) + upper * (weights > upper * scale)
        previous = scale
        scale = max((wanted + edges @ weights) / (1 + edges @ edges), _SMALLEST_SCALE)
        if scale == previous:
            break
    return np.append(np.clip(weights, lower * scale, upper * scale), scale)
