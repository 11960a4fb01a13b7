"""The rules that the default tuner makes up."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from spamtune.model import BayesBand, GeneratedRule, RuleSet, SubruleMeta, Tally
from spamtune.optimise.convex import slope
from spamtune.optimise.space import Space, build_space, pose, unproven
from spamtune.scoring.bayes import bands
from spamtune.scoring.matrix import Floats, HitMatrix, Origin
from spamtune.scoring.metrics import indiscriminate, time_blocks
from spamtune.scoring.totals import generated_hits
from spamtune.siteconf.policy import policy_reason
from spamtune.tune.fit import HAM_WEIGHT, Recipe, fit_recipe

# --- What rules may be generated from: finer Bayes bands, and sub-rules to build metas from.

# Chi-square combining piles up mail with conflicting evidence just either side of 0.5.
_FINE_EDGES = (0.5,)
_FEWEST_SENDERS = 5

# What says when and by which route mail was collected, or was added by the site itself.
_ACCIDENT = re.compile(
    r"""^(exists:)?(
        Date | Received | ALL-TRUSTED | ALL-INTERNAL | Delivered-To | Delivery-Date | Envelope-To
        | X-Original-To | X-Envelope-To | (X-)?Status | X-UID\w* | X-Keywords | X-IMAP\w* | Lines
        | X-Mozilla-\S+ | X-Gm(ail)?-\S+ | Content-Length | (ARC-)?Authentication-Results
        | Received-SPF | X-Virus-\S+ | X-Spam-(?!Relays-(External|Untrusted))\S+
    )(?![\w-])
    | (Received | Delivered-To | X-Original-To):
    | (mon|tues|wednes|thurs|fri|satur|sun)day | (\b|\\b)(mon|tue|wed|thu|fri|sat|sun)\b
    | (?<![\d{,])20[0-3][\d\[](?![\d}])
    | %\{  # a captured tag, which SpamAssassin fills in once for each process
    """,
    re.IGNORECASE | re.VERBOSE,
)


def finer_bands(matrix: HitMatrix, stock_rules: RuleSet) -> list[BayesBand]:
    """Split the stock bands. The lowest part of each stays with the stock rule alone."""
    stock = bands(stock_rules, matrix.score_set)
    columns = [matrix.columns[name] for name in stock if name in matrix.columns]
    has_band = matrix.hits[:, columns].sum(axis=1) > 0
    is_exact = ~np.isnan(matrix.bayes) & (matrix.origins != Origin.HEADER)
    if not has_band.any() or (has_band & ~is_exact).any():
        return []
    edges = {edge for band in stock.values() for edge in (band.low, band.high)}
    return [
        BayesBand(low, high)
        for low, high in pairwise(sorted(edges | set(_FINE_EDGES)))
        if low not in edges
    ]


def usable_subrules(matrix: HitMatrix, stock_rules: RuleSet, pinned: Sequence[str]) -> list[str]:
    """The sub-rules that say something about the mail of several senders, one for each pattern."""
    hits = (matrix.hits > 0).astype(np.int32)
    _, sender = np.unique(matrix.senders, return_inverse=True)
    by_sender = csr_array((np.ones(len(matrix), np.int32), (sender, np.arange(len(matrix))))) @ hits
    is_spread = (by_sender > 0).sum(axis=0) >= _FEWEST_SENDERS
    barred = unproven(matrix, stock_rules) | _accidents(stock_rules) | set(indiscriminate(matrix))
    signature = np.random.default_rng(0).random(len(matrix)) @ hits
    found: dict[float, str] = {}
    for name, column in sorted(matrix.columns.items()):
        is_free = name.startswith("__") and name not in barred
        if is_free and is_spread[column] and not policy_reason(stock_rules, name, pinned):
            found.setdefault(signature[column], name)
    return list(found.values())


def _accidents(stock_rules: RuleSet) -> frozenset[str]:
    return stock_rules.with_dependents(
        name
        for name, rule in stock_rules.rules.items()
        if "learn" in rule.tflags or (rule.kind != "meta" and _is_accident(rule.definition))
    )


@cache
def _is_accident(definition: str) -> bool:
    return _ACCIDENT.search(definition) is not None


# --- Choose the rules to generate: a meta for each sign of spam, and tallies of the signs of ham.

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
    matrix: HitMatrix, stock_rules: RuleSet, pinned: Sequence[str], weights: tuple[Floats, Floats]
) -> Signed:
    bands: Signed = [(band, 0) for band in finer_bands(matrix, stock_rules)]
    metas = [SubruleMeta((name,)) for name in usable_subrules(matrix, stock_rules, pinned)]
    if not metas:
        return bands
    signs = _proven_signs(build_space(matrix, stock_rules, pinned, bands), metas, matrix, weights)
    proven = [(meta, int(sign)) for meta, sign in zip(metas, signs, strict=True) if sign]
    space = build_space(matrix, stock_rules, pinned, [*bands, *proven])
    problem = pose(space, matrix, HAM_WEIGHT, weights)
    first = len(space.stock) - len(proven)
    scores = fit_recipe(space, problem, _SCREENING, capped=False)[first:]
    reach = np.sqrt((problem.ham + problem.spam) @ problem.hits)[first:]
    ranked = [(proven[at][0], scores[at]) for at in np.argsort(-np.abs(scores) * reach)]
    of_spam = [(meta, 1) for meta, score in ranked if score >= _SMALLEST_SIGN]
    of_ham = [(meta, -score) for meta, score in ranked if score <= -_SMALLEST_SIGN]
    return [*bands, *of_spam[:MOST_SPAM_SIGNS], *_tallies(of_ham[:MOST_HAM_SIGNS], matrix)]


def _proven_signs(
    space: Space, metas: Sequence[SubruleMeta], matrix: HitMatrix, weights: tuple[Floats, Floats]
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


def _tallies(signs: Sequence[tuple[SubruleMeta, float]], matrix: HitMatrix) -> Signed:
    if not signs:
        return []
    metas, points = zip(*sorted(signs, key=lambda sign: sign[0].terms), strict=True)
    terms = tuple(meta.terms[0] for meta in metas)
    weights = tuple(max(1, round(each / _TALLY_UNIT)) for each in points)
    sums = generated_hits(matrix, metas) @ np.array(weights)
    reach = np.quantile(sums[~matrix.is_spam], _TALLY_REACH)
    steps = np.ceil(reach * (np.arange(TALLY_STEPS) + 0.5) / TALLY_STEPS).clip(min(weights))
    return [(Tally(terms, weights, int(least)), -1) for least in np.unique(steps)]
