"""How far each label goes against what the rest of the mail teaches."""

from dataclasses import replace

import numpy as np
from scipy.sparse import hstack
from scipy.special import expit

from spamtune.model.evidence import Floats, HitMatrix, Ints, Mask
from spamtune.model.rules import RuleSet
from spamtune.model.tuning import SCORE_LIMIT
from spamtune.optimise import convex
from spamtune.optimise.auto.candidates import finer_bands
from spamtune.optimise.problem import Problem
from spamtune.verdict.bayes import bands as stock_bands
from spamtune.verdict.bayes import probabilities, with_bayes
from spamtune.verdict.scoring import column_scores, generated_hits
from spamtune.verdict.splits import grouped_folds

_FOLDS = 5
_PULL = 1.0  # towards the stock scores
_BAND_PULL = 0.03
_SURE = 0.9  # a label doubted this much is not learned from in the second round


def held_out_totals(matrix: HitMatrix, baseline: RuleSet, confirmed: Mask) -> Floats:
    """Each message's total under scores, and a Bayes, that saw neither it nor a near-duplicate.

    Wrong labels blur what is learned, so a second round leaves out those that the first doubts.
    """
    first = _round(matrix, baseline, np.ones(len(matrix), dtype=bool))
    is_trusted = confirmed | (doubt(first, matrix.is_spam, baseline.required_score) < _SURE)
    return first if is_trusted.all() else _round(matrix, baseline, is_trusted)


def doubt(totals: Floats, is_spam: Mask, threshold: float) -> Floats:
    """The fit's chance of the other label."""
    odds = (totals - threshold) * convex.slope(threshold)
    return np.asarray(expit(np.where(is_spam, -odds, odds)))


def cross_fitted(problem: Problem, prior: convex.Prior, groups: Ints, is_spam: Mask) -> Floats:
    """Each row's total under scores that were fitted without its group."""
    folds = grouped_folds(groups, is_spam, _FOLDS, np.random.default_rng(0))
    totals = problem.offsets.copy()
    for fold in np.unique(folds):
        train = folds != fold
        part = replace(problem, ham=problem.ham * train, spam=problem.spam * train)
        totals += ~train * (problem.hits @ convex.fit(part, prior))
    return totals


def _round(matrix: HitMatrix, baseline: RuleSet, is_trusted: Mask) -> Floats:
    if counts := matrix.bayes_counts:
        everything = replace(counts, learned=np.ones(len(matrix), dtype=bool))
        chances = probabilities(everything, matrix.is_spam, is_trusted, groups=matrix.duplicates)
        matrix = with_bayes(matrix, baseline, chances)
    problem, prior = _problem(matrix, baseline)
    problem = replace(problem, ham=problem.ham * is_trusted, spam=problem.spam * is_trusted)
    return cross_fitted(problem, prior, matrix.duplicates, matrix.is_spam)


def _problem(matrix: HitMatrix, baseline: RuleSet) -> tuple[Problem, convex.Prior]:
    """These scores never go live, so no policy binds them and sub-rules get their own."""
    bands = finer_bands(matrix, baseline)
    stock = np.append(column_scores(matrix, baseline), np.zeros(len(bands)))
    ladder = stock_bands(baseline, matrix.score_set)
    is_band = np.array([name in ladder for name in matrix.names] + [True] * len(bands))
    limit = np.full(len(stock), SCORE_LIMIT)
    problem = Problem(
        names=(*matrix.names, *(band.name for band in bands)),
        hits=hstack([matrix.hits > 0, generated_hits(matrix, bands)], format="csr", dtype=float),
        offsets=matrix.offsets,
        ham=(~matrix.is_spam).astype(float),
        spam=matrix.is_spam.astype(float),
        lower=np.minimum(stock, -limit),
        upper=np.maximum(stock, limit),
        stock=stock,
        threshold=baseline.required_score,
        ham_cost=1,
        starts=np.zeros((0, len(stock))),
    )
    return problem, convex.Prior(stock, np.where(is_band, _BAND_PULL, _PULL))
