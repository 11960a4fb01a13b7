"""`spamtune status`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from spamtune.cli._options import common_options
from spamtune.output import counted, print_json, say, when

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.daemon.status import Status
    from spamtune.model import Errors


@click.command("status")
@common_options
@click.option("--prometheus", is_flag=True, help="Print metrics in Prometheus's text format.")
def command(config: "Config", as_json: bool, prometheus: bool) -> None:
    """Show whether a proposal is waiting, and if not, why.

    It also shows the labelled mail, what the daemon and the plug-in are doing, and how the
    live scores have done since they were applied.

    \b
    Examples:
      spamtune status
      spamtune status --prometheus > spamtune.tmp && mv spamtune.tmp spamtune.prom
    """
    from spamtune.daemon.status import prometheus_text, read_status

    if as_json and prometheus:
        raise click.UsageError("give --json or --prometheus, not both")
    status = read_status(config)
    if prometheus:
        print(prometheus_text(status, config.ham_cost), end="")
    elif as_json:
        print_json(_as_json(status, config.ham_cost))
    else:
        _show_proposal(status)
        _show_live_scores(status, config.ham_cost)
        _show_service(status)


def _as_json(status: "Status", ham_cost: float) -> dict[str, Any]:
    proposal, applied, drift, daemon = status.proposal, status.applied, status.drift, status.daemon
    agreement = status.agreement
    return {
        "messages": status.messages,
        "proposal": proposal
        and {
            "created": proposal.created,
            "score_sets": proposal.score_sets,
            "required_score": proposal.tuning.required_score,
            "scores": len(proposal.tuning.scores),
            "shadow": status.shadow and asdict(status.shadow),
        },
        "reason": status.reason,
        "last_retune": status.outcome and asdict(status.outcome),
        "applied": applied
        and {"number": applied.number, "time": applied.time, "trouble": status.trouble},
        "drift": drift and asdict(drift) | {"harm": drift.shows_harm(ham_cost)},
        "daemon": {
            "running": status.is_running,
            "retuning": daemon.is_retuning,
            "next_retune": daemon.next_retune,
            "failure": daemon.survey_failure or daemon.retune_failure,
            "notes": daemon.notes,
        },
        "plugin": asdict(status.scans),
        "agreement": agreement
        and {
            "scans": agreement.scans,
            "agreeing": agreement.agreeing,
            "share": agreement.agreeing / agreement.scans,
            "score_sets": agreement.score_sets,
            "differences": agreement.differences,
            "refusal": agreement.refusal,
        },
    }


def _show_proposal(status: "Status") -> None:
    proposal, outcome, shadow = status.proposal, status.outcome, status.shadow
    if proposal:
        say(f"A proposal from {when(proposal.created)} is waiting.")
        if proposal.teach:
            stock = "" if proposal.tuning.scores else ", and tunes no score"
            say(f"It teaches Bayes {counted(len(proposal.teach), 'message')}{stock}.", indent=2)
        for trial in outcome.trials[:1] if outcome else ():
            say(f"On held-out mail, in score set {trial.score_set}:", indent=2)
            _compare(("now", trial.live), ("proposed", trial.proposed))
        if shadow and shadow.scans:
            say(
                f"Of the last {counted(shadow.scans, 'live scan')}, with {shadow.flagged:,} "
                f"flagged now, it would newly flag {shadow.newly_flagged:,} and newly deliver "
                f"{shadow.newly_delivered:,}.",
                indent=2,
            )
        say("See it with `spamtune diff`, and put it live with `spamtune apply`.", indent=2)
    else:
        say("No proposal is waiting.")
        say(status.reason or "", indent=2)
    for advice in outcome.advice if outcome else ():
        say(advice, indent=2)


def _show_live_scores(status: "Status", ham_cost: float) -> None:
    if not status.applied:
        return
    print()
    if status.trouble:
        say(status.trouble)
        return
    say(f"The live scores were applied on {when(status.applied.time)}.")
    drift = status.drift
    if not drift or not drift.live.ham + drift.live.spam:
        say("No mail labelled since then has been scored yet.", indent=2)
        return
    say("On mail labelled since:", indent=2)
    _compare(("live", drift.live), ("previous", drift.previous))
    if drift.shows_harm(ham_cost):
        say("The previous scores did clearly better; `spamtune rollback` restores them.", indent=2)


def _compare(*rows: tuple[str, "Errors"]) -> None:
    for name, errors in rows:
        lost = f"{errors.false_positives:,} of {errors.ham:,} good messages lost"
        missed = f"{errors.false_negatives:,} of {errors.spam:,} spams missed"
        say(f"{name + ':':<10}{lost}, {missed}", indent=4)


def _show_service(status: "Status") -> None:
    scans = status.scans
    print()
    say(
        "Mail:     "
        + (", ".join(f"{n:,} {label}" for label, n in status.messages.items()) or "unknown")
    )
    if scans.latest is None:
        say("Plug-in:  no scans logged")
    else:
        say(
            f"Plug-in:  {counted(scans.scans, 'scan')} up to {when(scans.latest)}; "
            f"{scans.matched:,} of labelled mail"
        )
    if agreement := status.agreement:
        for sentence in (agreement.summary, *agreement.differences):
            say(sentence, indent=2)
    say("Daemon:   " + (status.daemon.activity if status.is_running else "not running"))
    for note in status.daemon.notes:
        say(note, indent=2)
