"""A comparison's results, added up and tested for chance."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import combinations
from typing import Any

import moocore
import numpy as np
from scipy.stats import mannwhitneyu

from spamtune.model import Errors
from spamtune.output import spreadsheet_cell
from spamtune.scoring.matrix import Floats, HitMatrix, Ints, Mask
from spamtune.scoring.metrics import (
    TCR_HAM_COSTS,
    Measures,
    Weights,
    by_mailbox,
    by_week,
    measures,
    total_cost_ratio,
)
from spamtune.study.plan import Performance, Split

# --- Add up a contender's results over the splits of each run, and then over the runs.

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
    splits: Sequence[Split], results: Sequence[Performance], matrix: HitMatrix, weights: Weights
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


def _held_out_points(results: Sequence[Performance]) -> Floats:
    """At each trade-off, the test errors of the candidates that did best in training."""
    points = np.zeros((len(_TRADE_OFFS), 2))
    for result in results:
        lost, missed = result.training_errors.T
        points += result.test_errors[(_TRADE_OFFS[:, None] * lost + missed).argmin(axis=1)]
    return points


# --- A contender's errors in each mailbox or week, as means over its runs.


def error_rates(standing: Standing, parts: Mapping[str, Ints]) -> dict[str, Measures]:
    """The parts in which any mail was judged."""
    judged, wrong = standing.share_judged, standing.share_wrong
    rates: dict[str, Measures] = {}
    for name, rows in parts.items():
        classes = {"ham": rows[~standing.is_spam[rows]], "spam": rows[standing.is_spam[rows]]}
        for label, own in classes.items() if judged[rows].any() else ():
            count = float(judged[own].sum())
            rate = float(wrong[own].sum()) / count if count else None
            rates.setdefault(name, {}).update({label: count, f"{label}_error": rate})
    return rates


# --- Whether two contenders differ by more than the luck of the mail, or of the seeds.

_SHUFFLES = 20_000
_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Difference:
    """The p-values are two-sided, with Holm's correction for all the pairs of the scheme."""

    first: str
    second: str
    cost_difference: float  # the first's mean less the second's
    cost_p: float
    hypervolume_difference: float
    hypervolume_p: float | None  # None unless both were run more than once


def differences(standings: Sequence[Standing], duplicates: Ints) -> list[Difference]:
    pairs = list(combinations(standings, 2))
    costs = np.array([np.bincount(duplicates, s.message_costs) for s in standings], dtype=float).T
    return [
        Difference(
            first.name,
            second.name,
            first.mean("cost") - second.mean("cost"),
            float(cost_p),
            first.mean("hypervolume") - second.mean("hypervolume"),
            None if np.isnan(hypervolume_p) else float(hypervolume_p),
        )
        for (first, second), cost_p, hypervolume_p in zip(
            pairs,
            holm(paired_p_values(costs)),
            holm(np.array([_rank_p_value(*pair) for pair in pairs])),
            strict=True,
        )
    ]


def paired_p_values(costs: Floats) -> Floats:
    """A permutation test for each pair of columns, which swaps their costs row by row.

    A row is a group of near-duplicates, so that one campaign is one piece of evidence.
    """
    costs = costs[np.ptp(costs, axis=1) > 0]
    first, second = np.triu_indices(costs.shape[1], 1)
    observed = np.abs(costs.sum(axis=0)[first] - costs.sum(axis=0)[second])
    rng = np.random.default_rng(0)
    as_large = np.ones(len(first))
    step = max(_CELLS_AT_ONCE // max(len(costs), 1), 1)
    for done in range(0, _SHUFFLES, step):
        signs = rng.integers(2, size=(min(step, _SHUFFLES - done), len(costs)), dtype=np.int8)
        sums = (2.0 * signs - 1) @ costs
        as_large += (np.abs(sums[:, first] - sums[:, second]) >= observed - 1e-6).sum(axis=0)
    return as_large / (_SHUFFLES + 1)


def _rank_p_value(first: Standing, second: Standing) -> float:
    if min(len(first.runs), len(second.runs)) < 2:
        return np.nan
    return float(mannwhitneyu(first.values("hypervolume"), second.values("hypervolume")).pvalue)


def holm(p_values: Floats) -> Floats:
    """Correct for making all of the tests. NaN is a test that was not made."""
    order = p_values.argsort()
    untried = np.count_nonzero(~np.isnan(p_values)) - np.arange(len(order))
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * untried)
    return np.minimum(corrected, 1)


# --- A finished comparison as plain tables, which the terminal, CSV and JSON all show.

Row = dict[str, Any]
Tables = dict[str, list[Row]]

_WITH_DEVIATIONS = ("cost", "ham_error", "spam_error", "hypervolume")


def tabulate(schemes: Mapping[str, Sequence[Standing]], matrix: HitMatrix) -> Tables:
    tables: Tables = {
        name: [] for name in ("summary", "runs", "tests", "fronts", "mailboxes", "weeks")
    }
    parts = {("mailboxes", "mailbox"): by_mailbox(matrix), ("weeks", "week"): by_week(matrix)}
    for scheme, standings in schemes.items():
        tests = differences(standings, matrix.duplicates)
        tables["tests"] += [{"scheme": scheme, **asdict(test)} for test in tests]
        for standing in standings:
            whose = {"scheme": scheme, "name": standing.name}
            tables["summary"].append(whose | _summary(standing))
            for number, run in enumerate(standing.runs, 1):
                tables["runs"].append({**whose, "run": number, **run.measures})
                tables["fronts"] += [
                    {**whose, "run": number, "false_positives": lost, "false_negatives": missed}
                    for lost, missed in run.front.astype(int).tolist()
                ]
            for (table, heading), rows in parts.items():
                rates = error_rates(standing, rows)
                tables[table] += [{**whose, heading: part, **rates[part]} for part in rates]
    return tables


def _summary(standing: Standing) -> Row:
    figures = {measure: standing.mean(measure) for measure in standing.runs[0].measures}
    figures |= {f"{measure}_deviation": standing.deviation(measure) for measure in _WITH_DEVIATIONS}
    return {
        "runs": len(standing.runs),
        **{measure: None if math.isnan(value) else value for measure, value in figures.items()},
        **{f"tcr_{cost}": standing.total_cost_ratio(cost) for cost in TCR_HAM_COSTS},
    }


def as_csv(rows: Sequence[Row]) -> bytes:
    """With a byte-order mark, without which Excel misreads UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(spreadsheet_cell, row.values()) for row in rows)
    return text.getvalue().encode("utf-8-sig")
