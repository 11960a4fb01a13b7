"""What an optimiser is given, and what comes back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spamtune.model import SCORE_DECIMALS, GeneratedRule
from spamtune.scoring.matrix import Floats

# --- What every optimiser is given.

_THOUSANDTHS = 10**SCORE_DECIMALS
_Singles = NDArray[np.float32]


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
        """False positives and false negatives of each candidate, as candidates x 2.

        The scores count as they would be written, to three decimals. In thousandths they are
        whole numbers, which single precision adds exactly and at twice the speed.
        """
        hits, needed, weights = self._in_thousandths
        scores = np.rint(candidates * _THOUSANDTHS).T.astype(np.float32, order="C")
        flagged = (hits @ scores >= needed).astype(np.float32)
        errors: Floats = (weights @ flagged).T.astype(np.float64)
        errors[:, 1] = np.maximum(self._all_spam - errors[:, 1], 0)
        return errors

    def cost(self, candidates: Floats) -> Floats:
        """Each candidate's errors, in missed spams."""
        lost, missed = self.errors(candidates).T
        cost: Floats = self.ham_cost * lost + missed
        return cost

    def clip(self, candidates: Floats) -> Floats:
        return np.clip(candidates, self.lower, self.upper)

    @cached_property
    def _all_spam(self) -> float:
        return float(self.spam.sum())

    @cached_property
    def _in_thousandths(self) -> tuple[csr_array, _Singles, _Singles]:
        needed = np.ceil((self.threshold - self.offsets) * _THOUSANDTHS - 0.5)
        weights = np.array([self.ham, self.spam], dtype=np.float32)
        return self.hits.astype(np.float32), needed.astype(np.float32)[:, None], weights


class Optimiser(Protocol):
    def __call__(self, problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
        """Return candidates x names, all within the problem's bounds."""


# --- The result of a search: candidates that trade lost good mail against missed spam.

_AIM = 0.5  # of `max_fp_rate`: aimed at the limit itself, half of all picks would break it


@dataclass(frozen=True, eq=False)
class Front:
    rules: tuple[str, ...]
    generated: tuple[GeneratedRule, ...]
    scores: Floats  # candidates x (rules, then generated)
    losses: Floats  # candidates x 2: what is charged at `ham_cost`, and what is charged at 1
    lost_share: Floats  # the share of good mail that each candidate is expected to lose
    excess_risk: Floats  # how far each goes past what is safe for unseen mail; 0 if it does not

    def pick(self, ham_cost: float, max_fp_rate: float | None = None) -> Floats:
        """The cheapest safe candidate within `max_fp_rate`, or the nearest to being within it."""
        costs = self.losses @ np.array([ham_cost, 1])
        limit = 1.0 if max_fp_rate is None else max_fp_rate * _AIM
        excess = np.maximum(self.lost_share - limit, 0)
        chosen: Floats = self.scores[np.lexsort((costs, excess, self.excess_risk))[0]]
        return chosen
