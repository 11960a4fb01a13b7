"""Measure errors honestly: the measures, their margins, and held-out splits."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import date, timedelta

import numpy as np

from spamtune.model import Errors, Guard
from spamtune.output import counted
from spamtune.scoring.matrix import Floats, HeldOut, HitMatrix, Ints, Mask

# --- The measures of Yevseyeva et al. (section 2.1) and Seewald (section 2).
# Rates are shares of one. A measure that would divide by zero is None.

TCR_HAM_COSTS = (1, 9, 999)
Measures = dict[str, float | None]

_DAY = 86_400
_FIRST_MONDAY = date(1970, 1, 5)
_LAST_TIME = (date.max - date(1970, 1, 1)).days * _DAY


@dataclass(frozen=True)
class Weights:
    """The choices that some measures leave to their user."""

    ham_cost: float
    beta: float = 1.0
    spam_to_ham: float | None = None  # by default, as in the mail itself


def count_errors(is_spam: Mask, flagged: Mask) -> Errors:
    spam = int(is_spam.sum())
    return Errors(
        ham=len(is_spam) - spam,
        spam=spam,
        false_positives=int((flagged & ~is_spam).sum()),
        false_negatives=int((is_spam & ~flagged).sum()),
    )


def ham_error(errors: Errors) -> float | None:
    """Also called FP% and, in the batting average, the strike rate."""
    return _share(errors.false_positives, errors.ham)


def spam_error(errors: Errors) -> float | None:
    """Also called FN%."""
    return _share(errors.false_negatives, errors.spam)


def error_rate(errors: Errors) -> float | None:
    return _share(errors.false_positives + errors.false_negatives, errors.ham + errors.spam)


def precision(errors: Errors) -> float | None:
    caught = errors.spam - errors.false_negatives
    return _share(caught, caught + errors.false_positives)


def recall(errors: Errors) -> float | None:
    """Also the batting average's hit rate."""
    return _share(errors.spam - errors.false_negatives, errors.spam)


def f_score(errors: Errors, beta: float) -> float | None:
    """Yevseyeva's equation 3 without its stray factor of 2, as her Table 5 has it."""
    caught = (1 + beta**2) * (errors.spam - errors.false_negatives)
    return _share(caught, caught + beta**2 * errors.false_negatives + errors.false_positives)


def total_cost_ratio(errors: Errors, ham_cost: float) -> float | None:
    """How many times cheaper the filter's errors are than having no filter."""
    return _share(errors.spam, errors.cost(ham_cost))


def cost_sensitive_error(
    ham_error: float, spam_error: float, *, ham_cost: float, spam_to_ham: float
) -> float:
    """Seewald's equation 10: the cost of the average message, at a given mix of mail."""
    return (ham_cost * ham_error + spam_to_ham * spam_error) / (1 + spam_to_ham)


def area_under_curve(is_spam: Mask, scores: Floats) -> float | None:
    """The chance that a spam scores higher than a good message, with ties as a half."""
    ham, spam = np.sort(scores[~is_spam]), scores[is_spam]
    wins = (ham.searchsorted(spam, "left").sum() + ham.searchsorted(spam, "right").sum()) / 2
    return _share(wins, len(ham) * len(spam))


def measures(is_spam: Mask, margins: Floats, weights: Weights) -> Measures:
    """Every measure. A message is flagged if its margin, score less threshold, is zero or more."""
    errors = count_errors(is_spam, margins >= 0)
    lost, missed = ham_error(errors), spam_error(errors)
    return {
        **asdict(errors),
        "cost": errors.cost(weights.ham_cost),
        "fp_percent": _share(100 * errors.false_positives, errors.ham),
        "fn_percent": _share(100 * errors.false_negatives, errors.spam),
        "ham_error": lost,
        "spam_error": missed,
        "error": error_rate(errors),
        "cost_sensitive_error": _at_the_mix(errors, weights),
        "precision": precision(errors),
        "recall": recall(errors),
        "f_score": f_score(errors, weights.beta),
        **{f"tcr_{cost}": total_cost_ratio(errors, cost) for cost in TCR_HAM_COSTS},
        "hit_rate": recall(errors),
        "strike_rate": lost,
        "auc": area_under_curve(is_spam, margins),
    }


def _at_the_mix(errors: Errors, weights: Weights) -> float | None:
    if weights.spam_to_ham is None:
        return _share(errors.cost(weights.ham_cost), errors.ham + errors.spam)
    lost, missed = ham_error(errors), spam_error(errors)
    if lost is None or missed is None:
        return None
    return cost_sensitive_error(
        lost, missed, ham_cost=weights.ham_cost, spam_to_ham=weights.spam_to_ham
    )


def by_mailbox(matrix: HitMatrix | HeldOut) -> dict[str, Ints]:
    """Each mailbox's rows."""
    return _rows_by(enumerate(matrix.mailboxes))


def by_week(matrix: HitMatrix | HeldOut) -> dict[str, Ints]:
    """Each week's rows, under the date of its Monday in UTC. Undated mail is left out."""
    dated = np.flatnonzero((matrix.received > 0) & (matrix.received < _LAST_TIME))
    weeks = ((matrix.received[dated] // _DAY - 4) // 7).tolist()
    mondays = {week: str(_FIRST_MONDAY + timedelta(weeks=week)) for week in set(weeks)}
    return _rows_by(zip(dated, map(mondays.__getitem__, weeks), strict=True))


def _rows_by(named_rows: Iterable[tuple[int, str]]) -> dict[str, Ints]:
    groups: dict[str, list[int]] = {}
    for row, name in named_rows:
        groups.setdefault(name, []).append(row)
    return {name: np.array(groups[name]) for name in sorted(groups)}


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


# --- How far a count or a gain on held-out mail can be trusted.

_Z_95 = 1.96
_DRAWS = 4000
_UNSEEN_LOSS = 0.25  # to each side: seeing no good message lost does not prove that none is


def interval(count: float, total: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share."""
    if not total:
        return 0.0, 1.0
    square = _Z_95**2
    middle = (count + square / 2) / (total + square)
    reach = _Z_95 * math.sqrt(count * (total - count) / total + square / 4) / (total + square)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)


def chance_of_gain(gains: Floats, groups: Ints, ham_cost: float) -> float:
    """How likely other mail from the same sources shows a gain too, by Bayesian bootstrap.

    `gains` is the cost saved on each message. A group of near-duplicates is one observation.
    """
    by_group = np.bincount(np.unique(groups, return_inverse=True)[1], gains).round(1)
    values, counts = np.unique(by_group[by_group != 0], return_counts=True)
    values = np.append(values, [ham_cost, -ham_cost])
    shapes = np.append(counts, [_UNSEEN_LOSS, _UNSEEN_LOSS])
    draws = np.random.default_rng(0).gamma(shapes, size=(_DRAWS, len(shapes)))
    return float(np.mean(draws @ values > 0))


# --- Guards that any change of scores must pass, be it a tuning or a pruning.


def errors_at(level: float, is_spam: Mask, before: Floats, after: Floats) -> tuple[Errors, Errors]:
    return count_errors(is_spam, before >= level), count_errors(is_spam, after >= level)


def cost_holds(
    level: float,
    before: Errors,
    after: Errors,
    ham_cost: float,
    tolerance: float = 0,
    *,
    against: str = "today",
) -> Guard:
    today, then = before.cost(ham_cost), after.cost(ham_cost)
    passed = then <= today * (1 + tolerance)
    detail = f"At {level:g} points the errors cost {then:,g}, against {today:,g} {against}"
    if tolerance:
        detail += f": {'within' if passed else 'beyond'} the tolerance of {tolerance * 100:g}%"
    return Guard(f"cost at {level:g}", passed, f"{detail}.")


def ham_holds(level: float, before: Errors, after: Errors, *, against: str = "today") -> Guard:
    today, then = before.false_positives, after.false_positives
    detail = f"{counted(then, 'good message')} would reach {level:g} points"
    detail += f", against {today:,} {against}."
    return Guard(f"good mail kept at {level:g}", then <= today, detail)


def learning_holds(
    mislearned_before: Mask, mislearned_after: Mask, *, against: str = "today"
) -> Guard:
    today, then = int(mislearned_before.sum()), int(mislearned_after.sum())
    detail = f"Bayes would mislearn {counted(then, 'labelled message')}"
    detail += f", against {today:,} {against}."
    if then > today:
        detail += " Set bayes_auto_learn 0, or lower bayes_auto_learn_threshold_nonspam."
    return Guard("auto-learning", then <= today, detail)


# --- Divide labelled mail so that none of it helps to predict itself.


def time_blocks(matrix: HitMatrix, cuts: Sequence[float]) -> Ints:
    """Number each message's block, oldest first; `cuts` are the shares at which blocks start.

    Each class is cut at its own dates, since the two are often collected over different periods.
    Near-duplicates go with the first of them.
    """
    position = ages(matrix)
    _, group = np.unique(matrix.duplicates, return_inverse=True)
    first = np.ones(len(matrix))
    np.minimum.at(first, group, position)
    return np.searchsorted(cuts, first[group], side="right")


def ages(matrix: HitMatrix) -> Floats:
    """Each message's place in its class, from 0 for the oldest to just under 1."""
    position = np.zeros(len(matrix))
    for rows in (np.flatnonzero(matrix.is_spam), np.flatnonzero(~matrix.is_spam)):
        in_order = rows[np.argsort(matrix.received[rows], kind="stable")]
        position[in_order] = np.arange(len(rows)) / max(len(rows), 1)
    return position


def grouped_folds(groups: Ints, is_spam: Mask, folds: int, rng: np.random.Generator) -> Ints:
    """Number each message's fold. A group stays whole, and each class is spread evenly."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    group_is_spam = 2 * np.bincount(group, is_spam) > sizes
    fold = np.empty(len(sizes), dtype=np.int64)
    filled = [[0] * folds, [0] * folds]
    for largest in np.lexsort((rng.random(len(sizes)), -sizes)):
        own = filled[int(group_is_spam[largest])]
        fold[largest] = emptiest = own.index(min(own))
        own[emptiest] += sizes[largest]
    return fold[group]


_NEARLY_ALL = 0.95


def indiscriminate(matrix: HitMatrix) -> list[str]:
    """The rules that hit nearly all mail of both classes, as a blocked DNS list does."""
    hits = (matrix.hits > 0).astype(np.int32)
    shares = [rows @ hits / max(rows.sum(), 1) for rows in (matrix.is_spam, ~matrix.is_spam)]
    return [matrix.names[at] for at in np.flatnonzero(np.minimum(*shares) >= _NEARLY_ALL)]
