"""Where things stand, from saved results alone: no scan, no SpamAssassin and no numpy."""

from collections.abc import Sequence
from dataclasses import dataclass

from spamtune.config.schema import Config
from spamtune.daemon.lock import is_running
from spamtune.deploy import history
from spamtune.errors import SpamtuneError
from spamtune.model.mail import Label
from spamtune.model.monitor import DaemonState, Drift, Shadow
from spamtune.model.outcome import Outcome
from spamtune.model.tuning import Proposal
from spamtune.store import live, messages, monitor
from spamtune.store.database import DATABASE_NAME, open_database
from spamtune.store.outcome import load_outcome
from spamtune.store.proposal import load_proposal
from spamtune.text import when


@dataclass(frozen=True)
class Status:
    messages: dict[Label, int]
    scans: live.Summary
    is_running: bool
    daemon: DaemonState
    outcome: Outcome | None
    proposal: Proposal | None  # only one that is waiting
    reason: str | None  # why none is
    shadow: Shadow | None
    applied: history.Entry | None
    drift: Drift | None


def read_status(config: Config) -> Status:
    state_dir = config.state_dir
    counts, scans = dict.fromkeys(Label, 0), live.Summary(0, None, 0)
    if (state_dir / DATABASE_NAME).exists():
        with open_database(state_dir) as database:
            counts, scans = messages.counts(database), live.summary(database)
    running = is_running(state_dir)
    daemon = monitor.load_daemon_state(state_dir) if running else DaemonState()
    entries = history.entries(config)
    applied = history.in_force(entries)
    outcome, proposal = None, None
    try:
        proposal, outcome = load_proposal(state_dir), load_outcome(state_dir)
        past = (
            _why_not(proposal, entries, daemon) if proposal else _why_none(config, counts, outcome)
        )
    except SpamtuneError as damage:
        past = _sentence(str(damage))
    shadow, drift = monitor.load_shadow(state_dir), monitor.load_drift(state_dir)
    waiting = None if past else proposal
    return Status(
        messages=counts,
        scans=scans,
        is_running=running,
        daemon=daemon,
        outcome=outcome,
        proposal=waiting,
        reason=past and f"{past} {_what_next(daemon, running)}",
        shadow=shadow
        if shadow and waiting and shadow.proposal_created == waiting.created
        else None,
        applied=applied,
        drift=drift if drift and applied and drift.entry == applied.number else None,
    )


def _why_not(
    proposal: Proposal, entries: Sequence[history.Entry], daemon: DaemonState
) -> str | None:
    if entry := history.find(entries, proposal):
        if any(later.undoes == entry.number for later in entries):
            return "The latest proposal was applied and then rolled back."
        return f"The latest proposal was applied on {when(entry.time)}."
    if daemon.fingerprint not in ("", proposal.fingerprint):
        return "The rules have changed since the latest proposal was made."
    return None


def _why_none(config: Config, counts: dict[Label, int], outcome: Outcome | None) -> str:
    if outcome and outcome.reason:
        return _sentence(outcome.reason)
    if any(counts.values()):
        return "The labelled mail has not been tuned on yet."
    if config.folders.patterns:
        return "There is no labelled mail yet; put some in the ham and spam folders."
    return "No folders of labelled mail are configured; run `spamtune init`."


def _what_next(daemon: DaemonState, running: bool) -> str:
    if not running:
        return "The daemon is not running; start it, or run `spamtune tune`."
    if daemon.is_retuning:
        return "A retune is running."
    trouble = _sentence(daemon.activity) if daemon.survey_failure or daemon.retune_failure else ""
    if daemon.next_retune is None:
        return trouble or "New mail or new rules will bring a retune."
    return f"{trouble} The next retune is due at {when(daemon.next_retune)}.".lstrip()


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(".") + "."
