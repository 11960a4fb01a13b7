"""The convex fits that the default tuner blends."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import diags_array, vstack

from spamtune.model import RuleSet
from spamtune.optimise import convex
from spamtune.optimise.problem import Problem
from spamtune.optimise.space import Space
from spamtune.scoring.matrix import Floats, HitMatrix
from spamtune.scoring.totals import totals
from spamtune.tune.labels import FIRST_CONTACT, HTML_MAIL, ham_emphasis, label_belief

# --- How much each labelled message counts, as good mail and as spam.

_LARGEST_CAMPAIGN = 10  # near-duplicates count as this many messages at most
_STAND_IN_WEIGHT = 6.0  # for each good message that is missing


def message_weights(matrix: HitMatrix, stock_rules: RuleSet) -> tuple[Floats, Floats]:
    _, campaign, sizes = np.unique(matrix.duplicates, return_inverse=True, return_counts=True)
    weights = np.minimum(_LARGEST_CAMPAIGN / sizes, 1)[campaign]
    weights *= label_belief(matrix.is_spam, totals(matrix, stock_rules))
    return weights * ~matrix.is_spam * ham_emphasis(matrix.is_spam), weights * matrix.is_spam


def stand_ins(matrix: HitMatrix, stock_rules: RuleSet, suspected_strangers: float) -> Floats:
    """How much each spam also counts as a kind of good mail that is missing from the labels.

    Nothing else would stop a fit from condemning all of the kind. The spam of that kind which the
    stock scores let through is the nearest thing to it, so the fit must go on letting it through.
    Plain mail from strangers is at risk only as far as Bayes suspects strangers.
    """
    passes = matrix.is_spam & (totals(matrix, stock_rules) < stock_rules.required_score)
    is_html = HTML_MAIL.members(matrix)
    kinds = (
        (is_html, HTML_MAIL.shortfall(matrix)),
        (
            FIRST_CONTACT.members(matrix) & ~is_html,
            FIRST_CONTACT.shortfall(matrix) * math.sqrt(suspected_strangers),
        ),
    )
    weights = sum(
        (passes & kind) * missing / max((passes & kind).sum(), 1) for kind, missing in kinds
    )
    return np.asarray(weights * _STAND_IN_WEIGHT * ham_emphasis(matrix.is_spam))


# --- Convex fits that differ in how far they trust the labelled mail.

HAM_WEIGHT = 4.0  # of every fit; the blend moves the cut-off to any other cost
_BAND_PULL = 0.03  # the stock Bayes scores were set by hand, not fitted
_META_PULL = 2.5
_META_PRICE = 1.5


@dataclass(frozen=True)
class Recipe:
    pull: float  # of the existing rules towards their stock scores
    silence: float = 0.03  # the weight of each message once more, as if Bayes had said nothing
    recency: float = 0.0  # the log of how much more the newest mail counts than the oldest


RECIPES = (
    Recipe(pull=4),
    Recipe(pull=0.7),
    Recipe(pull=20),
    Recipe(pull=4, recency=2),
    Recipe(pull=0.3, silence=1),
)


def fit_recipe(
    space: Space,
    problem: Problem,
    recipe: Recipe,
    start: Floats | None = None,
    *,
    capped: bool = True,
) -> Floats:
    """Without `capped`, negative points are not rationed: to learn how much each sign says."""
    is_meta = space.is_generated & ~space.is_band
    limited = space if capped else replace(space, earnable=space.earnable & ~is_meta)
    prior = convex.Prior(
        centre=space.stock,
        pull=np.select([space.is_band, is_meta], [_BAND_PULL, _META_PULL], recipe.pull),
        price=_META_PRICE * is_meta * np.where(space.upper > 0, 1, -1),
        limits=limited.limits(),
    )
    return convex.fit(_also_without_bayes(space, problem, recipe.silence), prior, start)


def _also_without_bayes(space: Space, problem: Problem, weight: float) -> Problem:
    """Bayes explains most labelled mail away. This makes the rules learn to manage without it."""
    if not weight or not space.is_band.any():
        return problem
    silent = problem.hits @ diags_array(1.0 * ~space.is_band)
    return replace(
        problem,
        hits=vstack([problem.hits, silent], format="csr"),
        offsets=np.tile(problem.offsets, 2),
        ham=np.concatenate([problem.ham, weight * problem.ham]),
        spam=np.concatenate([problem.spam, weight * problem.spam]),
    )
