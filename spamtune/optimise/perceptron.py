"""A perceptron after the one that scored SpamAssassin 3.0, with its settings.

One logistic unit learns by stochastic gradient descent on the squared error. Its weights become
scores at the scale that turns its bias into the threshold.
"""

import math

import numpy as np

from spamtune.model.evidence import Floats, Ints
from spamtune.optimise.problem import Problem

EPOCHS = 15
_LEARNING_RATE = 2.0
_HAM_COPIES_FOR_EACH_HIT = 2  # good mail that hits many rules is the easiest to lose
_SMALLEST_SCALE = 0.01  # a bias of zero has no scores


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
            scale = max(scale - step / self.threshold, _SMALLEST_SCALE)
            for column, count in row:
                weight = weights[column] + step * count
                low, high = self.bounds[column]
                if weight < low * scale:
                    weight = low * scale
                elif weight > high * scale:
                    weight = high * scale
                weights[column] = weight
        self.scale = scale
