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
from spamtune.optimise.problem import Space, unproven
from spamtune.scoring.bayes import bands
from spamtune.scoring.matrix import Floats, HitMatrix, Origin
from spamtune.scoring.metrics import indiscriminate
from spamtune.scoring.totals import generated_hits
from spamtune.siteconf.policy import policy_reason
from spamtune.tune.fit import Training, fit_recipe
from spamtune.tune.parameters import DEFAULTS, Parameters

# --- What rules may be generated from: finer Bayes bands, and sub-rules to build metas from.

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


def finer_bands(
    matrix: HitMatrix, stock_rules: RuleSet, parameters: Parameters = DEFAULTS
) -> list[BayesBand]:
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
        for low, high in pairwise(sorted(edges | set(parameters.fine_edges)))
        if low not in edges
    ]


def usable_subrules(
    matrix: HitMatrix,
    stock_rules: RuleSet,
    pinned: Sequence[str],
    parameters: Parameters = DEFAULTS,
) -> list[str]:
    """The sub-rules that say something about the mail of several senders, one for each pattern."""
    hits = (matrix.hits > 0).astype(np.int32)
    _, sender = np.unique(matrix.senders, return_inverse=True)
    by_sender = csr_array((np.ones(len(matrix), np.int32), (sender, np.arange(len(matrix))))) @ hits
    is_spread = (by_sender > 0).sum(axis=0) >= parameters.fewest_senders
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

Signed = list[tuple[GeneratedRule, int]]


def choose_rules(training: Training) -> Signed:
    task, matrix = training.task, training.matrix
    stock_rules, parameters = task.site.stock_rules, task.parameters
    bands: Signed = [(band, 0) for band in finer_bands(training.labelled, stock_rules, parameters)]
    usable = usable_subrules(matrix, stock_rules, task.config.pinned, parameters)
    metas = [SubruleMeta((name,)) for name in usable]
    if not metas:
        return bands
    signs = _proven_signs(training, training.space(bands), metas)
    proven = [(meta, int(sign)) for meta, sign in zip(metas, signs, strict=True) if sign]
    space = training.space([*bands, *proven])
    problem = training.problem(space)
    first = len(space.stock) - len(proven)
    scores = fit_recipe(task, space, problem, parameters.screening, capped=False)[first:]
    reach = np.sqrt((problem.ham + problem.spam) @ problem.hits)[first:]
    ranked = [(proven[at][0], scores[at]) for at in np.argsort(-np.abs(scores) * reach)]
    of_spam = [(meta, 1) for meta, score in ranked if score >= parameters.smallest_sign]
    of_ham = [(meta, -score) for meta, score in ranked if score <= -parameters.smallest_sign]
    tallies = _tallies(of_ham[: parameters.most_ham_signs], matrix, parameters)
    return [*bands, *of_spam[: parameters.most_spam_signs], *tallies]


def _proven_signs(training: Training, space: Space, metas: Sequence[SubruleMeta]) -> Floats:
    """Which way each meta improves a fit to the earlier mail; 0 unless the later mail gains too."""
    parameters = training.task.parameters
    is_later = training.is_later(parameters.trial_cut)
    problem = training.problem(space, ~is_later)
    scores = fit_recipe(training.task, space, problem, parameters.screening)
    hits, offsets = space.features(training.matrix)

    def descent(scores: Floats) -> Floats:
        """The negative gradient of each message's loss in its total."""
        chance = expit((hits @ scores + offsets - problem.threshold) * slope(problem.threshold))
        ham = parameters.ham_weight * training.ham
        return np.asarray(training.spam * (1 - chance) - ham * chance)

    rise = descent(scores) + parameters.screening.silence * descent(scores * ~space.is_band)
    by_period = [rise * ~is_later, rise * is_later] @ generated_hits(training.matrix, metas)
    earlier, later = np.sign(by_period)
    return np.asarray(earlier * (earlier == later))


def _tallies(
    signs: Sequence[tuple[SubruleMeta, float]], matrix: HitMatrix, parameters: Parameters
) -> Signed:
    if not signs:
        return []
    metas, points = zip(*sorted(signs, key=lambda sign: sign[0].terms), strict=True)
    terms = tuple(meta.terms[0] for meta in metas)
    weights = tuple(max(1, round(each / parameters.tally_unit)) for each in points)
    sums = generated_hits(matrix, metas) @ np.array(weights)
    reach = np.quantile(sums[~matrix.is_spam], parameters.tally_reach)
    shares = (np.arange(parameters.tally_steps) + 0.5) / parameters.tally_steps
    steps = np.ceil(reach * shares).clip(min(weights))
    return [(Tally(terms, weights, int(least)), -1) for least in np.unique(steps)]
