"""What every optimiser is given."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from spamtune.model.evidence import Floats


@dataclass(frozen=True, eq=False)
class Problem:
    """Scores to find for `names`. A row stands for all the messages with the same hits."""

    names: tuple[str, ...]
    hits: csr_array  # rows x names
    offsets: Floats  # each row's points from the rules that stay fixed
    ham: Floats  # how many messages of the class each row stands for
    spam: Floats
    lower: Floats
    upper: Floats
    stock: Floats
    threshold: float
    ham_cost: float
    starts: Floats  # candidates x names to start from; none means a random start

    def errors(self, candidates: Floats) -> Floats:
        """False positives and false negatives of each candidate, as candidates x 2."""
        flagged = self.hits @ candidates.T >= (self.threshold - self.offsets)[:, None]
        return np.column_stack([self.ham @ flagged, self.spam @ ~flagged])


class Optimiser(Protocol):
    def __call__(self, problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
        """Return candidates x names, all within the problem's bounds."""
