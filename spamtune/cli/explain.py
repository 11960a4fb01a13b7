"""`spamtune explain`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import NAME, common_options, overridden, scan_options, score_set_option
from spamtune.output import print_json

if TYPE_CHECKING:
    from spamtune.config import Config


@click.command("explain")
@click.argument("message", type=NAME)
@common_options
@scan_options
@score_set_option
def command(config: "Config", as_json: bool, message: str, score_set: int | None) -> None:
    """Show why one message gets its points.

    Lists each hit with its stock, live and proposed score, and says where the
    evidence came from. MESSAGE is a file, - for standard input, or a key from
    the report or `spamtune review`. It need not be labelled, and is not kept.

    \b
    Examples:
      spamtune explain lost-invoice.eml
      spamtune explain 72dd41f99fef
      spamtune explain --json - < message.eml | jq .totals
    """
    from spamtune.analyse.explain import explain
    from spamtune.report.terminal import show_explanation
    from spamtune.store.database import open_database

    with open_database(config.state_dir) as database:
        explanation = explain(database, overridden(config, score_set=score_set), message)
    if as_json:
        print_json(asdict(explanation))
    else:
        show_explanation(explanation)
