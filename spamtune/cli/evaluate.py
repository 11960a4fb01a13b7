"""`spamtune evaluate`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import (
    Number,
    common_options,
    ham_cost_option,
    input_options,
    overridden,
    scan_options,
    score_set_option,
)

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.model import Inputs


@click.command("evaluate")
@click.argument("scores", nargs=-1)
@common_options
@scan_options
@input_options
@score_set_option
@ham_cost_option
@click.option(
    "--beta",
    type=Number(0.01, 100),
    default=1.0,
    help="The F-score's weight on recall (default: 1).",
)
@click.option(
    "--spam-ratio",
    type=Number(0.0001, 10_000),
    help="Spams for each good message, for the cost-sensitive error (default: this mail's).",
)
@click.option(
    "--by",
    type=click.Choice(["mailbox", "week"]),
    multiple=True,
    help="Also show the errors in each. JSON always has both.",
)
def command(
    config: "Config",
    as_json: bool,
    inputs: "Inputs",
    scores: tuple[str, ...],
    score_set: int | None,
    ham_cost: float | None,
    beta: float,
    spam_ratio: float | None,
    by: tuple[str, ...],
) -> None:
    """Measure how well scores sort your labelled mail.

    SCORES are any of: live, stock, proposal, or a .cf file. The default is
    the live scores, and the proposal if there is one.

    \b
    Examples:
      spamtune evaluate
      spamtune evaluate stock live --by week
      spamtune evaluate stock tuned.cf --ham new/ham --spam new/spam
    """
    from spamtune.analyse.evaluate import evaluate
    from spamtune.output import print_json
    from spamtune.report.terminal import show_evaluation
    from spamtune.scoring.metrics import Weights
    from spamtune.store.database import open_database

    config = overridden(config, score_set=score_set, ham_cost=ham_cost)
    weights = Weights(config.ham_cost, beta, spam_ratio)
    with open_database(config.state_dir) as database:
        evaluation = evaluate(database, config, inputs, scores, weights)
    if as_json:
        print_json(asdict(evaluation))
    else:
        show_evaluation(evaluation, by)
