"""The totals that SpamAssassin gives a hit matrix under a configuration."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, dok_array

from spamtune.model.evidence import Floats, HitMatrix
from spamtune.model.rules import DYNAMIC_RULES, RuleSet
from spamtune.model.tuning import SCORE_DECIMALS, BayesBand, GeneratedRule, Tally, Tuning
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


def generated_hits(matrix: HitMatrix, rules: Sequence[GeneratedRule]) -> csr_array:
    """Messages x rules, 1 where the rule hits."""
    # Every meta is a weighted count of its terms that must reach some least value.
    weights = dok_array((len(matrix.names), len(rules)), dtype=np.int32)
    least = np.ones(len(rules), dtype=np.int32)
    in_bands = csr_array((len(matrix), len(rules)), dtype=bool)
    for at, rule in enumerate(rules):
        if isinstance(rule, BayesBand):
            rows = np.flatnonzero(in_band(rule, matrix.bayes))
            places = (rows, np.full(len(rows), at))
            in_bands += csr_array((np.ones(len(rows), dtype=bool), places), shape=in_bands.shape)
            continue
        size = len(rule.terms)
        tally = rule if isinstance(rule, Tally) else Tally(rule.terms, (1,) * size, size)
        least[at] = tally.least
        for term, weight in zip(tally.terms, tally.weights, strict=True):
            if term in matrix.columns:
                weights[matrix.columns[term], at] = weight
    counts = (matrix.hits > 0) @ weights.tocsr()
    counts.data = counts.data >= least[counts.indices]
    return (counts + in_bands).astype(np.float64)


def totals(matrix: HitMatrix, baseline: RuleSet, tuning: Tuning | None = None) -> Floats:
    """Each message's total, rounded as SpamAssassin rounds it. Spam is `total >= threshold`."""
    points: Floats = matrix.hits @ column_scores(matrix, baseline, tuning) + matrix.offsets
    if tuning:
        scores = np.array([tuning.scores[rule.name][matrix.score_set] for rule in tuning.generated])
        points += generated_hits(matrix, tuning.generated) @ scores
    return np.round(points, SCORE_DECIMALS)
