"""Check the waiting proposal, and work out what applying it would do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spamtune.config import Config
from spamtune.deploy import history
from spamtune.errors import NoProposalError, SpamtuneError
from spamtune.model import (
    SCORE_DECIMALS,
    BayesBand,
    GeneratedRule,
    Proposal,
    RuleSet,
    Scores,
    SiteRules,
    Tally,
    Tuning,
)
from spamtune.siteconf import policy
from spamtune.siteconf.block import Parts, describe, directives_digest, render
from spamtune.siteconf.policy import THRESHOLD
from spamtune.siteconf.site import (
    Target,
    changes_only,
    read_target,
    resolve,
    set_later,
    target_path,
)
from spamtune.store.results import load_proposal

# --- Hold a proposal to the policy. Whoever wrote it, what passes is bounded scores and our rules.

_EDGE_DECIMALS = 6


def vet(tuning: Tuning, stock_rules: RuleSet, config: Config) -> None:
    if objection := next(_objections(tuning, stock_rules, config), None):
        raise SpamtuneError(
            f"the proposal is refused: {objection}; run `spamtune tune` with this config "
            "for a new one"
        )


def _objections(tuning: Tuning, stock_rules: RuleSet, config: Config) -> Iterator[str]:
    low, high = policy.threshold_range(stock_rules, config.required_score_range)
    threshold = tuning.required_score
    if threshold != stock_rules.required_score and not _is_within(threshold, (low, high)):
        yield f"required_score {threshold:g} is not an allowed value ({low:g} to {high:g})"
    generated = {rule.name for rule in tuning.generated}
    if len(tuning.generated) > policy.MOST_GENERATED_RULES:
        yield f"it has more than {policy.MOST_GENERATED_RULES} generated rules"
    if len(generated) < len(tuning.generated):
        yield "two generated rules share a name"
    for rule in tuning.generated:
        yield from _objections_to_generated(rule, stock_rules, config.pinned)
        scores = tuning.scores.get(rule.name)
        ranges = (policy.generated_range(stock_rules, rule, score_set) for score_set in range(4))
        if not scores or not all(map(_is_within, scores, ranges)):
            yield f"{rule.name} has no score, or one out of range"
    for name in sorted(tuning.scores.keys() - generated):
        yield from _objections_to_scores(name, tuning.scores[name], stock_rules, config.pinned)


def _objections_to_scores(
    name: str, scores: Sequence[float], stock_rules: RuleSet, pinned: Sequence[str]
) -> Iterator[str]:
    for score_set, score in enumerate(scores):
        if name in stock_rules.rules and score == stock_rules.rules[name].scores[score_set]:
            continue
        allowed = policy.allowed_range(stock_rules, name, score_set, pinned)
        if allowed is None:
            reason = policy.policy_reason(stock_rules, name, pinned) or "it scores nothing there"
            yield f"{name} may not change in score set {score_set}, as {reason}"
        elif not score or not _is_within(score, allowed):
            yield f"{name} may not score {score:g} ({allowed[0]:g} to {allowed[1]:g}, never 0)"


def _objections_to_generated(
    rule: GeneratedRule, stock_rules: RuleSet, pinned: Sequence[str]
) -> Iterator[str]:
    if rule.name in stock_rules.rules:
        yield f"{rule.name} is already defined in {stock_rules.rules[rule.name].defined_in}"
    if isinstance(rule, BayesBand):
        is_exact = all(round(edge, _EDGE_DECIMALS) == edge for edge in (rule.low, rule.high))
        if not (is_exact and 0 <= rule.low < rule.high <= 1):
            yield "a Bayes band has impossible edges"
        return
    most = policy.MOST_TALLY_TERMS if isinstance(rule, Tally) else 1
    if not 1 <= len(rule.terms) == len(set(rule.terms)) <= most:
        yield f"{rule.name} must have 1 to {most} different terms"
    if isinstance(rule, Tally):
        if not all(1 <= weight <= policy.LARGEST_WEIGHT for weight in rule.weights):
            yield f"{rule.name} has a weight outside 1 to {policy.LARGEST_WEIGHT}"
        if rule.least < 1:
            yield f"{rule.name} would hit every message"
    for term in rule.terms:
        if reason := policy.policy_reason(stock_rules, term, pinned):
            yield f"{rule.name} may not use {term}, as {reason}"
        elif not stock_rules.rules[term].is_subrule:
            yield f"{rule.name} may not use {term}, as it is not a sub-rule"


def _is_within(score: float, allowed: policy.Range) -> bool:
    return allowed[0] <= score <= allowed[1] and round(score, SCORE_DECIMALS) == score


# --- What applying the waiting proposal would do. Making a plan changes nothing.

_SILENT: Scores = (0.0, 0.0, 0.0, 0.0)


class StaleProposalError(SpamtuneError):
    """The site has changed since the proposal was made."""


@dataclass(frozen=True)
class Change:
    name: str
    description: str
    stock: Scores
    live: Scores
    proposed: Scores

    @property
    def size(self) -> float:
        return max(abs(new - old) for old, new in zip(self.live, self.proposed, strict=True))


@dataclass(frozen=True)
class ApplyPlan:
    proposal: Proposal
    site: SiteRules
    target: Target
    data: bytes  # the whole new file
    only_teaches: bool = False  # the file stays as it is, and Bayes has yet to be taught

    @property
    def changes_the_file(self) -> bool:
        return self.data != (self.target.data or b"")

    @property
    def does_something(self) -> bool:
        return self.changes_the_file or self.only_teaches

    @property
    def changes(self) -> list[Change]:
        """The rules whose scores would differ from the live ones, largest change first."""
        rules, live, new = self.site.stock_rules.rules, self.site.live, self.proposal.tuning
        generated = {rule.name: describe(rule) for rule in (*live.generated, *new.generated)}
        changes = []
        for name in live.scores.keys() | new.scores.keys():
            stock = rules[name].scores if name in rules else _SILENT
            about = rules[name].description if name in rules else generated[name]
            old = live.scores.get(name, stock)
            changes.append(Change(name, about, stock, old, new.scores.get(name, stock)))
        return sorted((c for c in changes if c.size), key=lambda c: (-c.size, c.name))


def waiting_proposal(config: Config) -> Proposal:
    proposal = load_proposal(config.state_dir)
    if proposal is None:
        raise NoProposalError(
            f"no proposal is waiting in {config.state_dir}; `spamtune status` says why, and "
            "`spamtune tune` looks for one"
        )
    return proposal


def make_plan(config: Config, proposal: Proposal) -> ApplyPlan:
    """Reads the rules afresh: nothing cached in the state directory is believed."""
    target = read_target(target_path(config))
    site = resolve(config, target, fresh=True)
    _refuse_if_overridden(proposal.tuning, site.stock_rules, target)
    if proposal.fingerprint != site.stock_rules.fingerprint:
        raise StaleProposalError(
            f"the rules or scores of {config.site_dir} have changed since the proposal was made; "
            "run `spamtune tune` for a new one"
        )
    policy.require_pinned_rules(site.stock_rules, config.pinned)
    vet(proposal.tuning, site.stock_rules, config)
    if proposal.teach and not config.bayes.teach:
        raise SpamtuneError(
            "the proposal needs Bayes to learn the labelled mail, but bayes.teach is off; "
            "run `spamtune tune` with this config for a new one"
        )
    if _leaves_the_file(proposal, site, target):
        entries = history.entries(config)
        done = history.find(entries, proposal)
        is_taught = done is not None and all(entry.undoes != done.number for entry in entries)
        return ApplyPlan(proposal, site, target, target.data or b"", not is_taught)
    text = render(proposal.tuning, site.stock_rules, assumes_learned=bool(proposal.teach))
    return ApplyPlan(proposal, site, target, target.parts.with_block(text.encode()))


def _leaves_the_file(proposal: Proposal, site: SiteRules, target: Target) -> bool:
    """Whether it teaches Bayes, and SpamAssassin would read nothing new in its block."""
    new = Parts(b"", render(proposal.tuning, site.stock_rules).encode())
    return bool(proposal.teach) and directives_digest(new) == directives_digest(target.parts)


def _refuse_if_overridden(tuning: Tuning, stock_rules: RuleSet, target: Target) -> None:
    later = set_later(target.path, target.parts.after)
    changed = set(changes_only(tuning, stock_rules).scores)
    if tuning.required_score != stock_rules.required_score:
        changed.add(THRESHOLD)
    if overridden := sorted(changed & later.keys()):
        raise StaleProposalError(
            f"{later[overridden[0]]} sets {overridden[0]} after spamtune's block and would "
            "override the proposal; remove that line, or run `spamtune tune` to tune around it"
        )
