"""Replay history: fit on the mail up to some moment, then meet the mail that came next."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from spamtune.model import BAYES_BIT, RuleSet
from spamtune.scoring.bayes import after_learning, probabilities
from spamtune.scoring.matrix import HitMatrix, Ints, Mask
from spamtune.scoring.metrics import time_blocks
from spamtune.tune.labels import FIRST_CONTACT

CUTS = (0.4, 0.55, 0.7, 0.85)
MOST_FITTED = 60_000  # messages; a fit to more is made on a sample
_STRANGERS_SUSPECTED_IF_UNKNOWN = 0.05


@dataclass(frozen=True, eq=False)
class Round:
    matrix: HitMatrix
    stock_rules: RuleSet
    is_earlier: Mask
    later_rows: Ints  # none in the last round, which trains on everything
    fully_taught: "Round | None" = None  # what `teaching` made this one from

    @cached_property
    def train_rows(self) -> Ints:
        return sample(np.flatnonzero(self.is_earlier))

    @cached_property
    def train(self) -> HitMatrix:
        return self._as_then(self.train_rows)

    @cached_property
    def later(self) -> HitMatrix:
        return self._as_then(self.later_rows)

    @property
    def suspected_strangers(self) -> float:
        """The share of good mail that Bayes puts above one half if it has not met the sender."""
        matrix, counts = self.matrix, self.matrix.bayes_counts
        if not matrix.score_set & BAYES_BIT or not FIRST_CONTACT.shortfall(self.train):
            return 0.0
        if counts is None:
            return _STRANGERS_SUSPECTED_IF_UNKNOWN
        ham = self.train_rows[~matrix.is_spam[self.train_rows]]
        bayes = probabilities(
            counts, matrix.is_spam, self.is_earlier, groups=matrix.senders, rows=ham
        )
        return float(np.mean(bayes > 0.5))

    def teaching(self, learned: Mask) -> Self:
        """The same round, with a Bayes that learns only these of the training messages."""
        counts = self.matrix.bayes_counts
        assert counts is not None
        everywhere = np.zeros(len(self.matrix), dtype=bool)
        everywhere[self.train_rows] = learned
        matrix = replace(self.matrix, bayes_counts=replace(counts, learned=everywhere))
        return replace(self, matrix=matrix, fully_taught=self)

    def _as_then(self, rows: Ints) -> HitMatrix:
        """With the hits of a Bayes that knows the earlier mail, but no near-duplicate."""
        matrix, counts = self.matrix, self.matrix.bayes_counts
        lessons = counts.learned if counts else self.is_earlier
        groups = matrix.duplicates if self.is_earlier[rows].any() else None
        return after_learning(
            matrix, self.stock_rules, lessons, among=self.is_earlier, groups=groups, rows=rows
        )


def rounds(matrix: HitMatrix, stock_rules: RuleSet) -> list[Round]:
    blocks = time_blocks(matrix, CUTS)
    return [
        Round(matrix, stock_rules, blocks < block, np.flatnonzero(blocks == block))
        for block in range(1, len(CUTS) + 2)
    ]


def sample(rows: Ints) -> Ints:
    if len(rows) <= MOST_FITTED:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, MOST_FITTED, replace=False))
