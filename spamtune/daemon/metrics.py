"""The status in Prometheus's text format: numbers under fixed names, and no text from mail."""

from collections.abc import Iterator, Mapping

from spamtune.daemon.status import Status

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
    yield "live_scans", "Scans held from the plug-in's logs.", scans.scans
    yield "live_scans_matched", "Labelled messages whose scan was logged.", scans.matched
    yield "last_scan_timestamp_seconds", "When the latest of those scans was made.", scans.latest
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
