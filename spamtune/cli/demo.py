"""`spamtune demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import PATH, common_options, ham_cost_option, overridden, seed_option
from spamtune.cli._outputs import check_output, force_option, is_report
from spamtune.errors import NoProposalError

if TYPE_CHECKING:
    from spamtune.config import Config
from spamtune.output import print_json, say


@click.command("demo")
@common_options
@ham_cost_option
@seed_option
@click.option("--output", type=PATH, help="Where to write the report (default: a temporary file).")
@force_option
def command(
    config: "Config", as_json: bool, output: Path | None, force: bool, **settings: object
) -> None:
    """Tune on bundled hit logs of real mail, and show the result.

    It works offline, as any user and without SpamAssassin, and changes nothing.

    \b
    Examples:
      spamtune demo
      spamtune demo --ham-cost 30 --output demo.html
    """
    import tempfile

    from spamtune.config import Config
    from spamtune.demo import CREDIT, run_demo
    from spamtune.files import write_atomically
    from spamtune.report.outcome import outcome_to_json, print_outcome, report_of

    if output:
        check_output(config, output, is_report, force)
    retuned = run_demo(overridden(Config(), **settings))
    output = output or Path(tempfile.mkdtemp(prefix="spamtune-"), "demo.html")
    write_atomically(output.resolve(), report_of(retuned, is_demo=True))
    if as_json:
        print_json(outcome_to_json(retuned) | {"report": str(output)})
    else:
        say(f"Mail: {CREDIT}.")
        print_outcome(retuned, command="spamtune demo")
        say()
        say(f"Report: {output}")
        say("Next, on your own mail: spamtune tune --ham FOLDER --spam FOLDER")
    if not retuned.proposal:
        raise NoProposalError(f"no proposal. {retuned.outcome.reason}")
