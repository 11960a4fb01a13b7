"""The scores that a search may move, posed as a Problem, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spamtune.config import Config
from spamtune.model import (
    NETWORK_BIT,
    SCORE_DECIMALS,
    SCORE_LIMIT,
    SMALLEST_SCORE,
    BayesBand,
    GeneratedRule,
    RuleSet,
    Tally,
)
from spamtune.scoring.bayes import bands, in_band
from spamtune.scoring.matrix import Floats, HitMatrix, Mask, in_columns
from spamtune.scoring.metrics import indiscriminate
from spamtune.scoring.totals import VETO, auto_learns, column_scores, generated_hits, within_policy
from spamtune.siteconf.policy import allowed_range, generated_range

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


# --- The scores that a search may move in one score set, and the limits that bind them together.

# As a share of the threshold:
_EARNABLE = 0.95  # all the negative points added to what a sender controls, together
_UNDECIDED_BELOW = 0.6  # where Bayes puts kinds of good mail that it has not met
_MARGIN = 0.01  # survives rounding


@dataclass(frozen=True, eq=False)
class Space:
    """A candidate is a score for each of `rules` and then for each of `generated`."""

    stock_rules: RuleSet
    rules: tuple[str, ...]
    generated: tuple[GeneratedRule, ...]
    stock: Floats
    lower: Floats
    upper: Floats
    # A rung is a stretch of Bayes probability in which the same bands hit.
    rungs: Floats  # rungs x scores, 1 where the band hits
    rung_offsets: Floats  # from the bands that stay fixed
    rung_least: Floats
    rung_most: Floats
    earnable: Mask  # negative scores that a sender can earn by what they write

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.rules, *(rule.name for rule in self.generated))

    @property
    def is_band(self) -> Mask:
        return np.asarray(self.rungs.any(axis=0))

    @property
    def is_generated(self) -> Mask:
        return np.arange(len(self.stock)) >= len(self.rules)

    def features(self, matrix: HitMatrix) -> tuple[csr_array, Floats]:
        """Hits as messages x scores, and each message's points from everything else.

        A recipient's own threshold counts among those points, as its distance from the site's.
        """
        hits = in_columns(matrix, self.rules).astype(float)
        hits.resize(len(matrix), len(self.stock))
        generated = generated_hits(matrix, self.generated).tocoo()
        places = (generated.row, generated.col + len(self.rules))
        hits = hits + csr_array((generated.data, places), shape=hits.shape)
        fixed = column_scores(matrix, self.stock_rules)
        fixed[np.isin(matrix.names, self.rules)] = 0
        own = np.nan_to_num(self.stock_rules.required_score - matrix.thresholds)
        offsets = matrix.hits @ fixed + matrix.offsets
        scores = (self.rules, self.generated)
        hits, offsets = within_policy(matrix, self.stock_rules, *scores, hits, offsets)
        return hits, offsets + own

    def limits(self) -> tuple[Floats, Floats]:
        """What `repair` enforces besides the bounds, as `weights @ scores <= most`."""
        earned = -1.0 * self.earnable
        weights = [earned[None], -np.diff(self.rungs, axis=0), self.rungs, -self.rungs]
        most = [
            np.array([self._allowance + earned @ self.stock]),
            np.diff(self.rung_offsets),
            self.rung_most - self.rung_offsets,
            self.rung_offsets - self.rung_least,
        ]
        return np.concatenate(weights), np.concatenate(most)

    def repair(self, candidates: Floats) -> Floats:
        """Move candidates x scores inside the bounds, the allowance and a rising Bayes ladder."""
        scores: Floats = np.clip(candidates, self.lower, self.upper)
        added = np.maximum(self.stock - scores, 0) * self.earnable
        excess = 1 - self._allowance / np.maximum(added.sum(axis=1), self._allowance)
        scores += added * excess[:, None]
        # From the bottom up, each rung is set by the one band that starts there.
        level = np.full(len(scores), -np.inf)
        starts = np.diff(self.rungs, axis=0, prepend=0) > 0
        for rung, highest in enumerate(self._highest_levels):
            now = scores @ self.rungs[rung] + self.rung_offsets[rung]
            level = np.minimum(np.maximum(now, level).clip(self.rung_least[rung]), highest)
            for band in np.flatnonzero(starts[rung]):
                mended = np.clip(scores[:, band] + level - now, self.lower[band], self.upper[band])
                now += mended - scores[:, band]
                scores[:, band] = mended
            level = now
        return scores

    @cached_property
    def _highest_levels(self) -> Floats:
        """No rung may pass its limit, nor a higher rung whose score is fixed."""
        limits = np.where(self.rungs.any(axis=1), self.rung_most, self.rung_offsets)
        return np.minimum.accumulate(limits[::-1])[::-1]

    @property
    def _allowance(self) -> float:
        return _EARNABLE * self.stock_rules.required_score


def build_space(
    matrix: HitMatrix,
    stock_rules: RuleSet,
    pinned: Sequence[str],
    generated: Sequence[tuple[GeneratedRule, int]] = (),
    *,
    most_if_undecided: float = 0.7,
) -> Space:
    """Free the rules that hit `matrix`. Each generated rule comes with its sign; 0 is either.

    An undecided Bayes gives at most the share `most_if_undecided` of the threshold.
    """
    score_set = matrix.score_set
    stock_bands = bands(stock_rules, score_set)
    hit = {matrix.names[column] for column in np.flatnonzero(matrix.hits.sum(axis=0))}
    if hit & stock_bands.keys():
        hit |= stock_bands.keys()  # the ladder moves as a whole
    ranges = {
        name: allowed
        for name in sorted(hit - unproven(matrix, stock_rules))
        if (allowed := allowed_range(stock_rules, name, score_set, pinned))
    }
    every_band = stock_bands | {r.name: r for r, _ in generated if isinstance(r, BayesBand)}
    names = [*ranges, *(rule.name for rule, _ in generated)]
    stock = np.array(
        [stock_rules.rules[n].scores[score_set] for n in ranges] + [0.0] * len(generated)
    )
    # A sign of good mail is tried alone, but would be written as a term of a tally.
    as_written = [Tally(rule.terms, (1,), 1) if sign < 0 else rule for rule, sign in generated]
    of_generated = [generated_range(stock_rules, rule, score_set) for rule in as_written]
    lower, upper = np.array([*ranges.values(), *of_generated]).reshape(-1, 2).T
    signs = np.array([0] * len(ranges) + [sign for _, sign in generated])
    lower[signs > 0], upper[signs < 0] = 0, 0
    is_band = np.array([name in every_band for name in names], dtype=bool)
    lower, upper = np.minimum(lower, stock), np.maximum(upper, stock)
    # Neither leaning on such a rule nor making up for it is safe: it may be mended any day.
    is_idle = np.isin(names, indiscriminate(matrix)) & ~is_band & (np.abs(stock) > 0)
    lower[is_idle] = upper[is_idle] = np.clip(stock[is_idle], -SMALLEST_SCORE, SMALLEST_SCORE)
    is_local = np.array([name not in stock_rules.network_rules for name in names], dtype=bool)

    edges = sorted({edge for band in every_band.values() for edge in (band.low, band.high)})
    middles = np.array([(low + high) / 2 for low, high in pairwise(edges)])
    rungs, rung_offsets = np.zeros((len(middles), len(names))), np.zeros(len(middles))
    for name, band in every_band.items():
        if name in names:
            rungs[:, names.index(name)] = in_band(band, middles)
        else:
            rung_offsets += stock_rules.rules[name].scores[score_set] * in_band(band, middles)
    rung_least, rung_most = _rung_ranges(
        middles, rungs @ stock + rung_offsets, stock_rules, most_if_undecided
    )
    return Space(
        stock_rules,
        rules=tuple(ranges),
        generated=tuple(rule for rule, _ in generated),
        stock=stock,
        lower=lower,
        upper=upper,
        rungs=rungs,
        rung_offsets=rung_offsets,
        rung_least=rung_least,
        rung_most=rung_most,
        earnable=(upper <= 0) & is_local & ~is_band,
    )


def unproven(matrix: HitMatrix, stock_rules: RuleSet) -> frozenset[str]:
    """Without network tests, a meta over one can hit just because the test was not made."""
    has_network = matrix.score_set & NETWORK_BIT
    return matrix.unknown if has_network else matrix.unknown | stock_rules.network_rules


def _rung_ranges(
    middles: Floats, stock: Floats, stock_rules: RuleSet, share: float
) -> tuple[Floats, Floats]:
    undecided = share * stock_rules.required_score
    least = np.minimum(stock, -SCORE_LIMIT)
    most = np.maximum(stock, np.where(middles < _UNDECIDED_BELOW, undecided, SCORE_LIMIT))
    if auto_learns(stock_rules):  # a rung that vetoes auto-learning today goes on doing so
        least[stock > VETO], most[stock < -VETO] = VETO + _MARGIN, -VETO - _MARGIN
    return least, most


# --- Pose the search for one score set as a Problem, within the admin's policy.


def build_problem(matrix: HitMatrix, stock_rules: RuleSet, config: Config) -> Problem:
    """The existing rules alone, every message counting once, with no starting points."""
    return pose(build_space(matrix, stock_rules, config.pinned), matrix, config.ham_cost)


def pose(
    space: Space, matrix: HitMatrix, ham_cost: float, weights: tuple[Floats, Floats] | None = None
) -> Problem:
    """`weights` say how much each message counts as ham and as spam; by default, as labelled."""
    hits, offsets = space.features(matrix)
    hits.sort_indices()
    ham, spam = weights or (~matrix.is_spam, matrix.is_spam)
    # Equal rows, and in practice only they, have equal sums under arbitrary scores.
    arbitrary = np.random.default_rng(0).random(hits.shape[1])
    _, first, row = np.unique(hits @ arbitrary + offsets, return_index=True, return_inverse=True)
    return Problem(
        names=space.names,
        hits=hits[first],
        offsets=offsets[first],
        ham=np.bincount(row, ham).astype(float),
        spam=np.bincount(row, spam).astype(float),
        lower=space.lower,
        upper=space.upper,
        stock=space.stock,
        threshold=space.stock_rules.required_score,
        ham_cost=ham_cost,
        starts=np.zeros((0, len(space.stock))),
    )


# --- What every optimiser is given.
