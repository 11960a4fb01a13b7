"""What SpamAssassin makes of a message's hits: its total, and whether to learn it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, dok_array, hstack

from spamtune.model import (
    BAYES_BIT,
    DYNAMIC_RULES,
    SCORE_DECIMALS,
    SMALLEST_SCORE,
    BayesBand,
    GeneratedRule,
    Rule,
    RuleSet,
    Tally,
    Tuning,
)
from spamtune.scoring import shortcircuit
from spamtune.scoring.bayes import in_band
from spamtune.scoring.matrix import Floats, HitMatrix, Ints, Mask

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
    scan = _Scan(matrix, stock_rules, tuning or Tuning(stock_rules.required_score))
    return np.round(scan.outcome()[0] + matrix.offsets, SCORE_DECIMALS)


def within_policy(
    matrix: HitMatrix,
    stock_rules: RuleSet,
    rules: Sequence[str],
    generated: Sequence[GeneratedRule],
    hits: csr_array,
    offsets: Floats,
) -> tuple[csr_array, Floats]:
    """Of `hits`, messages x (rules, then generated), those that tuning can score; and the rest.

    Scans are taken to end where they do under the stock scores.
    """
    if not stock_rules.exempting and not shortcircuit.can_stop_early(stock_rules):
        return hits, offsets
    scan = _Scan(matrix, stock_rules, Tuning(stock_rules.required_score))
    points, last = scan.outcome()
    free = [stock_rules.rules[name] for name in rules]
    columns: list[Rule | GeneratedRule] = [*free, *generated]
    stages = [shortcircuit.stage(stock_rules, rule) for rule in columns]
    ranks = np.array([bisect_left(scan.stages, stage) for stage in stages], dtype=np.int64)
    is_exempt = scan.hit_any(stock_rules.exempting) & (last == len(scan.stages))
    cells = hits.tocoo()
    kept = (ranks[cells.col] <= last[cells.row]) & ~is_exempt[cells.row]
    hits = csr_array((cells.data[kept], (cells.row[kept], cells.col[kept])), shape=hits.shape)
    stock = np.array([rule.scores[matrix.score_set] for rule in free] + [0.0] * len(generated))
    return hits, points + matrix.offsets - hits @ stock


def margins(matrix: HitMatrix, stock_rules: RuleSet, tuning: Tuning | None = None) -> Floats:
    """Each total less the threshold that its recipient has. Spam is `margin >= 0`."""
    levels = thresholds(matrix, (tuning or stock_rules).required_score)
    return np.round(totals(matrix, stock_rules, tuning) - levels, SCORE_DECIMALS)


def thresholds(matrix: HitMatrix, required_score: float) -> Floats:
    return np.where(np.isnan(matrix.thresholds), required_score, matrix.thresholds)


@dataclass(frozen=True, eq=False)
class _Scan:
    """Adds up full hit lists as a scan does that may be short-circuited or exempt from tuning."""

    matrix: HitMatrix
    stock_rules: RuleSet
    tuning: Tuning

    def outcome(self) -> tuple[Floats, Ints]:
        """Each message's points, and the place in `stages` at which it stopped or their number."""
        parts = self._scored()
        if shortcircuit.can_stop_early(self.stock_rules):
            hits, scores = zip(*parts, strict=True)
            return self._stage_by_stage(hstack(hits, format="csr"), np.concatenate(scores))
        return _added(parts), np.full(len(self.matrix), len(self.stages))

    def hit_any(self, names: Sequence[str]) -> Mask:
        columns = [self.matrix.columns[name] for name in names if name in self.matrix.columns]
        return np.asarray(self.matrix.hits[:, columns].sum(axis=1) > 0)

    @cached_property
    def stages(self) -> list[shortcircuit.Stage]:
        can_stop = shortcircuit.can_stop_early(self.stock_rules)
        return sorted(set(self._column_stages)) if can_stop else []

    @property
    def _exempting(self) -> tuple[str, ...]:
        if not self.tuning.scores and self.tuning.required_score == self.stock_rules.required_score:
            return ()
        return self.stock_rules.exempting if self.tuning.exempt is None else self.tuning.exempt

    def _scored(self) -> list[tuple[csr_array, Floats]]:
        """Hits and scores: the rules', the generated rules', and what exempt mail is given back."""
        matrix, stock_rules, tuning = self.matrix, self.stock_rules, self.tuning
        parts = [(matrix.hits, column_scores(matrix, stock_rules, tuning))]
        if tuning.generated:
            made = [tuning.scores[rule.name][matrix.score_set] for rule in tuning.generated]
            parts.append((generated_hits(matrix, tuning.generated), np.array(made, float)))
        if self._exempting:
            rise = tuning.required_score - stock_rules.required_score
            fall = matrix.hits @ column_scores(matrix, stock_rules) - _added(parts)
            back = (fall + rise) * self.hit_any(self._exempting)
            parts.append((csr_array(back[:, None]), np.ones(1)))
        return parts

    @cached_property
    def _column_stages(self) -> list[shortcircuit.Stage]:
        rules, ordinary = self.stock_rules, shortcircuit.meta_stage(self.stock_rules, ())
        found = [*map(rules.rules.get, self.matrix.names), *self.tuning.generated]
        stages = [shortcircuit.stage(rules, rule) if rule else ordinary for rule in found]
        if self._exempting:
            stages.append(max(ordinary, shortcircuit.meta_stage(rules, self._exempting)))
        return stages

    def _stage_by_stage(self, hits: csr_array, scores: Floats) -> tuple[Floats, Ints]:
        rules, size = self.stock_rules, len(self.matrix)
        ranks = np.array([bisect_left(self.stages, s) for s in self._column_stages], dtype=np.int64)
        places, shape = (np.arange(len(scores)), ranks), (len(scores), len(self.stages))
        gains = (hits @ csr_array((scores, places), shape=shape)).toarray()
        counts = ((hits != 0) @ csr_array((np.ones(len(scores)), places), shape=shape)).toarray()
        # Where rules of one stage disagree, either may win in SpamAssassin. Here ham does.
        added = np.full(gains.shape, np.nan)
        for rule in rules.short_circuits:
            if rule.name in self.matrix.columns:
                cells = (self.hit_any([rule.name]), ranks[self.matrix.columns[rule.name]])
                added[cells] = np.fmin(added[cells], shortcircuit.added_points(rules, rule))
        least, most = shortcircuit.score_limits(rules)
        points, last = np.zeros(size), np.full(size, len(self.stages))
        for rank, (gain, count, extra) in enumerate(zip(gains.T, counts.T, added.T, strict=True)):
            is_running = last == len(self.stages)
            # The order within a stage is arbitrary, so its last hit is taken to be an average one.
            met = np.array([points, points + gain * (1 - 1 / np.maximum(count, 1))]).round(6)
            side = np.where((met > most).any(axis=0), 1, -1 * (met < least).any(axis=0))
            extra = np.where(np.isnan(extra) & (side * count != 0), side * SMALLEST_SCORE, extra)
            points += (gain + np.nan_to_num(extra)) * is_running
            last[is_running & ~np.isnan(extra)] = rank
        return points, last


def _added(parts: Sequence[tuple[csr_array, Floats]]) -> Floats:
    return np.asarray(np.sum([hits @ scores for hits, scores in parts], axis=0))


# --- Which rules a total is made of.

# Points that are no rule's own, under names that no rule can have.
HISTORY = "AWL, TXREP"
POLICY = "Site policy"
_ROUNDING = 0.02  # points


def points_by_rule(
    matrix: HitMatrix, stock_rules: RuleSet, tuning: Tuning
) -> Iterator[dict[str, float]]:
    """For each message, what every rule that scores adds to its total."""
    made = [rule.name for rule in tuning.generated]
    names = [*matrix.names, *made]
    scores = column_scores(matrix, stock_rules, tuning).tolist()
    scores += [tuning.scores[name][matrix.score_set] for name in made]
    hits = hstack([matrix.hits, generated_hits(matrix, tuning.generated)], format="csr")
    for row, total in enumerate(totals(matrix, stock_rules, tuning).tolist()):
        cells = slice(*hits.indptr[row : row + 2])
        counts = zip(hits.indices[cells].tolist(), hits.data[cells].tolist(), strict=True)
        points = {names[column]: count * scores[column] for column, count in counts}
        points[HISTORY] = float(matrix.offsets[row])
        if abs(rest := total - sum(points.values())) > _ROUNDING:
            points[POLICY] = rest
        yield {name: round(value, SCORE_DECIMALS) for name, value in points.items() if value}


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
