"""How much each labelled message counts, as good mail and as spam."""

import numpy as np

from spamtune.model.evidence import Floats, HitMatrix
from spamtune.model.rules import RuleSet
from spamtune.verdict.coverage import HTML_MAIL, ham_emphasis
from spamtune.verdict.labels import label_belief
from spamtune.verdict.scoring import totals

_LARGEST_CAMPAIGN = 10  # near-duplicates count as this many messages at most
_STAND_IN_WEIGHT = 6.0  # for each good message that is missing


def message_weights(matrix: HitMatrix, baseline: RuleSet) -> tuple[Floats, Floats]:
    _, campaign, sizes = np.unique(matrix.duplicates, return_inverse=True, return_counts=True)
    weights = np.minimum(_LARGEST_CAMPAIGN / sizes, 1)[campaign]
    weights *= label_belief(matrix.is_spam, totals(matrix, baseline))
    return weights * ~matrix.is_spam * ham_emphasis(matrix.is_spam), weights * matrix.is_spam


def stand_ins(matrix: HitMatrix, baseline: RuleSet) -> Floats:
    """How much each spam also counts as good HTML mail, where that is missing from the labels.

    Nothing else would stop a fit from condemning every newsletter. The HTML spam that the stock
    scores let through is the nearest thing to one, so the fit must go on letting it through.
    """
    passes = totals(matrix, baseline) < baseline.required_score
    chosen = matrix.is_spam & HTML_MAIL.members(matrix) & passes
    missing = HTML_MAIL.shortfall(matrix) * ham_emphasis(matrix.is_spam)
    return np.asarray(chosen * _STAND_IN_WEIGHT * missing / max(chosen.sum(), 1))
