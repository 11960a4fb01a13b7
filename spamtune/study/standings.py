"""Add up a contender's results over the splits of each run, and then over the runs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import moocore
import numpy as np

from spamtune.model.evidence import Floats, HitMatrix, Ints, Mask
from spamtune.model.outcome import Errors
from spamtune.study.result import Result
from spamtune.study.schemes import Split
from spamtune.verdict.metrics import Measures, Weights, measures, total_cost_ratio

# The ham costs at which a front is carried over to held-out mail.
_TRADE_OFFS = np.geomspace(1 / 1024, 1024, 81)


@dataclass(frozen=True)
class Run:
    measures: Measures  # with `hypervolume` and `seconds`
    front: Floats  # points x (false positives, false negatives) on the judged mail
    judged: Ints
    wrong: Ints


@dataclass(frozen=True)
class Standing:
    """One contender under one scheme."""

    name: str
    runs: Sequence[Run]
    is_spam: Mask
    ham_cost: float

    def values(self, measure: str) -> Floats:
        """NaN for a run in which the measure would divide by zero."""
        return np.array([run.measures[measure] for run in self.runs], dtype=float)

    def mean(self, measure: str) -> float:
        return float(self.values(measure).mean())

    def deviation(self, measure: str) -> float:
        return float(self.values(measure).std(ddof=1)) if len(self.runs) > 1 else np.nan

    def total_cost_ratio(self, ham_cost: float) -> float | None:
        """Of the mean errors, since a run without errors has no ratio to average."""
        counts = (self.values(field.name).sum() for field in fields(Errors))
        return total_cost_ratio(Errors(*map(int, counts)), ham_cost)

    @property
    def has_fronts(self) -> bool:
        return any(len(run.front) > 1 for run in self.runs)

    @property
    def share_judged(self) -> Floats:
        """For each message, the share of the runs that judged it."""
        return self._share([run.judged for run in self.runs])

    @property
    def share_wrong(self) -> Floats:
        return self._share([run.wrong for run in self.runs])

    @property
    def message_costs(self) -> Floats:
        return self.share_wrong * np.where(self.is_spam, 1, self.ham_cost)

    def _share(self, rows: list[Ints]) -> Floats:
        return np.bincount(np.concatenate(rows), minlength=len(self.is_spam)) / len(self.runs)


def combine(
    splits: Sequence[Split], results: Sequence[Result], matrix: HitMatrix, weights: Weights
) -> Run:
    judged = np.concatenate([split.test for split in splits])
    margins = np.concatenate([result.margins for result in results])
    is_spam = matrix.is_spam[judged]
    points = _held_out_points(results) if splits[0].is_held_out else results[0].test_errors
    front = moocore.filter_dominated(points)
    rates = front / np.maximum([(~is_spam).sum(), is_spam.sum()], 1)
    found = {
        **measures(is_spam, margins, weights),
        "hypervolume": float(moocore.hypervolume(rates, ref=[1, 1])),
        "seconds": sum(result.seconds for result in results),
    }
    return Run(found, front[front[:, 0].argsort()], judged, judged[(margins >= 0) != is_spam])


def _held_out_points(results: Sequence[Result]) -> Floats:
    """At each trade-off, the test errors of the candidates that did best in training."""
    points = np.zeros((len(_TRADE_OFFS), 2))
    for result in results:
        lost, missed = result.training_errors.T
        points += result.test_errors[(_TRADE_OFFS[:, None] * lost + missed).argmin(axis=1)]
    return points
