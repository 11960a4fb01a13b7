"""Two linear classifiers whose weights are scores."""

import math

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array, diags_array, hstack

from spamtune.optimise.problem import Problem
from spamtune.scoring.matrix import Floats, Ints

# --- A perceptron after the one that scored SpamAssassin 3.0, with its settings.
# One logistic unit learns by stochastic gradient descent on the squared error. Its weights become
# scores at the scale that turns its bias into the threshold.

EPOCHS = 15
_LEARNING_RATE = 2.0
_HAM_COPIES_FOR_EACH_HIT = 2  # good mail that hits many rules is the easiest to lose
_SMALLEST_BIAS = 0.01  # a bias of zero has no scores


def perceptron(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    """An evaluation is an epoch, and more than EPOCHS are never used."""
    start = problem.starts[0] if len(problem.starts) else rng.uniform(-0.5, 0.5, len(problem.names))
    unit = _Unit(problem, start)
    lessons = _lessons(problem)
    for _ in range(min(evaluations, EPOCHS)):
        unit.learn(rng.permutation(lessons).tolist())
    return problem.clip(np.array([unit.weights]) / unit.scale)


def _lessons(problem: Problem) -> Ints:
    """An epoch's examples: twice the row, plus one for spam."""
    ham = problem.ham * (1 + _HAM_COPIES_FOR_EACH_HIT * np.diff(problem.hits.indptr))
    copies = np.ceil(np.column_stack([ham, problem.spam])).astype(np.int64).ravel()
    return np.arange(len(copies)).repeat(copies)


class _Unit:
    """Each step depends on the last and touches a few weights, so plain lists beat arrays."""

    def __init__(self, problem: Problem, start: Floats) -> None:
        hits = problem.hits
        entries = list(zip(hits.indices.tolist(), hits.data.tolist(), strict=True))
        self.rows = [entries[a:b] for a, b in zip(hits.indptr, hits.indptr[1:], strict=False)]
        self.shortfalls: list[float] = (problem.threshold - problem.offsets).tolist()
        self.bounds = list(zip(problem.lower.tolist(), problem.upper.tolist(), strict=True))
        self.threshold = problem.threshold
        self.weights: list[float] = problem.clip(start).tolist()
        self.scale = 1.0  # weight for each point: the bias is -scale * threshold

    def learn(self, lessons: list[int]) -> None:
        weights, scale = self.weights, self.scale
        for lesson in lessons:
            row = self.rows[lesson >> 1]
            total = -scale * self.shortfalls[lesson >> 1]
            for column, count in row:
                total += weights[column] * count
            output = (1 + math.tanh(total / 2)) / 2
            error = (lesson & 1) - output
            step = _LEARNING_RATE * error * output * (1 - output) / (len(row) + 1)
            scale = max(scale - step / self.threshold, _SMALLEST_BIAS)
            for column, count in row:
                weight = weights[column] + step * count
                low, high = self.bounds[column]
                if weight < low * scale:
                    weight = low * scale
                elif weight > high * scale:
                    weight = high * scale
                weights[column] = weight
        self.scale = scale


# --- A soft-margin linear support vector machine whose weights are scores within bounds.
# The machine's output is `scale * (total - threshold)`, so its weights are `scale * scores` and the
# bounds on the scores make a cone. The dual problem is then the usual one with the weights
# projected on to that cone.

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
