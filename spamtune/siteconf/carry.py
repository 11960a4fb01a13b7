"""What is left of the live block after the stock scores or the admin's policy have changed.

A score line sets all four score sets, so the block repeats the stock scores of the sets that it did
not tune, and hides later changes to them. Relative scores are no way out: they revive a rule that
an update switches off, and fail lint once it loses its score line, which would keep all later
updates from the scanner. So the block notes the stock scores that it was written over.
"""

from collections.abc import Iterable, Sequence

from spamtune.model import GeneratedRule, RuleSet, Scores, SiteRules, Tally, Tuning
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
    stock_rules, live, tuned = site.stock_rules, site.live, set(tuned_sets(site))
    generated: dict[GeneratedRule, Scores] = {}
    for rule in live.generated:
        scores = live.scores[rule.name]
        usable = _usable(rule, scores, stock_rules, pinned) if generate else None
        if usable:
            generated[usable] = scores
        else:  # the other scores of such a set count on it to let good mail through
            tuned -= {n for n in _SETS if scores[n] < 0}

    def rescored(name: str, score_set: int) -> float:
        fitted = live.scores[name][score_set]
        allowed = policy.allowed_range(stock_rules, name, score_set, pinned)
        is_fitted = score_set in tuned and fitted != _was(site, name)[score_set]
        is_kept = is_fitted and allowed and allowed[0] <= fitted <= allowed[1]
        return fitted if is_kept else stock_rules.rules[name].scores[score_set]

    kept = {
        rule: four
        for rule, scores in generated.items()
        if any(four := _four(scores[n] if n in tuned else 0.0 for n in _SETS))
    }
    rules = live.scores.keys() & stock_rules.rules.keys()
    all_scores = {name: _four(rescored(name, n) for n in _SETS) for name in sorted(rules)}
    all_scores |= {rule.name: four for rule, four in kept.items()}
    is_held = policy.THRESHOLD in stock_rules.held
    threshold = stock_rules.required_score if is_held else live.required_score
    return changes_only(Tuning(threshold, all_scores, tuple(kept)), stock_rules)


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


def _usable(
    rule: GeneratedRule, scores: Scores, stock_rules: RuleSet, pinned: Sequence[str]
) -> GeneratedRule | None:
    """A tally outlives the loss of some of its terms."""
    terms = tuple(t for t in rule.terms if not policy.policy_reason(stock_rules, t, pinned))
    if isinstance(rule, Tally) and terms:
        weights = dict(zip(rule.terms, rule.weights, strict=True))
        rule = Tally(terms, tuple(weights[term] for term in terms), rule.least)
    ranges = (policy.generated_range(stock_rules, rule, n) for n in _SETS)
    is_within = all(low <= score <= high for score, (low, high) in zip(scores, ranges, strict=True))
    return rule if is_within and terms == rule.terms else None


def _four(values: Iterable[float]) -> Scores:
    first, second, third, fourth = values
    return first, second, third, fourth


def _was(site: SiteRules, name: str) -> Scores:
    return site.written_over.get(name, site.stock_rules.rules[name].scores)
