"""Replay history: fit on the mail up to some moment, then meet the mail that came next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from spamtune.config import Config
from spamtune.model import SiteRules
from spamtune.scoring.bayes import after_learning
from spamtune.scoring.matrix import HitMatrix, Ints, Mask
from spamtune.scoring.metrics import time_blocks
from spamtune.tune.parameters import DEFAULTS, Parameters
from spamtune.tune.unseen import Safeguard


@dataclass(frozen=True, eq=False)
class Task:
    """One score set to tune."""

    site: SiteRules
    matrix: HitMatrix
    config: Config
    lessons: Mask  # the messages that Bayes would be taught
    safeguards: Sequence[Safeguard] = ()
    parameters: Parameters = DEFAULTS


@dataclass(frozen=True, eq=False)
class Round:
    task: Task
    is_earlier: Mask
    later_rows: Ints  # none in the last round, which trains on everything

    @cached_property
    def train_rows(self) -> Ints:
        return sample(np.flatnonzero(self.is_earlier), self.task.parameters)

    @cached_property
    def train(self) -> HitMatrix:
        return self._as_then(self.train_rows, self.task.lessons)

    @cached_property
    def later(self) -> HitMatrix:
        return self._as_then(self.later_rows, self.task.lessons)

    @property
    def later_untaught(self) -> HitMatrix:
        lessons = self.task.lessons
        return self._as_then(self.later_rows, lessons & False) if lessons.any() else self.later

    def teaching(self, learned: Mask) -> Self:
        """The same round, with a Bayes that learns only these of the training messages."""
        lessons = np.zeros(len(self.task.matrix), dtype=bool)
        lessons[self.train_rows] = learned
        return replace(self, task=replace(self.task, lessons=lessons & self.task.lessons))

    def _as_then(self, rows: Ints, lessons: Mask) -> HitMatrix:
        """With the hits of a Bayes that knows the earlier mail, but no near-duplicate."""
        matrix, rules = self.task.matrix, self.task.site.stock_rules
        groups = matrix.duplicates if self.is_earlier[rows].any() else None
        return after_learning(
            matrix, rules, lessons, among=self.is_earlier, groups=groups, rows=rows
        )


def rounds(task: Task) -> list[Round]:
    cuts = task.parameters.cuts
    blocks = time_blocks(task.matrix, cuts)
    return [
        Round(task, blocks < block, np.flatnonzero(blocks == block))
        for block in range(1, len(cuts) + 2)
    ]


def sample(rows: Ints, parameters: Parameters) -> Ints:
    if len(rows) <= parameters.most_fitted:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, parameters.most_fitted, replace=False))
