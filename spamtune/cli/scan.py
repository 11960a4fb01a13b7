"""`spamtune scan`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spamtune.cli import _outputs
from spamtune.cli._options import PATH, cluster_options, common_options, mail_options, scan_options
from spamtune.errors import SpamtuneError, UsageError
from spamtune.output import counted, print_json, say

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.evidence.gather import Evidence
    from spamtune.model import Label, Location

log = logging.getLogger(__name__)


@click.command("scan")
@common_options
@mail_options
@click.option("--ham-log", type=PATH, help="Write the good mail's hits here.")
@click.option("--spam-log", type=PATH, help="Write the spam's hits here.")
@_outputs.force_option
@click.option(
    "--score-set",
    type=click.IntRange(0, 3),
    default=0,
    metavar="N",
    help="0 local tests (default); 2 adds Bayes; 1 and 3 add recorded network hits.",
)
@scan_options
@cluster_options
def command(
    config: "Config",
    as_json: bool,
    mailboxes: "tuple[Location, ...]",
    ham: tuple[Path, ...],
    spam: tuple[Path, ...],
    ham_log: Path | None,
    spam_log: Path | None,
    force: bool,
    score_set: int,
) -> None:
    """Run the rules over labelled mail and write mass-check logs.

    Hits are cached, so only new mail and changed rules are run, and an interrupted scan carries
    on where it stopped. It uses no network and leaves SpamAssassin's data alone. Without --ham and
    --spam it scans the configured folders.

    \b
    Examples:
      spamtune scan --ham ~/Maildir --ham-log ham.log
      spamtune scan --ham good --spam junk --ham-log h.log --spam-log s.log
      spamtune scan --engine spamassassin --jobs 8
    """
    from spamtune.evidence.gather import gather_mail
    from spamtune.model import Inputs, Label
    from spamtune.store.database import open_database

    logs = {label: path for label, path in zip(Label, (ham_log, spam_log), strict=True) if path}
    files = [path for path in logs.values() if not _is_stream(path)]
    _check_logs(config, files, force)
    config = replace(config, score_set=score_set)  # type: ignore[arg-type]
    with open_database(config.state_dir) as database:
        gathered = gather_mail(database, config, Inputs(ham, spam, mailboxes=mailboxes))
    for note in gathered.notes:
        log.warning("%s", note)
    if gathered.local_only:
        raise SpamtuneError(gathered.local_only)
    if not gathered.mail:
        raise SpamtuneError(
            "no message could be scanned"
            if gathered.failed
            else "found no mail to scan; give --ham and --spam, or fill the configured folders"
        )
    for path in files:
        _outputs.remember_output(config.state_dir, path)
    _write_logs(gathered, score_set, logs)
    _report(gathered, logs, as_json)


def _check_logs(config: "Config", files: list[Path], force: bool) -> None:
    if len({path.resolve() for path in files}) < len(files):
        raise UsageError("--ham-log and --spam-log must be different files")
    written = _outputs.remembered_outputs(config.state_dir)
    for path in files:
        is_own = _outputs.is_log if path.resolve() in written else _outputs.is_log_made_here
        _outputs.check_output(config, path, is_own, force)


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def _write_logs(gathered: "Evidence", score_set: int, logs: "dict[Label, Path]") -> None:
    from spamtune.evidence.masscheck import write_log

    for label, path in logs.items():
        rows = [row for row, message in enumerate(gathered.mail) if message.label is label]
        paths = [gathered.mail[row].path for row in rows]
        write_log(path, gathered.matrices[score_set].take(rows), gathered.site.stock_rules, paths)


def _report(gathered: "Evidence", logs: "dict[Label, Path]", as_json: bool) -> None:
    from spamtune.model import Label

    counts = {label: sum(message.label is label for message in gathered.mail) for label in Label}
    scanned = gathered.scanned - len(gathered.failed)
    cached = len(gathered.mail) - scanned
    if as_json:
        print_json(
            {
                "messages": counts,
                "scanned": scanned,
                "cached": cached,
                "failed": [{"path": p, "reason": r} for p, r in gathered.failed.items()],
                "logs": {label: str(path) for label, path in logs.items()},
                "notes": gathered.notes,
            }
        )
        return
    summary = (
        f"{counts[Label.HAM]:,} ham and {counts[Label.SPAM]:,} spam: "
        f"{scanned:,} scanned, {cached:,} from the cache."
    )
    if any(map(_is_stream, logs.values())):
        log.info("%s", summary)  # standard output may be the log
        return
    say(summary)
    for label, path in logs.items():
        say(f"Wrote {counted(counts[label], 'line')} to {path}.")
