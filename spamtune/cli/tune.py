"""`spamtune tune`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from spamtune.cli._options import (
    PATH,
    Number,
    cluster_options,
    common_options,
    ham_cost_option,
    input_options,
    overridden,
    scan_options,
    score_set_option,
    seed_option,
)
from spamtune.cli._outputs import check_output, force_option, is_block
from spamtune.errors import NoProposalError
from spamtune.output import plain, print_json, say

if TYPE_CHECKING:
    import sqlite3

    from spamtune.config import Config
    from spamtune.model import Inputs
    from spamtune.retune import Retune

# Options that pick from a search, or that have no bearing on it.
_NOT_OF_THE_SEARCH = {"ham_cost", "max_fp_rate", "output", "force", "as_json", "jobs"}
_MAIL = {"mailboxes", "ham", "spam", "ham_log", "spam_log"}


@click.command("tune")
@common_options
@input_options
@click.option("--algorithm", metavar="NAME", help="auto (default), nsga2, spea2, logistic, ...")
@ham_cost_option
@click.option(
    "--max-fp-rate",
    type=Number(0, 1),
    metavar="SHARE",
    help="Lose at most this share of good mail, such as 0.001.",
)
@score_set_option
@seed_option
@click.option("--output", type=PATH, help="Also write the proposal here, as a complete .cf file.")
@force_option
@scan_options
@cluster_options
def command(
    config: "Config",
    as_json: bool,
    inputs: "Inputs",
    output: Path | None,
    force: bool,
    **settings: object,
) -> None:
    """Fit the scores to labelled mail, and propose them if they prove better.

    Nothing goes live until `spamtune apply`. Without mail or logs it uses the configured folders,
    or else the mail that it was last given. Running it again with another --ham-cost or
    --max-fp-rate picks from the same search. Exit status 3 means no proposal, and says why.

    \b
    Examples:
      spamtune tune
      spamtune tune --ham ~/Maildir --spam ~/Maildir/.Junk --score-set 2
      spamtune tune --ham-log ham.log --spam-log spam.log --output scores.cf
      spamtune tune --ham-cost 30
    """
    from spamtune.report.outcome import outcome_to_json, print_outcome
    from spamtune.retune import retune
    from spamtune.siteconf.block import BEGIN, END
    from spamtune.store.database import open_database

    config = overridden(config, **settings)
    if output:
        check_output(config, output, is_block(BEGIN, END), force)
    with open_database(config.state_dir) as database:
        try:
            retuned = retune(database, config, inputs, tuple(_search_options(config)))
        except NoProposalError as error:
            if as_json:
                print_json({"reason": str(error), "trials": [], "proposal": None})
            raise
        report = _write_report(database, config, retuned)
    if output and retuned.proposal:
        _write_scores(output, retuned)
    if as_json:
        print_json(outcome_to_json(retuned) | {"report": report and str(report)})
    else:
        print_outcome(retuned)
        _print_next_steps(retuned, output, report)
    if not retuned.proposal:
        raise NoProposalError(f"no proposal. {retuned.outcome.reason}")


def _search_options(config: "Config") -> Iterator[str]:
    """What to type for the same search. Where no folders are configured, the mail is remembered."""
    context = click.get_current_context()
    needless = _NOT_OF_THE_SEARCH | (set() if config.folders.names_mail else _MAIL)
    for option in context.command.params:
        name, flag = option.name or "", option.opts[0]
        if name in needless or context.get_parameter_source(name) != ParameterSource.COMMANDLINE:
            continue
        for value in context.params[name] if option.multiple else [context.params[name]]:
            word = value.absolute() if isinstance(value, Path) else value
            yield flag if value is True else f"{flag} {plain(shlex.quote(str(word)))}"


def _write_scores(path: Path, retuned: "Retune") -> None:
    from spamtune.files import write_atomically
    from spamtune.siteconf.block import render

    assumes_learned = bool(retuned.proposal and retuned.proposal.teach)
    text = render(retuned.tuning, retuned.site.stock_rules, assumes_learned=assumes_learned)
    write_atomically(path.resolve(), text.encode(), mode=0o644)


def _write_report(
    database: "sqlite3.Connection", config: "Config", retuned: "Retune"
) -> Path | None:
    from spamtune.analyse.messages import stored_headings
    from spamtune.report.outcome import report_of
    from spamtune.report.page import REPORT_NAME
    from spamtune.store.state import write_state_file

    path = config.state_dir / REPORT_NAME
    if not (retuned.held_out or retuned.proposal):
        path.unlink(missing_ok=True)
        return None
    write_state_file(path, report_of(retuned, headings=stored_headings(database)))
    return path


def _print_next_steps(retuned: "Retune", output: Path | None, report: Path | None) -> None:
    if report:
        say()
        say(f"Report: {report}")
    if not retuned.proposal:
        return
    if output:
        say(f"Scores: {output}")
        if retuned.proposal.teach:
            say("They hold only once Bayes is taught, which `spamtune apply` does.")
    if retuned.proposal.is_local_only:
        say("Next: `spamtune diff` shows every change, and `sudo spamtune init` sets up this site.")
        return
    say("Next: `spamtune diff` shows every change, and `spamtune apply` puts the proposal live.")
