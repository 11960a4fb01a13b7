"""What is left of the live block after the stock scores or the admin's policy have changed.

A score line sets all four score sets, so the block repeats the stock scores of the sets that it did
not tune, and hides later changes to them. Relative scores are no way out: they revive a rule that
an update switches off, and fail lint once it loses its score line, which would keep all later
updates from the scanner. So the block notes the stock scores that it was written over.
"""

from collections.abc import Sequence

from spamtune.model import RuleSet, Scores, SiteRules, Tuning
from spamtune.siteconf import policy
from spamtune.siteconf.site import changes_only

_SETS = range(4)


def tuned_sets(site: SiteRules) -> frozenset[int]:
    """The score sets for which the live block holds fitted scores."""
    live, stock = site.live, site.stock_rules.rules
    generated = {n for rule in live.generated for n in _SETS if live.scores[rule.name][n]}
    lines = [name for name in live.scores if name in stock]
    differing = [sum(live.scores[name][n] != _was(site, name)[n] for name in lines) for n in _SETS]
    # A block from version 0.1 has no notes, and an update may have moved some of its scores.
    least = len(lines) / 2 if generated and not site.written_over else 0
    return frozenset(generated | {n for n in _SETS if differing[n] > least})


def carried_forward(site: SiteRules, pinned: Sequence[str], generate: bool = True) -> Tuning:
    """The fitted scores that today's policy still allows, over today's stock scores."""
    stock_rules, live, tuned = site.stock_rules, site.live, tuned_sets(site)

    def score(name: str, score_set: int) -> float:
        fitted = live.scores[name][score_set]
        allowed = policy.allowed_range(stock_rules, name, score_set, pinned)
        is_fitted = score_set in tuned and fitted != _was(site, name)[score_set]
        is_kept = is_fitted and allowed and allowed[0] <= fitted <= allowed[1]
        return fitted if is_kept else stock_rules.rules[name].scores[score_set]

    generated = tuple(
        rule
        for rule in live.generated
        if generate
        and not any(policy.policy_reason(stock_rules, term, pinned) for term in rule.terms)
        and all(
            low <= points <= high
            for n, points in enumerate(live.scores[rule.name])
            for low, high in [policy.generated_range(stock_rules, rule, n)]
        )
    )
    scores = {rule.name: live.scores[rule.name] for rule in generated} | {
        name: (score(name, 0), score(name, 1), score(name, 2), score(name, 3))
        for name in live.scores
        if name in stock_rules.rules
    }
    threshold = _threshold(stock_rules, live.required_score)
    return changes_only(Tuning(threshold, scores, generated), stock_rules)


def refreshed(
    site: SiteRules, pinned: Sequence[str], generate: bool, threshold_range: Sequence[float]
) -> Tuning | None:
    """The block to propose if no better scores are found; None while the live one is up to date."""
    stock_rules, live = site.stock_rules, site.live
    carried = carried_forward(site, pinned, generate)
    low, high = policy.threshold_range(stock_rules, threshold_range)
    if not low <= carried.required_score <= high:
        carried = Tuning(stock_rules.required_score, carried.scores, carried.generated)
    exempt = stock_rules.exempting if carried != Tuning(stock_rules.required_score) else ()
    has_moved = any(
        _was(site, name) != stock_rules.rules[name].scores
        for name in live.scores
        if name in stock_rules.rules
    )
    is_exemption_stale = (live.exempt or ()) != exempt or (exempt and has_moved)
    return carried if carried != live or is_exemption_stale else None


def _threshold(stock_rules: RuleSet, live: float) -> float:
    return stock_rules.required_score if policy.THRESHOLD in stock_rules.held else live


def _was(site: SiteRules, name: str) -> Scores:
    return site.written_over.get(name, site.stock_rules.rules[name].scores)
