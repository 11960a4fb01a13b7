"""The totals that SpamAssassin gives a hit matrix under a configuration."""

import numpy as np

from spamtune.model.evidence import Floats, HitMatrix, Mask
from spamtune.model.rules import DYNAMIC_RULES, RuleSet
from spamtune.model.tuning import SCORE_DECIMALS, BayesBand, GeneratedRule, Tuning
from spamtune.verdict.bayes import in_band


def column_scores(matrix: HitMatrix, baseline: RuleSet, tuning: Tuning | None = None) -> Floats:
    """The points for one hit in each column. Dynamic scores are in `matrix.offsets` instead."""
    changed = tuning.scores if tuning else {}
    scores = np.zeros(len(matrix.names))
    for column, name in enumerate(matrix.names):
        rule = baseline.rules.get(name)
        if rule and not rule.is_subrule and name not in DYNAMIC_RULES:
            scores[column] = changed.get(name, rule.scores)[matrix.score_set]
    return scores


def generated_hits(matrix: HitMatrix, rule: GeneratedRule) -> Mask:
    if isinstance(rule, BayesBand):
        return in_band(rule, matrix.bayes)
    if not all(term in matrix.columns for term in rule.terms):
        return np.zeros(len(matrix), dtype=bool)
    terms = matrix.hits[:, [matrix.columns[term] for term in rule.terms]]
    hit: Mask = terms.toarray().all(axis=1)
    return hit


def totals(matrix: HitMatrix, baseline: RuleSet, tuning: Tuning | None = None) -> Floats:
    """Each message's total, rounded as SpamAssassin rounds it. Spam is `total >= threshold`."""
    points: Floats = matrix.hits @ column_scores(matrix, baseline, tuning) + matrix.offsets
    if tuning:
        for rule in tuning.generated:
            if score := tuning.scores[rule.name][matrix.score_set]:
                points += score * generated_hits(matrix, rule)
    return np.round(points, SCORE_DECIMALS)
