"""How much each labelled message counts, as good mail and as spam."""

import math

import numpy as np

from spamtune.model.evidence import Floats, HitMatrix
from spamtune.model.rules import RuleSet
from spamtune.verdict.coverage import FIRST_CONTACT, HTML_MAIL, ham_emphasis
from spamtune.verdict.labels import label_belief
from spamtune.verdict.scoring import totals

_LARGEST_CAMPAIGN = 10  # near-duplicates count as this many messages at most
_STAND_IN_WEIGHT = 6.0  # for each good message that is missing


def message_weights(matrix: HitMatrix, baseline: RuleSet) -> tuple[Floats, Floats]:
    _, campaign, sizes = np.unique(matrix.duplicates, return_inverse=True, return_counts=True)
    weights = np.minimum(_LARGEST_CAMPAIGN / sizes, 1)[campaign]
    weights *= label_belief(matrix.is_spam, totals(matrix, baseline))
    return weights * ~matrix.is_spam * ham_emphasis(matrix.is_spam), weights * matrix.is_spam


def stand_ins(matrix: HitMatrix, baseline: RuleSet, suspected_strangers: float) -> Floats:
    """How much each spam also counts as a kind of good mail that is missing from the labels.

    Nothing else would stop a fit from condemning all of the kind. The spam of that kind which the
    stock scores let through is the nearest thing to it, so the fit must go on letting it through.
    Plain mail from strangers is at risk only as far as Bayes suspects strangers.
    """
    passes = matrix.is_spam & (totals(matrix, baseline) < baseline.required_score)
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
