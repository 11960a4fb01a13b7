"""What SpamAssassin makes of a message's hits: its total, and whether to learn it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, dok_array

from spamtune.model import (
    BAYES_BIT,
    DYNAMIC_RULES,
    SCORE_DECIMALS,
    BayesBand,
    GeneratedRule,
    Rule,
    RuleSet,
    Tally,
    Tuning,
)
from spamtune.scoring.bayes import in_band
from spamtune.scoring.matrix import Floats, HitMatrix, Mask

# --- The totals that SpamAssassin gives a hit matrix under a configuration.


def column_scores(matrix: HitMatrix, stock_rules: RuleSet, tuning: Tuning | None = None) -> Floats:
    """The points for one hit in each column. Dynamic scores are in `matrix.offsets` instead."""
    changed = tuning.scores if tuning else {}
    scores = np.zeros(len(matrix.names))
    for column, name in enumerate(matrix.names):
        rule = stock_rules.rules.get(name)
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
        tally = rule if isinstance(rule, Tally) else Tally(rule.terms, (1,), 1)
        least[at] = tally.least
        for term, weight in zip(tally.terms, tally.weights, strict=True):
            if term in matrix.columns:
                weights[matrix.columns[term], at] = weight
    counts = (matrix.hits > 0) @ weights.tocsr()
    counts.data = counts.data >= least[counts.indices]
    return (counts + in_bands).astype(np.float64)


def totals(matrix: HitMatrix, stock_rules: RuleSet, tuning: Tuning | None = None) -> Floats:
    """Each message's total, rounded as SpamAssassin rounds it. Spam is `total >= threshold`."""
    points: Floats = matrix.hits @ column_scores(matrix, stock_rules, tuning) + matrix.offsets
    if tuning:
        scores = np.array([tuning.scores[rule.name][matrix.score_set] for rule in tuning.generated])
        points += generated_hits(matrix, tuning.generated) @ scores
    return np.round(points, SCORE_DECIMALS)


def margins(matrix: HitMatrix, stock_rules: RuleSet, tuning: Tuning | None = None) -> Floats:
    """Each total less the threshold that its recipient has. Spam is `margin >= 0`."""
    levels = thresholds(matrix, (tuning or stock_rules).required_score)
    return np.round(totals(matrix, stock_rules, tuning) - levels, SCORE_DECIMALS)


def thresholds(matrix: HitMatrix, required_score: float) -> Floats:
    return np.where(np.isnan(matrix.thresholds), required_score, matrix.thresholds)


# --- Which labelled mail SpamAssassin's auto-learning would teach Bayes under the wrong label.

VETO = 1.0  # Bayes points the other way that stop a message from being learned
_LEAST_OF_EACH = 3.0  # header points and body points, to learn spam
_LEFT_OUT = frozenset({"noautolearn", "userconf"})
_HEADER_KINDS = frozenset({"header"})
_BODY_KINDS = frozenset({"body", "rawbody", "uri", "mimeheader"})


def auto_learns(stock_rules: RuleSet) -> bool:
    return all(
        stock_rules.settings.get(name, "1") != "0" for name in ("use_bayes", "bayes_auto_learn")
    )


def ham_below(stock_rules: RuleSet) -> float:
    return float(stock_rules.settings.get("bayes_auto_learn_threshold_nonspam", 0.1))


def counts_towards_learning(rule: Rule) -> bool:
    return not rule.tflags & (_LEFT_OUT | {"learn"})


def mislearned(matrix: HitMatrix, stock_rules: RuleSet, tuning: Tuning) -> Mask:
    """Auto-learning adds up the set without Bayes; the verdict and Bayes can only veto."""
    twin = replace(matrix, score_set=matrix.score_set & ~BAYES_BIT)
    plain_scores = column_scores(twin, stock_rules, tuning)

    def points(scores: Floats, share: Callable[[Rule], float]) -> Floats:
        shares = [
            share(stock_rules.rules[n]) if n in stock_rules.rules else 0 for n in matrix.names
        ]
        return np.asarray(matrix.hits @ (scores * shares))

    def plain(share: Callable[[Rule], float]) -> Floats:
        return points(plain_scores, lambda rule: counts_towards_learning(rule) * share(rule))

    bands = [rule for rule in tuning.generated if isinstance(rule, BayesBand)]
    band_scores = np.array([tuning.scores[band.name][matrix.score_set] for band in bands])
    bayes = points(column_scores(matrix, stock_rules, tuning), _can_veto)
    bayes += generated_hits(matrix, bands) @ band_scores
    total = plain(lambda rule: 1).round(3)
    header = plain(lambda rule: _share(rule, stock_rules, _HEADER_KINDS))
    body = plain(lambda rule: _share(rule, stock_rules, _BODY_KINDS))
    flagged = totals(matrix, stock_rules, tuning) >= tuning.required_score

    spam_from = float(stock_rules.settings.get("bayes_auto_learn_threshold_spam", 12))
    as_ham = (total < ham_below(stock_rules)) & ~flagged & (bayes <= VETO)
    is_broad = np.minimum(header, body) >= _LEAST_OF_EACH
    as_spam = (total >= spam_from) & is_broad & flagged & (bayes >= -VETO)
    return np.where(matrix.is_spam, as_ham, as_spam)


def _can_veto(rule: Rule) -> bool:
    return "learn" in rule.tflags and not rule.tflags & _LEFT_OUT


def _share(rule: Rule, stock_rules: RuleSet, kinds: frozenset[str]) -> float:
    """A meta's points are divided by the kinds of the rules that it names."""
    if rule.kind != "meta":
        return rule.kind in kinds
    named = [stock_rules.rules[name].kind for name in rule.depends_on if name in stock_rules.rules]
    counted = [kind for kind in named if kind in _HEADER_KINDS | _BODY_KINDS]
    return sum(kind in kinds for kind in counted) / max(len(counted), 1)
