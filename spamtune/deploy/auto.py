"""One unattended round: undo an automatic change that does harm, or else apply what is waiting."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spamtune.config.schema import Config
from spamtune.deploy import history, transaction
from spamtune.deploy.apply import Done, apply_plan, roll_back
from spamtune.deploy.history import Entry
from spamtune.deploy.plan import StaleProposalError, make_plan
from spamtune.files import write_atomically
from spamtune.model.tuning import Proposal
from spamtune.privileges import read_as_owner
from spamtune.store.monitor import load_drift
from spamtune.store.proposal import load_proposal


@dataclass(frozen=True)
class Step:
    message: str
    done: Done | None = None


def step(config: Config, *, reload: bool) -> Step:
    with transaction.exclusive(config, reload=reload):
        entries = history.entries(config)
        live = history.in_force(entries)
        if live and live.automatic and _does_harm(config, live):
            done = roll_back(config, live, reload=reload, automatic=True)
            return Step(f"Undid change {live.number}: it did worse on newly labelled mail.", done)
        proposal = load_proposal(config.state_dir)
        if proposal is None:
            return Step("No proposal is waiting.")
        if reason := _reason_to_wait(config, entries, proposal):
            return Step(reason)
        try:
            plan = make_plan(config, proposal)
        except StaleProposalError:
            return Step("The rules have changed since the proposal; waiting for the next.")
        if not plan.changes_the_file:
            return Step("The proposed scores are already live.")
        write_atomically(_attempt(config), b"%d" % time.time())
        done = apply_plan(config, plan, reload=reload, automatic=True)
        return Step(f"Applied the proposal as change {done.entry.number}.", done)


def _does_harm(config: Config, live: Entry) -> bool:
    def verdict() -> Iterator[bytes]:
        drift = load_drift(config.state_dir)
        if drift and drift.entry == live.number and drift.shows_harm(config.ham_cost):
            yield b"harm"

    return any(read_as_owner(config.state_dir, verdict))


def _reason_to_wait(config: Config, entries: Sequence[Entry], proposal: Proposal) -> str | None:
    undone = {entry.undoes for entry in entries}
    for entry in entries:
        if entry.number in undone and entry.after == proposal.tuning:
            return f"These scores were rolled back (change {entry.number}); they wait for you."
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
