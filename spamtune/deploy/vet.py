"""Hold a proposal to the policy. Whoever wrote it, what passes is bounded scores and our rules."""

from collections.abc import Iterator, Sequence

from spamtune.config.schema import Config
from spamtune.errors import SpamtuneError
from spamtune.model import policy
from spamtune.model.rules import RuleSet
from spamtune.model.tuning import SCORE_DECIMALS, BayesBand, GeneratedRule, Tally, Tuning

_EDGE_DECIMALS = 6


def vet(tuning: Tuning, baseline: RuleSet, config: Config) -> None:
    if objection := next(_objections(tuning, baseline, config), None):
        raise SpamtuneError(
            f"the proposal is refused: {objection}; run `spamtune tune` with this config "
            "for a new one"
        )


def _objections(tuning: Tuning, baseline: RuleSet, config: Config) -> Iterator[str]:
    low, high = policy.threshold_range(baseline, config.required_score_range)
    threshold = tuning.required_score
    if threshold != baseline.required_score and not _is_within(threshold, (low, high)):
        yield f"required_score {threshold:g} is not an allowed value ({low:g} to {high:g})"
    generated = {rule.name for rule in tuning.generated}
    if len(tuning.generated) > policy.MOST_GENERATED_RULES:
        yield f"it has more than {policy.MOST_GENERATED_RULES} generated rules"
    if len(generated) < len(tuning.generated):
        yield "two generated rules share a name"
    for rule in tuning.generated:
        yield from _objections_to_generated(rule, baseline, config.pinned)
        scores = tuning.scores.get(rule.name)
        allowed = policy.NEGATIVE if isinstance(rule, Tally) else policy.EITHER_SIGN
        if not scores or not all(not score or _is_within(score, allowed) for score in scores):
            yield f"{rule.name} has no score, or one out of range"
    for name in sorted(tuning.scores.keys() - generated):
        yield from _objections_to_scores(name, tuning.scores[name], baseline, config.pinned)


def _objections_to_scores(
    name: str, scores: Sequence[float], baseline: RuleSet, pinned: Sequence[str]
) -> Iterator[str]:
    for score_set, score in enumerate(scores):
        if name in baseline.rules and score == baseline.rules[name].scores[score_set]:
            continue
        allowed = policy.allowed_range(baseline, name, score_set, pinned)
        if allowed is None:
            reason = policy.policy_reason(baseline, name, pinned) or "it scores nothing there"
            yield f"{name} may not change in score set {score_set}, as {reason}"
        elif not score or not _is_within(score, allowed):
            yield f"{name} may not score {score:g} ({allowed[0]:g} to {allowed[1]:g}, never 0)"


def _objections_to_generated(
    rule: GeneratedRule, baseline: RuleSet, pinned: Sequence[str]
) -> Iterator[str]:
    if rule.name in baseline.rules:
        yield f"{rule.name} is already defined in {baseline.rules[rule.name].defined_in}"
    if isinstance(rule, BayesBand):
        is_exact = all(round(edge, _EDGE_DECIMALS) == edge for edge in (rule.low, rule.high))
        if not (is_exact and 0 <= rule.low < rule.high <= 1):
            yield "a Bayes band has impossible edges"
        return
    most = policy.MOST_TALLY_TERMS if isinstance(rule, Tally) else policy.MOST_TERMS
    if not 1 <= len(rule.terms) == len(set(rule.terms)) <= most:
        yield f"{rule.name} must have 1 to {most} different terms"
    if isinstance(rule, Tally):
        if not all(1 <= weight <= policy.LARGEST_WEIGHT for weight in rule.weights):
            yield f"{rule.name} has a weight outside 1 to {policy.LARGEST_WEIGHT}"
        if rule.least < 1:
            yield f"{rule.name} would hit every message"
    for term in rule.terms:
        if reason := policy.policy_reason(baseline, term, pinned):
            yield f"{rule.name} may not use {term}, as {reason}"


def _is_within(score: float, allowed: policy.Range) -> bool:
    return allowed[0] <= score <= allowed[1] and round(score, SCORE_DECIMALS) == score
