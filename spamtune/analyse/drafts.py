"""What draft rules would do on top of the live scores."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from spamtune.analyse.messages import Headings
from spamtune.analyse.review import cross_fitted
from spamtune.analyse.rules import RuleStats, rule_stats
from spamtune.analyse.scores import ScoreBook, hit_counts
from spamtune.model import SCORE_DECIMALS, Errors, RuleSet, SiteRules, Tuning
from spamtune.optimise import convex
from spamtune.optimise.problem import Problem
from spamtune.scoring.matrix import Floats, HitMatrix
from spamtune.scoring.metrics import count_errors
from spamtune.scoring.totals import margins, totals

_EXAMPLES = 3  # of each class
_MOST_FOR_ONE_RULE = 0.9  # of the threshold: no draft rule alone loses a message


@dataclass(frozen=True)
class Example:
    key: str
    is_spam: bool
    sender: str
    subject: str


@dataclass(frozen=True)
class DraftRule:
    stats: RuleStats  # `live` is the score as written
    earned: float | None  # None for a sub-rule
    examples: list[Example]


@dataclass(frozen=True)
class Draft:
    rules: list[DraftRule]
    without: Errors
    as_written: Errors
    as_earned: Errors  # each message under scores that were fitted to the others
    gain: float  # of the earned scores, in missed spams


def try_draft(
    site: SiteRules,
    matrix: HitMatrix,
    drafted: SiteRules,
    drafted_matrix: HitMatrix,
    ham_cost: float,
    headings: Headings,
) -> Draft:
    """`drafted` is the configuration with the draft in place of spamtune's block."""
    names = _changed_rules(site.stock_rules, drafted)
    both = _on_top(site, drafted)
    stats = rule_stats(both, drafted_matrix, None, ham_cost, also=names)
    rules = [rule for rule in stats if rule.name in names]
    book = ScoreBook(both, None, drafted_matrix.score_set)
    counts = hit_counts(drafted_matrix, book, [rule.name for rule in rules])
    written = np.array([rule.live or 0.0 for rule in rules])
    with_draft, threshold = (
        totals(drafted_matrix, both.stock_rules, both.live),
        both.live.required_score,
    )
    # As if every recipient had the site's threshold.
    levelled = margins(drafted_matrix, both.stock_rules, both.live) + threshold
    problem = _problem(drafted_matrix, counts, written, levelled, threshold, ham_cost)
    earned, held_out = _earned(problem, drafted_matrix)
    without = count_errors(matrix.is_spam, margins(matrix, site.stock_rules, site.live) >= 0)
    as_earned = count_errors(drafted_matrix.is_spam, held_out >= threshold)
    return Draft(
        rules=[
            DraftRule(
                rule,
                None if rule.live is None else float(earned[at]),
                _examples(drafted_matrix, counts[:, [at]], with_draft, headings),
            )
            for at, rule in enumerate(rules)
        ],
        without=without,
        as_written=count_errors(drafted_matrix.is_spam, levelled >= threshold),
        as_earned=as_earned,
        gain=without.cost(ham_cost) - as_earned.cost(ham_cost),
    )


def _changed_rules(stock_rules: RuleSet, drafted: SiteRules) -> set[str]:
    def effect(rules: RuleSet, name: str) -> object:
        rule = rules.rules.get(name)
        return rule and (rule.kind, rule.definition, rule.scores, rule.tflags)

    rules = drafted.stock_rules
    return {n for n in rules.rules if effect(rules, n) != effect(stock_rules, n)} | {
        *drafted.live.scores
    }


def _on_top(site: SiteRules, drafted: SiteRules) -> SiteRules:
    """The live tuning, with whatever the draft sets in its place."""
    old, new = site.stock_rules, drafted.stock_rules
    kept = {
        name: scores
        for name, scores in site.live.scores.items()
        if name not in new.rules
        or (name in old.rules and old.rules[name].scores == new.rules[name].scores)
    }
    generated = {
        *(rule for rule in site.live.generated if rule.name in kept),
        *drafted.live.generated,
    }
    sets_threshold = drafted.live.required_score != old.required_score
    threshold = (drafted if sets_threshold else site).live.required_score
    return SiteRules(new, Tuning(threshold, {**kept, **drafted.live.scores}, tuple(generated)))


def _problem(
    matrix: HitMatrix,
    counts: csr_array,
    written: Floats,
    with_draft: Floats,
    threshold: float,
    ham_cost: float,
) -> Problem:
    """Only the draft's scores move, and each keeps its sign."""
    most = _MOST_FOR_ONE_RULE * max(threshold, 0)
    return Problem(
        names=(),
        hits=counts,
        offsets=with_draft - counts @ written,
        ham=(~matrix.is_spam).astype(float),
        spam=matrix.is_spam.astype(float),
        lower=np.where(written < 0, -most, 0.0),
        upper=np.where(written > 0, most, 0.0),
        stock=written,
        threshold=threshold,
        ham_cost=ham_cost,
        starts=np.zeros((0, len(written))),
    )


def _earned(problem: Problem, matrix: HitMatrix) -> tuple[Floats, Floats]:
    """The scores fitted to all the mail, and each message's total under those of other mail."""
    prior = convex.Prior(np.zeros(len(problem.stock)), np.ones(len(problem.stock)))
    held_out = cross_fitted(problem, prior, matrix.duplicates, matrix.is_spam)
    return convex.fit(problem, prior).round(SCORE_DECIMALS), held_out.round(SCORE_DECIMALS)


def _examples(
    matrix: HitMatrix, column: csr_array, scores: Floats, headings: Headings
) -> list[Example]:
    """The good mail that it hits with the most points, and the spam with the fewest."""
    rows = column.nonzero()[0]
    rows = rows[np.argsort(scores[rows], kind="stable")]
    ham, spam = rows[~matrix.is_spam[rows]][::-1], rows[matrix.is_spam[rows]]
    return [
        Example(matrix.keys[row], bool(matrix.is_spam[row]), *headings(matrix.keys[row]))
        for row in (*ham[:_EXAMPLES], *spam[:_EXAMPLES])
    ]
