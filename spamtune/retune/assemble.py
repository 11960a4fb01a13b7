"""Turn the points picked for some score sets into the whole block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from spamtune.deploy.site import changes_only
from spamtune.model.policy import allowed_range, is_bayes_band, policy_reason
from spamtune.model.rules import RuleSet
from spamtune.model.tuning import (
    SCORE_DECIMALS,
    SMALLEST_SCORE,
    BayesBand,
    GeneratedRule,
    SiteRules,
    Tuning,
)
from spamtune.optimise.front import Front

# A pinned score hides upstream's later corrections, which a change this small is not worth.
_SMALLEST_CHANGE = 0.02
_SETS = range(4)


@dataclass(frozen=True)
class Choice:
    """The scores of one score set that differ from the baseline."""

    rules: Mapping[str, float]
    generated: Mapping[GeneratedRule, float]


def choose(
    front: Front, baseline: RuleSet, score_set: int, ham_cost: float, max_fp_rate: float | None
) -> Choice:
    """The front's best point, rounded as it will be written."""
    scores = front.pick(ham_cost, max_fp_rate).round(SCORE_DECIMALS).tolist()
    rules = {
        name: score or (SMALLEST_SCORE if stock > 0 else -SMALLEST_SCORE)
        for name, score in zip(front.rules, scores, strict=False)
        if abs(score - (stock := baseline.rules[name].scores[score_set])) >= _SMALLEST_CHANGE
        or is_bayes_band(baseline.rules[name])
    }
    generated = zip(front.generated, scores[len(front.rules) :], strict=True)
    return Choice(rules, {rule: score for rule, score in generated if abs(score) >= _least(rule)})


def _least(rule: GeneratedRule) -> float:
    """The Bayes ladder is kept to the digit, or a step of it might go down."""
    return SMALLEST_SCORE if isinstance(rule, BayesBand) else _SMALLEST_CHANGE


def assemble(baseline: RuleSet, choices: Mapping[int, Choice], required_score: float) -> Tuning:
    """Every score that no choice sets is the baseline's."""
    scores: dict[str, list[float]] = {}
    generated: dict[str, GeneratedRule] = {}
    for score_set, choice in choices.items():
        for name, score in choice.rules.items():
            scores.setdefault(name, list(baseline.rules[name].scores))[score_set] = score
        for rule, score in choice.generated.items():
            generated[rule.name] = rule
            scores.setdefault(rule.name, [0.0] * len(_SETS))[score_set] = score
    fours = {name: (a, b, c, d) for name, (a, b, c, d) in sorted(scores.items())}
    rules = tuple(generated[name] for name in sorted(generated))
    return changes_only(Tuning(required_score, fours, rules), baseline)


def live_choices(site: SiteRules, pinned: Sequence[str], generate: bool) -> dict[int, Choice]:
    """What is live in each set, as far as the rules and the policy of today still allow it."""
    baseline, live = site.baseline, site.live

    def is_allowed(name: str, score_set: int) -> bool:
        allowed = allowed_range(baseline, name, score_set, pinned)
        return allowed is not None and allowed[0] <= live.scores[name][score_set] <= allowed[1]

    usable = [
        rule
        for rule in live.generated
        if generate and not any(policy_reason(baseline, term, pinned) for term in _terms(rule))
    ]
    return {
        each: Choice(
            {name: four[each] for name, four in live.scores.items() if is_allowed(name, each)},
            {rule: score for rule in usable if (score := live.scores[rule.name][each])},
        )
        for each in _SETS
    }


def _terms(rule: GeneratedRule) -> tuple[str, ...]:
    return () if isinstance(rule, BayesBand) else rule.terms
