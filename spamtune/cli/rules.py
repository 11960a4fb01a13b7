"""`spamtune rules`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import (
    PATH,
    common_options,
    ham_cost_option,
    input_options,
    overridden,
    scan_options,
    score_set_option,
)
from spamtune.errors import UsageError
from spamtune.output import print_json

if TYPE_CHECKING:
    from sqlite3 import Connection

    from spamtune.config import Config
    from spamtune.model import Inputs

_ORDERS = ("hits", "ham", "spam", "share", "score", "change", "name")


@click.command("rules")
@click.argument("patterns", nargs=-1, metavar="[NAME]...")
@click.option("--try", "draft", type=PATH, metavar="FILE.cf", help="Try draft rules on the mail.")
@click.option(
    "--remarks", is_flag=True, help="Only rules that hurt, hit everything or duplicate another."
)
@click.option("--all", "everything", is_flag=True, help="Also sub-rules and rules that never hit.")
@click.option(
    "--sort",
    type=click.Choice(_ORDERS),
    metavar="ORDER",
    default="hits",
    help=f"One of: {', '.join(_ORDERS)} (default: hits).",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the list as CSV.")
@common_options
@scan_options
@input_options
@score_set_option
@ham_cost_option
def command(
    config: "Config",
    as_json: bool,
    inputs: "Inputs",
    patterns: tuple[str, ...],
    draft: Path | None,
    remarks: bool,
    everything: bool,
    sort: str,
    as_csv: bool,
    score_set: int | None,
    ham_cost: float | None,
) -> None:
    """Show what each rule hits in your mail, or try new rules.

    For each rule: its hit rates, its overlap with the most similar rule, its
    stock, live and proposed score, and the file that sets it. NAME may hold
    wildcards. --try shows what the rules in a file hit, the scores that they
    would earn and the gain; it installs nothing.

    \b
    Examples:
      spamtune rules --remarks
      spamtune rules 'BAYES_*' HTML_MESSAGE
      spamtune rules --all --csv > rules.csv
      spamtune rules --try draft.cf
    """
    from spamtune.analyse.rules import list_rules
    from spamtune.report.terminal import show_rules, write_csv
    from spamtune.store.database import open_database

    if as_csv and as_json:
        raise UsageError("give --csv or --json, not both")
    if draft and (patterns or remarks or everything or as_csv):
        raise UsageError(
            "--try shows the draft's rules; it takes no NAME, --remarks, --all or --csv"
        )
    config = overridden(config, score_set=score_set, ham_cost=ham_cost)
    with open_database(config.state_dir) as database:
        if draft:
            _try(database, config, inputs, draft, as_json)
            return
        listing = list_rules(
            database, config, inputs, patterns or ("*",) * everything, sort, remarks
        )
    if as_json:
        print_json(asdict(listing))
    elif as_csv:
        write_csv(listing.rules)
    else:
        show_rules(listing)


def _try(
    database: "Connection", config: "Config", inputs: "Inputs", path: Path, as_json: bool
) -> None:
    from spamtune.analyse.drafts import try_draft
    from spamtune.analyse.evaluate import read_score_file, under_file
    from spamtune.analyse.messages import stored_headings
    from spamtune.analyse.scores import as_last_tuned, in_score_set
    from spamtune.model import SiteRules
    from spamtune.report.terminal import show_draft

    data = read_score_file(path)
    gathered = as_last_tuned(database, config, inputs)
    score_set, matrix = next(iter(gathered.matrices.items()))
    scored = under_file(database, in_score_set(config, score_set), inputs, gathered, path, data)
    draft = try_draft(
        gathered.site,
        matrix,
        SiteRules(scored.stock_rules, scored.tuning),
        scored.matrix,
        config.ham_cost,
        stored_headings(database),
    )
    if not draft.rules:
        raise UsageError(f"{path} adds no rule and changes none; is it installed already?")
    if as_json:
        print_json(asdict(draft))
    else:
        show_draft(draft, config.ham_cost)
