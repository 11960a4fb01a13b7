"""Put a proposal live and take it back, by hand or unattended."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import zstandard  # noqa: F401  The store needs it, and its owner may be unable to import it.

from spamtune.config import Config
from spamtune.delivery.production import other_bayes, recent_records
from spamtune.delivery.records import parse_record
from spamtune.deploy import history, transaction
from spamtune.deploy.history import Entry
from spamtune.deploy.plan import ApplyPlan, StaleProposalError, make_plan
from spamtune.deploy.services import reachable_services
from spamtune.errors import SpamtuneError
from spamtune.files import write_atomically
from spamtune.mail import messages
from spamtune.mail.filings import Corpus
from spamtune.model import Basis, Label, Mail, Proposal, RuleSet
from spamtune.output import counted
from spamtune.privileges import is_readable_by, read_as_owner
from spamtune.siteconf import block
from spamtune.siteconf.site import read_target
from spamtune.spamassassin.learning import learn
from spamtune.spamassassin.site import lint, read_rules
from spamtune.store.codec import encode
from spamtune.store.database import open_database
from spamtune.store.results import load_drift, load_proposal

# --- Ask SpamAssassin what it makes of a new file, before and after it is in place.


def lint_failure(config: Config, edited: Mapping[Path, bytes]) -> str | None:
    """What lint, run as the scanning user, would object to with these files' new contents."""
    try:
        lint(config, user=config.bayes.user, edited=edited, fresh=True)
    except SpamtuneError as error:
        return str(error)
    return None


def require_clean_lint(config: Config, plan: ApplyPlan) -> None:
    failure = lint_failure(config, {plan.target.path: plan.data})
    user, path = config.bayes.user, plan.target.path
    if failure is None:
        if path.exists() and not is_readable_by(user, path):  # which lint lets pass
            raise SpamtuneError(
                f"nothing changed: {user} cannot read {path}, so its scores would never be used; "
                "make it readable, or name another file in apply.file"
            )
        return
    if own_failure := lint_failure(config, {}):
        raise SpamtuneError(f"nothing changed: {own_failure}")
    raise SpamtuneError(f"nothing changed, as the new scores would not load: {failure}")


def require_in_force(config: Config, plan: ApplyPlan, edited: Mapping[Path, bytes]) -> None:
    """Every score that SpamAssassin now resolves must be the one that was measured."""
    in_force, stock_rules = read_rules(config, edited=edited, fresh=True), plan.site.stock_rules
    tuning = plan.proposal.tuning
    if _definitions(in_force, block.added_rules(tuning, stock_rules)) != _definitions(stock_rules):
        raise SpamtuneError("the rules changed during the apply, so run `spamtune tune` again")
    if not _agree([in_force.required_score], [tuning.required_score]):
        raise SpamtuneError(f"something else sets required_score {in_force.required_score:g}")
    expected = {name: rule.scores for name, rule in stock_rules.rules.items()} | {**tuning.scores}
    expected |= {name: scores for name, (_, scores) in block.undoing(tuning, stock_rules).items()}
    for name, scores in expected.items():
        if name not in in_force.rules:
            raise SpamtuneError(f"SpamAssassin does not load {name} from {plan.target.path}")
        if not _agree(in_force.rules[name].scores, scores):
            source = in_force.rules[name].scored_in or "its default"
            raise SpamtuneError(f"the score of {name} is not the proposed one, but from {source}")


def _definitions(rule_set: RuleSet, but: Sequence[str] = ()) -> dict[str, str]:
    return {name: rule.definition for name, rule in rule_set.rules.items() if name not in but}


def _agree(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(math.isclose(a, b, abs_tol=1e-9) for a, b in zip(first, second, strict=True))


# --- Put a plan live, and take it back. Both run inside `transaction.exclusive`.


@dataclass(frozen=True)
class Deployment:
    entry: Entry
    reloaded: tuple[str, ...]
    taught: int = 0


def apply_plan(
    config: Config, plan: ApplyPlan, *, reload: bool, automatic: bool = False
) -> Deployment:
    require_clean_lint(config, plan)
    wanted = plan.proposal.teach
    if wanted:
        require_in_force(config, plan, {plan.target.path: plan.data})
    taught, about_bayes = 0, ""

    def teach_bayes() -> None:
        """Scores that count on Bayes must never be live before it has learned."""
        nonlocal taught, about_bayes
        about_bayes = "; any mail that Bayes had learned by then stays learned"
        taught = teach(config, partial(still_labelled, wanted))
        about_bayes = (
            f"; Bayes has learned {counted(taught, 'new message')}, which it keeps"
            if taught
            else ""
        )

    entry = Entry(
        number=transaction.next_number(config),
        action="apply",
        time=int(time.time()),
        file=plan.target.path.name,
        before=plan.site.live if plan.target.parts.block else None,
        after=plan.proposal.tuning,
        existed=plan.target.data is not None,
        digest=transaction.digest(plan.data),
        proposal_created=plan.proposal.created,
        automatic=automatic,
        teaches=bool(wanted),
        block_digest=block.directives_digest(block.split(plan.data, plan.target.path)),
    )
    if plan.only_teaches:  # a running scanner takes up what Bayes learns
        try:
            teach_bayes()
        except SpamtuneError as error:
            raise SpamtuneError(f"{error}{about_bayes}") from error
        entry = replace(entry, action="teach", taught=taught)
        history.record(config, entry)
        return Deployment(entry, (), taught)
    to_reload = reachable_services(config) if reload else []
    try:
        transaction.change(
            config,
            plan.target,
            plan.data,
            entry,
            verify=lambda: require_in_force(config, plan, {}),
            to_reload=to_reload,
            prepare=teach_bayes if wanted else None,
        )
    except SpamtuneError as error:
        raise SpamtuneError(f"{error}{about_bayes}") from error
    return Deployment(entry, tuple(service.name for service in to_reload), taught)


def roll_back(
    config: Config, applied: Entry, *, reload: bool, automatic: bool = False
) -> Deployment:
    """Bring back the block from before `applied`. What the admin edited since then stays."""
    target = read_target(config.site_dir / applied.file)
    only_taught = applied.action == "teach"
    data = target.data if only_taught else transaction.undone(config, applied, target)
    assert applied.after is not None
    threshold = applied.after.required_score
    entry = Entry(
        number=transaction.next_number(config),
        action="rollback",
        time=int(time.time()),
        file=applied.file,
        before=block.parse(target.parts, target.path, threshold) if target.parts.block else None,
        after=applied.before,
        existed=target.data is not None,
        digest=transaction.digest(data),
        undoes=applied.number,
        automatic=automatic,
    )
    if only_taught:
        history.record(config, entry)
        return Deployment(entry, ())
    failure = lint_failure(config, {target.path: data or b""})
    # A fault that is there either way must not stand between the admin and the old scores.
    if failure and not lint_failure(config, {}):
        raise SpamtuneError(f"nothing changed, as the old scores would not load: {failure}")
    to_reload = reachable_services(config) if reload and data != target.data else []
    transaction.change(config, target, data, entry, verify=lambda: None, to_reload=to_reload)
    return Deployment(entry, tuple(service.name for service in to_reload))


# --- One unattended round: undo an automatic change that does harm, or else apply what is waiting.


@dataclass(frozen=True)
class AutoResult:
    message: str
    done: Deployment | None = None


def apply_unattended(config: Config, *, reload: bool) -> AutoResult:
    with transaction.exclusive(config, reload=reload):
        entries = history.entries(config)
        live = history.in_force(entries)
        if live and live.automatic and _does_harm(config, live):
            done = roll_back(config, live, reload=reload, automatic=True)
            return AutoResult(
                f"Undid change {live.number}: it did worse on newly labelled mail.", done
            )
        proposal = load_proposal(config.state_dir)
        if proposal is None:
            return AutoResult("No proposal is waiting.")
        if reason := _reason_to_wait(config, entries, proposal):
            return AutoResult(reason)
        try:
            plan = make_plan(config, proposal)
        except StaleProposalError:
            return AutoResult("The rules have changed since the proposal; waiting for the next.")
        if not plan.does_something:
            return AutoResult("The proposed scores are already live.")
        write_atomically(_attempt(config), b"%d" % time.time())
        done = apply_plan(config, plan, reload=reload, automatic=True)
        if plan.only_teaches:
            taught = counted(done.taught, "new message")
            return AutoResult(f"Taught Bayes {taught} as change {done.entry.number}.", done)
        return AutoResult(f"Applied the proposal as change {done.entry.number}.", done)


def _does_harm(config: Config, live: Entry) -> bool:
    def verdict() -> Iterator[bytes]:
        drift = load_drift(config.state_dir)
        if drift and drift.entry == live.number and drift.shows_harm(config.ham_cost):
            yield b"harm"

    return any(read_as_owner(config.state_dir, verdict))


def _reason_to_wait(config: Config, entries: Sequence[Entry], proposal: Proposal) -> str | None:
    if proposal.is_local_only:
        return "The proposal is for local tests only, so it is not applied automatically."
    undone = {entry.undoes for entry in entries}
    for entry in entries:
        if entry.number in undone and entry.after == proposal.tuning:
            return f"These scores were rolled back (change {entry.number}) and need a manual apply."
    if applied := history.find(entries, proposal):
        return f"The proposal was applied as change {applied.number}."
    latest = [entry.time for entry in entries[-1:]]
    with suppress(FileNotFoundError, ValueError):
        latest.append(int(_attempt(config).read_bytes()))
    # Either way round, so that a change made under a clock far ahead does not stop us for years.
    if any(abs(time.time() - then) < config.apply.auto_hours * 3600 for then in latest):
        return f"The last attempt is under {config.apply.auto_hours:g} hours old; waiting."
    return None


def _attempt(config: Config) -> Path:
    """Holds the time of the last one. A failure counts, as it too may reload the scanner."""
    return history.directory(config) / "last-attempt"


Labels = Mapping[str, Label]

_SHARE_THAT_MUST_REMAIN = 0.9


def teach(config: Config, choose: Callable[[sqlite3.Connection], Labels]) -> int:
    """Teach the stored messages that `choose` names. Returns how many were new to Bayes."""

    rules = read_rules(config)

    def latest_scans() -> Iterator[bytes]:
        with open_database(config.state_dir) as database:
            yield from map(encode, recent_records(database, config))

    recent = [
        r for line in read_as_owner(config.state_dir, latest_scans) if (r := parse_record(line))
    ]
    if reason := other_bayes(config, rules, recent, least=0):
        raise SpamtuneError(f"Bayes was not taught: {reason}")

    def stored() -> Iterator[bytes]:
        with open_database(config.state_dir) as database:
            for key, label in choose(database).items():
                yield b"%s %s" % (label.encode(), messages.read_bytes(database, key))

    return learn(config, map(_labelled, read_as_owner(config.state_dir, stored)))


def still_labelled(wanted: Labels, database: sqlite3.Connection) -> Labels:
    """Mail that was forgotten or relabelled since the proposal is not taught as it then was."""
    current = {
        (mail.key, label)
        for corpus in Corpus
        for mail in messages.current_mail(database, corpus)
        # The tuner may overrule a label that only repeats the filter's verdict.
        for label in (Label if _may_be_weak(mail) else [mail.label])
    }
    labels = {key: label for key, label in wanted.items() if (key, label) in current}
    if len(labels) < _SHARE_THAT_MUST_REMAIN * len(wanted):
        raise SpamtuneError(
            f"the proposal needs Bayes to learn {len(wanted):,} messages, but only "
            f"{len(labels):,} are still stored with that label; run `spamtune tune` again"
        )
    return labels


def _may_be_weak(mail: Mail) -> bool:
    return mail.basis is Basis.PLACED and mail.flagged in (None, mail.label is Label.SPAM)


def _labelled(item: bytes) -> tuple[Label, bytes]:
    label, _, data = item.partition(b" ")
    return Label.SPAM if label == Label.SPAM.encode() else Label.HAM, data
