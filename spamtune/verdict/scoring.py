"""The totals that SpamAssassin gives a hit matrix under a configuration."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.sparse import csc_array, csr_array

from spamtune.model.evidence import Floats, HitMatrix
from spamtune.model.rules import DYNAMIC_RULES, RuleSet
from spamtune.model.tuning import SCORE_DECIMALS, BayesBand, Conjunction, GeneratedRule, Tuning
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
    hits_by_rule = [np.zeros(0, dtype=np.int64)] * len(rules)
    terms = {term for rule in rules if isinstance(rule, Conjunction) for term in rule.terms}
    known = sorted(terms & matrix.columns.keys())
    by_term = matrix.hits[:, [matrix.columns[term] for term in known]].tocsc()
    by_term.eliminate_zeros()
    rows_of = dict(zip(known, np.split(by_term.indices, by_term.indptr[1:-1]), strict=False))
    for at, rule in enumerate(rules):
        if isinstance(rule, BayesBand):
            hits_by_rule[at] = np.flatnonzero(in_band(rule, matrix.bayes))
        elif all(term in rows_of for term in rule.terms):
            hits_by_rule[at] = reduce(np.intersect1d, (rows_of[term] for term in rule.terms))
    starts = np.cumsum([0, *map(len, hits_by_rule)])
    rows = np.concatenate([np.zeros(0, dtype=np.int64), *hits_by_rule])
    return csc_array((np.ones(len(rows)), rows, starts), shape=(len(matrix), len(rules))).tocsr()


def totals(matrix: HitMatrix, baseline: RuleSet, tuning: Tuning | None = None) -> Floats:
    """Each message's total, rounded as SpamAssassin rounds it. Spam is `total >= threshold`."""
    points: Floats = matrix.hits @ column_scores(matrix, baseline, tuning) + matrix.offsets
    if tuning:
        scores = np.array([tuning.scores[rule.name][matrix.score_set] for rule in tuning.generated])
        points += generated_hits(matrix, tuning.generated) @ scores
    return np.round(points, SCORE_DECIMALS)
