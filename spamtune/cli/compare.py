"""`spamtune compare`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import (
    PATH,
    cluster_options,
    common_options,
    ham_cost_option,
    input_options,
    overridden,
    scan_options,
    score_set_option,
    seed_option,
)
from spamtune.cli._outputs import RESULTS_NAME, check_study_directory, force_option, remember_output
from spamtune.errors import UsageError

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.model import Inputs

log = logging.getLogger(__name__)

MOST_RUNS = 1000
MOST_FOLDS = 100

_SCHEMES = ("whole", "folds", "time", "pooled")


@click.command("compare")
@common_options
@scan_options
@cluster_options
@input_options
@score_set_option
@click.option(
    "--algorithms",
    default="auto,nsga2,spea2,grindstone",
    show_default=True,
    metavar="A,B",
    help="Any of auto, nsga2, spea2, ssnsga2, smsemoa, nsga3, cmaes, grindstone, saga, "
    "perceptron, logistic, svm and satrain.",
)
@click.option(
    "--rivals",
    default="stock",
    show_default=True,
    metavar="A,B",
    help="Any of stock, bayes, spambayes, crm114 and bogofilter.",
)
@click.option(
    "--verdicts",
    type=PATH,
    multiple=True,
    help="An outside filter's verdicts: a CSV file of message and spam or ham.",
)
@click.option(
    "--schemes",
    metavar="A,B",
    help="How to hold mail out: folds (default), time, pooled, or whole for not at all.",
)
@click.option(
    "--folds",
    type=click.IntRange(0, MOST_FOLDS),
    default=10,
    show_default=True,
    metavar="K",
    help="Folds to cross-validate by; 0 for none.",
)
@click.option(
    "--runs",
    type=click.IntRange(1, MOST_RUNS),
    default=3,
    show_default=True,
    metavar="N",
    help="Seeds for each algorithm.",
)
@ham_cost_option
@seed_option
@click.option("--output", type=PATH, help="Write tables and plots into this directory.")
@force_option
@click.option("--restart", is_flag=True, help="Do again the fits that are already done.")
def command(
    config: "Config",
    as_json: bool,
    inputs: "Inputs",
    score_set: int | None,
    algorithms: str,
    rivals: str,
    verdicts: tuple[Path, ...],
    schemes: str | None,
    folds: int,
    runs: int,
    ham_cost: float | None,
    seed: int | None,
    output: Path | None,
    force: bool,
    restart: bool,
) -> None:
    """Compare tuning algorithms and other filters on your mail.

    Each algorithm has its paper's settings. Nothing is proposed or changed.
    An interrupted comparison goes on where it stopped.

    \b
    Examples:
      spamtune compare --ham ham/ --spam spam/ --output results/
      spamtune compare --algorithms nsga2,spea2 --runs 30 --folds 0
      spamtune compare --algorithms auto,satrain --schemes time,pooled \\
          --rivals stock,crm114,bogofilter --verdicts gmail.csv
    """
    from spamtune.output import print_json
    from spamtune.store.database import open_database
    from spamtune.study import require_extra
    from spamtune.study.compare import compare, show_comparison
    from spamtune.study.contenders import CONTENDERS
    from spamtune.study.plan import Request

    config = overridden(config, score_set=score_set, ham_cost=ham_cost, seed=seed)
    outside = {path.stem: path for path in verdicts}
    if len(outside) < len(verdicts) or outside.keys() & CONTENDERS.keys():
        raise UsageError("an outside filter goes by its file's name; give each a name of its own")
    names = (*_listed(f"{algorithms},{rivals}", "algorithm or rival", list(CONTENDERS)), *outside)
    if not names:
        raise UsageError("there is nothing to compare; give --algorithms or --rivals")
    plan = Request(names, _schemes(schemes, folds), runs, folds, outside, restart)
    if output:
        require_extra("--output", "matplotlib")
        check_study_directory(config, output, force)
    with open_database(config.state_dir) as database:
        comparison = compare(database, config, inputs, plan)
    if as_json:
        print_json(comparison.as_json())
    else:
        show_comparison(comparison, plan)
    if output:
        for name in (RESULTS_NAME, "mailboxes.csv"):
            remember_output(config.state_dir, output / name)
        comparison.write(output)
        log.info("Tables and plots are in %s", output)


def _schemes(text: str | None, folds: int) -> tuple[str, ...]:
    if folds == 1:
        raise UsageError("--folds must be 2 or more, or 0 for no cross-validation")
    schemes = _listed(text or "", "scheme", _SCHEMES) or ("folds",)
    return tuple(dict.fromkeys("whole" if s == "folds" and not folds else s for s in schemes))


def _listed(text: str, kind: str, known: Sequence[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.lower().replace(",", " ").split()))
    for name in names:
        if name not in known:
            raise UsageError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
    return names
