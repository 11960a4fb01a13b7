"""`spamtune diff`."""

from typing import TYPE_CHECKING

import click

from spamtune.cli._changes import plan_to_json, print_plan, warn_if_unfinished
from spamtune.cli._options import common_options
from spamtune.output import print_json

if TYPE_CHECKING:
    from spamtune.config import Config


@click.command("diff")
@common_options
def command(config: "Config", as_json: bool) -> None:
    """Show how the proposal differs from the live scores.

    Score sets are: 0 local tests, 1 with network tests, 2 with Bayes, 3 with both.

    \b
    Examples:
      spamtune diff
      spamtune diff --json | jq '.changes[].name'
    """
    from spamtune.deploy.plan import make_plan, waiting_proposal

    warn_if_unfinished(config)
    plan = make_plan(config, waiting_proposal(config))
    if as_json:
        print_json(plan_to_json(plan))
    else:
        print_plan(plan)
