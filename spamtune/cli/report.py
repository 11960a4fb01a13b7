"""`spamtune report`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import (
    PATH,
    common_options,
    input_options,
    overridden,
    scan_options,
    score_set_option,
)
from spamtune.cli._outputs import check_output, force_option, is_report, remember_output
from spamtune.errors import UsageError
from spamtune.output import print_json, say

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.model import Inputs


@click.command("report")
@click.option(
    "--output",
    "-o",
    type=PATH,
    help="The HTML file to write (default: report.html in the state directory).",
)
@force_option
@click.option("--redact", is_flag=True, help="Leave out senders, subjects and mailbox names.")
@common_options
@scan_options
@input_options
@score_set_option
def command(
    config: "Config",
    as_json: bool,
    inputs: "Inputs",
    output: Path | None,
    force: bool,
    redact: bool,
    score_set: int | None,
) -> None:
    """Write a web page on what the proposal would do.

    It is one file that needs no server or network, and only you can read it.
    Before the first `spamtune tune`, it shows how the live scores do.

    \b
    Examples:
      spamtune report --output report.html
      spamtune report --output for-a-colleague.html --redact
    """
    from spamtune.files import write_atomically
    from spamtune.report.outcome import saved_report
    from spamtune.report.page import REPORT_NAME
    from spamtune.store.database import open_database
    from spamtune.store.state import write_state_file

    if output and (output.is_symlink() or (output.exists() and not output.is_file())):
        raise UsageError(f"{output} is a folder, link or device; name a plain file for the report")
    if output:
        check_output(config, output, is_report, force)
    with open_database(config.state_dir) as database:
        report = saved_report(database, overridden(config, score_set=score_set), inputs, redact)
    if output and not redact:
        remember_output(config.state_dir, output)
    path = output or config.state_dir / REPORT_NAME
    (write_atomically if output else write_state_file)(path, report.html)
    if as_json:
        print_json({"file": str(path.absolute()), **asdict(report.answer)})
    else:
        say(report.answer.sentence)
        for risk in report.answer.risks:
            say(f"- {risk}", hang=2)
        say(f"Report: {path}")
