"""`spamtune status`, for people and for Prometheus."""

import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from spamtune.config import Config
from spamtune.delivery.scans import Summary, summary
from spamtune.deploy import history
from spamtune.errors import SpamtuneError
from spamtune.mail import messages
from spamtune.model import Agreement, DaemonState, Drift, Label, Outcome, Proposal, Shadow
from spamtune.output import when
from spamtune.store import results
from spamtune.store.database import DATABASE_NAME, open_database
from spamtune.store.results import PROPOSAL_NAME, load_outcome, load_proposal
from spamtune.store.state import is_running, is_state_saved

log = logging.getLogger(__name__)

# --- Where things stand, from saved results alone: no scan, no SpamAssassin and no numpy.


@dataclass(frozen=True)
class Status:
    messages: dict[Label, int]  # empty where the store cannot be read
    scans: Summary
    is_running: bool
    daemon: DaemonState
    outcome: Outcome | None
    proposal: Proposal | None  # only one that is waiting
    reason: str | None  # why none is
    shadow: Shadow | None
    applied: history.Entry | None
    trouble: str | None  # how its block has since been lost, altered or made to hide an edit
    drift: Drift | None
    agreement: Agreement | None  # None until mail has been scanned with the live scores


def read_status(config: Config) -> Status:
    state_dir = config.state_dir
    counts, scans = dict.fromkeys(Label, 0), Summary(0, None, 0)
    running = is_running(state_dir)
    daemon = results.load_daemon_state(state_dir) if running else DaemonState()
    if running and not is_state_saved(state_dir):
        failure = f"it cannot write to {state_dir}; free some space there, and see its log"
        daemon = DaemonState(survey_failure=failure, fingerprint=daemon.fingerprint)
    if (state_dir / DATABASE_NAME).exists():
        try:
            with open_database(state_dir) as database:
                counts, scans = messages.counts(database), summary(database)
        except SpamtuneError:
            if not daemon.survey_failure:  # else a monitor must still hear of that
                raise
            counts = {}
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
    shadow, drift = results.load_shadow(state_dir), results.load_drift(state_dir)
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
        trouble=history.block_trouble(config, applied),
        drift=drift if drift and applied and drift.entry == applied.number else None,
        agreement=_agreement(config),
    )


def _agreement(config: Config) -> Agreement | None:
    """The saved one, unless it is about other scores."""
    found = results.load_agreement(config.state_dir)
    paths = filter(os.path.exists, (config.site_dir, config.site_dir / config.apply.file))
    if not (found and found.scans) or any(path.stat().st_ctime > found.since for path in paths):
        return None
    return found.for_score_set(config.score_set)


def wait_for_retune(config: Config) -> None:
    """While no proposal is saved and the daemon is retuning, or has yet to do so the first time."""
    state_dir = config.state_dir

    def is_coming() -> bool:
        if (state_dir / PROPOSAL_NAME).exists() or not is_running(state_dir):
            return False
        daemon = results.load_daemon_state(state_dir)
        is_failing = daemon.survey_failure or daemon.retune_failure or not is_state_saved(state_dir)
        is_first = not (daemon.tuned or (state_dir / results.OUTCOME_NAME).exists())
        return not is_failing and (daemon.is_retuning or is_first)

    if is_coming():
        log.info("The daemon is tuning, which can take some minutes. Ctrl-C ends only this wait.")
    while is_coming():
        time.sleep(1)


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
    if not counts:
        return "The store cannot be read."
    if any(counts.values()):
        return "The labelled mail has not been tuned on yet."
    if config.folders.names_mail:
        return "There is no labelled mail yet; put some in the ham and spam folders."
    return "No folders of labelled mail are configured; run `spamtune init`."


def _what_next(daemon: DaemonState, running: bool) -> str:
    if not running:
        return "The daemon is not running; start it, or run `spamtune tune`."
    if daemon.is_retuning:
        return "A retune is running."
    trouble = _sentence(daemon.activity) if daemon.survey_failure or daemon.retune_failure else ""
    if daemon.next_retune is None:
        return trouble or "The daemon will tune again when the mail or the rules change."
    return f"{trouble} The next retune is due at {when(daemon.next_retune)}.".lstrip()


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(".") + "."


# --- The status in Prometheus's text format: numbers under fixed names, and no text from mail.

Samples = float | None | Mapping[str, float]  # a mapping is by labels; None is left out


def prometheus_text(status: Status, ham_cost: float) -> str:
    lines = []
    for name, about, samples in _gauges(status, ham_cost):
        if samples is not None:
            lines += [f"# HELP spamtune_{name} {about}", f"# TYPE spamtune_{name} gauge"]
            by_labels = samples if isinstance(samples, Mapping) else {"": samples}
            lines += [f"spamtune_{name}{labels} {int(n)}" for labels, n in by_labels.items()]
    return "\n".join(lines) + "\n"


def _gauges(status: Status, ham_cost: float) -> Iterator[tuple[str, str, Samples]]:
    daemon, scans = status.daemon, status.scans
    by_label = {f'{{label="{label}"}}': count for label, count in status.messages.items()}
    yield "messages", "Labelled messages.", by_label
    yield "daemon_up", "Whether the daemon is running.", status.is_running
    is_failing = bool(daemon.retune_failure or daemon.survey_failure)
    yield "daemon_failing", "Whether its last retune or look at the folders failed.", is_failing
    yield "retuning", "Whether a retune is running.", daemon.is_retuning
    yield "proposal_waiting", "Whether a proposal is waiting.", status.proposal is not None
    retuned = status.outcome.created if status.outcome else None
    yield "last_retune_timestamp_seconds", "When the last retune ended.", retuned
    applied = status.applied.time if status.applied else None
    yield "last_apply_timestamp_seconds", "When the live scores were applied.", applied
    is_intact = status.trouble is None if status.applied else None
    yield "block_intact", "Whether their block is as written, and hides no later edit.", is_intact
    if status.messages:
        yield "live_scans", "Scans stored from the plug-in's logs.", scans.scans
        yield "live_scans_matched", "Labelled messages whose scan was logged.", scans.matched
    yield "last_scan_timestamp_seconds", "When the latest of those scans was made.", scans.latest
    if agreement := status.agreement:
        yield "checked_scans", "Recent scans compared with the predictions.", agreement.scans
        yield "agreeing_scans", "Those with the predicted total and threshold.", agreement.agreeing
    if shadow := status.shadow:
        yield "shadow_scans", "Live scans scored under the proposal.", shadow.scans
        changes = {
            '{to="spam"}': shadow.newly_flagged,
            '{to="ham"}': shadow.newly_delivered,
        }
        yield "shadow_changes", "Verdicts that the proposal would change.", changes
    if drift := status.drift:
        errors = {
            f'{{scores="{scores}",kind="{kind}"}}': count
            for scores, made in (("live", drift.live), ("previous", drift.previous))
            for kind, count in (
                ("false_positive", made.false_positives),
                ("false_negative", made.false_negatives),
            )
        }
        yield "drift_errors", "Errors on mail labelled since the last apply.", errors
        yield "drift_harm", "Whether the live scores do clearly worse.", drift.shows_harm(ham_cost)
