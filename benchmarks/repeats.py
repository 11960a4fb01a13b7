"""Show what repeated messages do to the first paper's cross-validated NSGA-II result.

    python -m benchmarks.repeats CORPUS --state-dir DIR [--runs 3]

CORPUS is a directory with ham/ and spam/. The paper counts 9,349 results for a corpus of 6,047
messages. This repeats messages at random until each class has grown as the paper's did, and lets
the folds part a message from its repeat.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from spamtune.config import Config
from spamtune.evidence.gather import gather
from spamtune.model import Inputs
from spamtune.output import print_table
from spamtune.store.database import open_database
from spamtune.study.compare import play
from spamtune.study.plan import Corpus, Request

# The paper's Table 4 against its corpus.
REPEATED_SHARE = {False: 6951 / 4150 - 1, True: 2398 / 1897 - 1}


def ungrouped(matrix):
    return replace(matrix, duplicates=np.arange(len(matrix)))


def with_repeats(matrix):
    rng = np.random.default_rng(0)
    rows = [np.arange(len(matrix))]
    for label, share in REPEATED_SHARE.items():
        members = np.flatnonzero(matrix.is_spam == label)
        rows.append(rng.choice(members, round(share * len(members)), replace=False))
    return ungrouped(matrix.take(np.concatenate(rows)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--state-dir", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    config = Config(state_dir=arguments.state_dir, score_set=2, ham_cost=1)
    inputs = Inputs(ham=(arguments.corpus / "ham",), spam=(arguments.corpus / "spam",))
    plan = Request(("nsga2",), ("folds",), arguments.runs, folds=10, restart=True)
    rows = []
    with open_database(config.state_dir) as database:
        gathered = gather(database, config, inputs)
        matrix = gathered.matrices[2]
        for title, evidence in (
            ("Near-duplicates kept in one fold", matrix),
            ("Folds at random", ungrouped(matrix)),
            ("Folds at random, with repeats", with_repeats(matrix)),
        ):
            corpus = Corpus(config, gathered.site.stock_rules, evidence)
            (standing,) = play(database, plan, corpus)["folds"]
            errors = (f"{standing.mean(m):.1f}" for m in ("false_positives", "false_negatives"))
            rows.append([title, f"{len(evidence):,}", *errors, f"{standing.mean('error'):.2%}"])
    print_table(["", "Messages", "FP", "FN", "Errors"], rows, "lrrrr")


if __name__ == "__main__":
    main()
