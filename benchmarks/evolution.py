"""Time the multi-objective algorithms against pymoo's, at the first paper's settings.

    python -m benchmarks.evolution CORPUS [--seeds 10] [--evaluations 25000]

CORPUS is a directory with ham.log and spam.log. Both sides get the same problem and the same
function to count errors. pymoo's SMS-EMOA breeds 100 children at a time unless told otherwise;
`--steady` makes it breed one, as the paper and spamtune do, which takes it minutes.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import moocore
import numpy as np
from scipy.stats import mannwhitneyu
from threadpoolctl import threadpool_limits

from spamtune.config import Config
from spamtune.evidence.masscheck import read_logs
from spamtune.optimise.algorithms import ALGORITHMS
from spamtune.optimise.evolution import Search
from spamtune.optimise.problem import build_problem
from spamtune.output import print_table
from spamtune.siteconf.site import read_site
from spamtune.study.contenders import PAPER_SCORE_LIMIT, within
from tests.support.zdt import pymoo_front


def paper_problem(corpus):
    with tempfile.TemporaryDirectory() as state_dir:
        config = Config(state_dir=Path(state_dir))
        stock_rules = read_site(config).stock_rules
    matrix, _ = read_logs([corpus / "ham.log"], [corpus / "spam.log"], stock_rules)
    return within(build_problem(matrix, stock_rules, config), PAPER_SCORE_LIMIT)


def our_front(name, problem, *, evaluations, seed):
    rng = np.random.default_rng(seed)
    return problem.errors(ALGORITHMS[name](problem, evaluations=evaluations, rng=rng))


def race(sides, problem, seeds, evaluations):
    """Seconds and hypervolumes, each as sides x seeds. The sides take turns."""
    seconds, hypervolumes = np.zeros((2, len(sides), seeds))
    for seed in range(seeds):
        for side, run in enumerate(sides):
            started = time.process_time()
            front = run(evaluations=evaluations, seed=seed)
            seconds[side, seed] = time.process_time() - started
            rates = front / [problem.ham.sum(), problem.spam.sum()]
            hypervolumes[side, seed] = moocore.hypervolume(rates, ref=[1, 1])
    return seconds, hypervolumes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--evaluations", type=int, default=25_000)
    parser.add_argument("--steady", action="store_true")
    arguments = parser.parse_args()
    problem = paper_problem(arguments.corpus)
    search = Search(problem.errors, problem.lower, problem.upper)
    print(f"{len(problem.names)} rules, {len(problem.ham):,} distinct rows; medians of each run")
    rows = []
    for name in "nsga2", "spea2", "smsemoa":
        brood = 1 if arguments.steady and name == "smsemoa" else None
        sides = partial(our_front, name, problem), partial(pymoo_front, name, search, brood=brood)
        seconds, hypervolumes = race(sides, problem, arguments.seeds, arguments.evaluations)
        ours, theirs = np.median(seconds, axis=1)
        rows.append(
            [
                name,
                f"{ours:.2f} s",
                f"{theirs:.2f} s",
                f"{theirs / ours:.1f}x",
                *(f"{value:.4f}" for value in np.median(hypervolumes, axis=1)),
                f"{mannwhitneyu(*hypervolumes).pvalue:.2f}",
            ]
        )
    headings = ["", "spamtune", "pymoo", "Faster", "Hypervolume", "pymoo's", "p"]
    print_table(headings, rows, "lrrrrrr")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
