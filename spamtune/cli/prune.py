"""`spamtune prune`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from spamtune.cli._options import (
    PATH,
    Number,
    common_options,
    ham_cost_option,
    input_options,
    overridden,
    scan_options,
    score_set_option,
    seed_option,
)
from spamtune.cli._outputs import check_output, force_option, is_block
from spamtune.errors import NoProposalError, UsageError
from spamtune.output import print_json, say
from spamtune.study import require_extra

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.evidence.gather import Evidence
    from spamtune.model import Inputs
    from spamtune.prune.classifiers import Selection
    from spamtune.prune.pruning import Aim, Pruning

log = logging.getLogger(__name__)

MOST_FOLDS = 20


@click.command("prune")
@click.argument("table", type=PATH, required=False)
@common_options
@scan_options
@input_options
@score_set_option
@click.option(
    "--save",
    type=Number(1, 100),
    default=40,
    metavar="PERCENT",
    help="Stop at this estimated saving of scan time (default: 40).",
)
@click.option(
    "--tolerance",
    type=Number(0, 100),
    default=5,
    metavar="PERCENT",
    help="How much more the errors may cost than today (default: 5).",
)
@click.option(
    "--sample",
    type=click.IntRange(20),
    default=300,
    metavar="N",
    help="Held-out messages to rescan in SpamAssassin (default: 300).",
)
@click.option(
    "--folds",
    type=click.IntRange(0, MOST_FOLDS),
    default=5,
    metavar="K",
    help="Folds for the five classifiers; 0 skips them (default: 5).",
)
@click.option("--old-mail", is_flag=True, help="Propose even if the spam is over six months old.")
@click.option("--label", metavar="COLUMN", help="The column of TABLE that says spam or ham.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="A column of TABLE to leave out.")
@ham_cost_option
@seed_option
@click.option("--output", type=PATH, help="Write the pruning as a .cf file, if it passes.")
@force_option
def command(
    config: "Config",
    as_json: bool,
    inputs: "Inputs",
    table: Path | None,
    score_set: int | None,
    save: float,
    tolerance: float,
    sample: int,
    folds: int,
    old_mail: bool,
    label: str | None,
    ignore: tuple[str, ...],
    ham_cost: float | None,
    seed: int | None,
    output: Path | None,
    force: bool,
) -> None:
    """Find the rules that your mail does not need, to scan faster.

    Nothing changes until you install the file that --output writes. Given
    TABLE, in CSV or ARFF, it selects among that table's features instead.

    \b
    Examples:
      spamtune prune --output pruned.cf
      spamtune prune --ham ham/ --spam spam/ --save 25 --tolerance 2
      spamtune prune features.arff --label class
    """
    from spamtune.model import Inputs
    from spamtune.prune.pruning import Aim

    config = overridden(config, score_set=score_set, ham_cost=ham_cost, seed=seed)
    if folds == 1 or (table and not folds):
        raise UsageError("--folds must be 2 or more; with mail, 0 skips the classifiers")
    if table and (output or inputs != Inputs()):
        raise UsageError(
            f"the table {table} has no rules to prune; give it without mail or --output"
        )
    if table:
        require_extra("a feature table", "scikit-learn", "liac-arff")
        _study_table(table, label, ignore, folds, config.seed, as_json)
    elif label or ignore:
        raise UsageError("--label and --ignore name columns of a table; give its file too")
    else:
        if output:
            _check_output(config, output, force)
        aim = Aim(save / 100, tolerance / 100, sample, old_mail)
        _prune(config, inputs, aim, folds and _possible_folds(folds), output, as_json)


def _possible_folds(folds: int) -> int:
    """A pruning does not rest on the classifiers, so unless asked for they can be left out."""
    try:
        require_extra("the table of classifiers", "scikit-learn")
    except UsageError as error:
        if click.get_current_context().get_parameter_source("folds") != ParameterSource.DEFAULT:
            raise
        log.warning("Going on with --folds 0, since %s.", error)
        return 0
    return folds


def _study_table(
    table: Path, label: str | None, ignore: tuple[str, ...], folds: int, seed: int, as_json: bool
) -> None:
    from spamtune.prune.classifiers import study_selection
    from spamtune.prune.show import show_selection
    from spamtune.prune.table import read_table

    features, notes = read_table(table, label, ignore, seed)
    for note in notes:
        log.warning("%s", note)
    selection = study_selection(features, folds, seed)
    if as_json:
        print_json({"selection": asdict(selection), "pruning": None})
    else:
        show_selection(selection, "feature")


def _study_rules(gathered: "Evidence", folds: int, seed: int) -> "Selection":
    from spamtune.prune.classifiers import study_selection
    from spamtune.prune.selection import rule_features

    # Without Bayes, whose hits on each fold would come from the other folds' labels.
    plain = gathered.matrices[min(gathered.matrices)]
    return study_selection(rule_features(plain, gathered.site.stock_rules, seed), folds, seed)


def _prune(
    config: "Config", inputs: "Inputs", aim: "Aim", folds: int, output: Path | None, as_json: bool
) -> None:
    from spamtune.evidence.gather import gather
    from spamtune.files import write_atomically
    from spamtune.prune.pruning import as_file, prune, refuse_if_pruned
    from spamtune.prune.show import show_pruning, show_selection
    from spamtune.store.database import open_database

    refuse_if_pruned(config)
    with open_database(config.state_dir) as database:
        gathered = gather(database, config, inputs).on_the_same_mail()
        for note in gathered.notes:
            log.warning("%s", note)
        selection = _study_rules(gathered, folds, config.seed) if folds else None
        if selection and not as_json:
            show_selection(selection, "scored rule")
            say()
        pruning = prune(database, config, gathered, aim)
    if output and not pruning.reason:
        text = as_file(config, gathered.site, pruning.removed, pruning.score_sets)
        write_atomically(output.resolve(), text, mode=0o644)
    if as_json:
        print_json({"selection": selection and asdict(selection), "pruning": asdict(pruning)})
    else:
        show_pruning(pruning, config.ham_cost)
        _print_next_steps(config, pruning, output)
    if output and pruning.reason:
        raise NoProposalError(f"no pruning is proposed. {pruning.reason}")


def _check_output(config: "Config", output: Path, force: bool) -> None:
    from spamtune.prune.zeros import BEGIN, END

    if output.resolve().parent == config.site_dir.resolve():
        raise UsageError(
            f"a file in {config.site_dir} would go live unread; write it elsewhere, then install it"
        )
    check_output(config, output, is_block(BEGIN, END), force)


def _print_next_steps(config: "Config", pruning: "Pruning", output: Path | None) -> None:
    from spamtune.prune.zeros import install_path

    if pruning.reason:
        if not output:
            say(f"No pruning is proposed. {pruning.reason}")
    elif output:
        say(
            f"Next: copy {output} to {install_path(config)} and reload SpamAssassin. "
            "Deleting it undoes that."
        )
    else:
        say("Next: run this again with --output FILE, to get a .cf file to install.")
