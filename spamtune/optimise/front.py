"""The result of a search: candidates that trade lost good mail against missed spam."""

from dataclasses import dataclass

import numpy as np

from spamtune.model.evidence import Floats
from spamtune.model.tuning import GeneratedRule

_AIM = 0.5  # of `max_fp_rate`: aimed at the limit itself, half of all picks would break it


@dataclass(frozen=True, eq=False)
class Front:
    rules: tuple[str, ...]
    generated: tuple[GeneratedRule, ...]
    scores: Floats  # candidates x (rules, then generated)
    losses: Floats  # candidates x 2: what is charged at `ham_cost`, and what is charged at 1
    lost_share: Floats  # the share of good mail that each candidate is expected to lose

    def pick(self, ham_cost: float, max_fp_rate: float | None = None) -> Floats:
        """The cheapest candidate within `max_fp_rate`, or the nearest to being within it."""
        costs = self.losses @ np.array([ham_cost, 1])
        limit = 1.0 if max_fp_rate is None else max_fp_rate * _AIM
        excess = np.maximum(self.lost_share - limit, 0)
        chosen: Floats = self.scores[np.lexsort((costs, excess))[0]]
        return chosen
