"""Choose the rules to generate: a meta for each sign of spam, and tallies of the signs of ham."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from spamtune.model.evidence import Floats, HitMatrix
from spamtune.model.rules import RuleSet
from spamtune.model.tuning import Conjunction, GeneratedRule, Tally
from spamtune.optimise.auto.candidates import finer_bands, usable_subrules
from spamtune.optimise.auto.recipes import HAM_WEIGHT, Recipe, fit_recipe
from spamtune.optimise.convex import slope
from spamtune.optimise.policy import pose
from spamtune.optimise.space import Space, build_space
from spamtune.verdict.scoring import generated_hits
from spamtune.verdict.splits import time_blocks

MOST_SPAM_SIGNS = 40
MOST_HAM_SIGNS = 40
TALLY_STEPS = 5
_SCREENING = Recipe(pull=0.5, silence=2.0)
_TRIAL_CUT = 0.45
_SMALLEST_SIGN = 0.05  # points
_TALLY_UNIT = 0.1  # points
_TALLY_REACH = 0.6  # the last step is about where this share of good mail has been passed

Signed = list[tuple[GeneratedRule, int]]


def choose_rules(
    matrix: HitMatrix, baseline: RuleSet, pinned: Sequence[str], weights: tuple[Floats, Floats]
) -> Signed:
    bands: Signed = [(band, 0) for band in finer_bands(matrix, baseline)]
    metas = [Conjunction((name,)) for name in usable_subrules(matrix, baseline, pinned)]
    if not metas:
        return bands
    signs = _proven_signs(build_space(matrix, baseline, pinned, bands), metas, matrix, weights)
    proven = [(meta, int(sign)) for meta, sign in zip(metas, signs, strict=True) if sign]
    space = build_space(matrix, baseline, pinned, [*bands, *proven])
    problem = pose(space, matrix, HAM_WEIGHT, weights)
    first = len(space.stock) - len(proven)
    scores = fit_recipe(space, problem, _SCREENING, capped=False)[first:]
    reach = np.sqrt((problem.ham + problem.spam) @ problem.hits)[first:]
    ranked = [(proven[at][0], scores[at]) for at in np.argsort(-np.abs(scores) * reach)]
    of_spam = [(meta, 1) for meta, score in ranked if score >= _SMALLEST_SIGN]
    of_ham = [(meta, -score) for meta, score in ranked if score <= -_SMALLEST_SIGN]
    return [*bands, *of_spam[:MOST_SPAM_SIGNS], *_tallies(of_ham[:MOST_HAM_SIGNS], matrix)]


def _proven_signs(
    space: Space, metas: Sequence[Conjunction], matrix: HitMatrix, weights: tuple[Floats, Floats]
) -> Floats:
    """Which way each meta improves a fit to the earlier mail; 0 unless the later mail gains too."""
    ham, spam = weights
    is_later = time_blocks(matrix, [_TRIAL_CUT]) > 0
    problem = pose(space, matrix, HAM_WEIGHT, (ham * ~is_later, spam * ~is_later))
    scores = fit_recipe(space, problem, _SCREENING)
    hits, offsets = space.features(matrix)

    def wish_to_rise(scores: Floats) -> Floats:
        margins = hits @ scores + offsets - problem.threshold
        chance = expit(margins * slope(problem.threshold))
        return np.asarray(spam * (1 - chance) - HAM_WEIGHT * ham * chance)

    wish = wish_to_rise(scores) + _SCREENING.silence * wish_to_rise(scores * ~space.is_band)
    earlier, later = np.sign([wish * ~is_later, wish * is_later] @ generated_hits(matrix, metas))
    return np.asarray(earlier * (earlier == later))


def _tallies(signs: Sequence[tuple[Conjunction, float]], matrix: HitMatrix) -> Signed:
    if not signs:
        return []
    metas, points = zip(*sorted(signs, key=lambda sign: sign[0].terms), strict=True)
    terms = tuple(meta.terms[0] for meta in metas)
    weights = tuple(max(1, round(each / _TALLY_UNIT)) for each in points)
    sums = generated_hits(matrix, metas) @ np.array(weights)
    reach = np.quantile(sums[~matrix.is_spam], _TALLY_REACH)
    steps = np.ceil(reach * (np.arange(TALLY_STEPS) + 0.5) / TALLY_STEPS).clip(min(weights))
    return [(Tally(terms, weights, int(least)), -1) for least in np.unique(steps)]
