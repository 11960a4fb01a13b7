"""What applying the waiting proposal would do. Making a plan changes nothing."""

from dataclasses import dataclass

from spamtune.config.schema import Config
from spamtune.deploy import sources
from spamtune.deploy.render import describe, render
from spamtune.deploy.site import changes_only, resolve
from spamtune.deploy.target import Target, read_target, target_path
from spamtune.deploy.vet import vet
from spamtune.errors import NoProposalError, SpamtuneError
from spamtune.model.policy import THRESHOLD
from spamtune.model.rules import RuleSet, Scores
from spamtune.model.tuning import Proposal, SiteRules, Tuning
from spamtune.store.proposal import load_proposal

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
class Plan:
    proposal: Proposal
    site: SiteRules
    target: Target
    data: bytes  # the whole new file

    @property
    def changes_the_file(self) -> bool:
        return self.data != self.target.data

    @property
    def changes(self) -> list[Change]:
        """The rules whose scores would differ from the live ones, largest change first."""
        rules, live, new = self.site.baseline.rules, self.site.live, self.proposal.tuning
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


def make_plan(config: Config, proposal: Proposal) -> Plan:
    """Reads the rules afresh: nothing cached in the state directory is believed."""
    target = read_target(target_path(config))
    site = resolve(config, target, fresh=True)
    _refuse_if_overridden(proposal.tuning, site.baseline, target)
    if proposal.fingerprint != site.baseline.fingerprint:
        raise StaleProposalError(
            f"the rules or scores of {config.site_dir} have changed since the proposal was made; "
            "run `spamtune tune` for a new one"
        )
    vet(proposal.tuning, site.baseline, config)
    if proposal.teach and not config.bayes.teach:
        raise SpamtuneError(
            "the proposal needs Bayes to learn the labelled mail, but bayes.teach is off; "
            "run `spamtune tune` with this config for a new one"
        )
    text = render(proposal.tuning, site.baseline, assumes_learned=bool(proposal.teach))
    return Plan(proposal, site, target, target.parts.with_block(text.encode()))


def _refuse_if_overridden(tuning: Tuning, baseline: RuleSet, target: Target) -> None:
    later = sources.set_later(target.path, target.parts.after)
    changed = set(changes_only(tuning, baseline).scores)
    if tuning.required_score != baseline.required_score:
        changed.add(THRESHOLD)
    if overridden := sorted(changed & later.keys()):
        raise StaleProposalError(
            f"{later[overridden[0]]} sets {overridden[0]} after spamtune's block and would "
            "override the proposal; remove that line, or run `spamtune tune` to tune around it"
        )
