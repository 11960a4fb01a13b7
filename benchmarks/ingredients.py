"""What each ingredient of `auto` contributes: the accuracy benchmark with one taken out."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

from benchmarks.accuracy import Row, rows
from benchmarks.corpora import Corpus, Test, parser, print_markdown
from benchmarks.robustness import mislabelled
from spamtune.config import Config
from spamtune.optimise import space
from spamtune.scoring.totals import totals
from spamtune.tune import blend as search
from spamtune.tune import fit
from spamtune.tune import fit as weights
from spamtune.tune import generated as candidates
from spamtune.tune import generated as generate

COLUMNS = {
    "Ten folds": 0,
    "Time, set 2": 1,
    "Time, set 0": 2,
    "Production": 5,
    "Newsletters": 6,
    "Other senders": 7,
    "Non-list mail": 8,
}


def _unproven_signs(_space, metas, matrix, _weights):
    hits = generate.generated_hits(matrix, metas)
    return np.sign(hits[matrix.is_spam].mean(axis=0) - hits[~matrix.is_spam].mean(axis=0))


_NEVER_SILENT = tuple(replace(recipe, silence=0) for recipe in fit.RECIPES)
_TIMELESS = tuple(recipe for recipe in fit.RECIPES if not recipe.recency)
WITHOUT = {
    "Nothing": [],
    "Splitting Bayes at 0.5": [(candidates, "_FINE_EDGES", ())],
    "Metas for signs of spam": [(generate, "MOST_SPAM_SIGNS", 0)],
    "Tallies of signs of good mail": [(generate, "MOST_HAM_SIGNS", 0)],
    "Proving each sign on later mail": [(generate, "_proven_signs", _unproven_signs)],
    "Fitting as if Bayes were silent": [
        (search, "RECIPES", _NEVER_SILENT),
        (generate, "_SCREENING", replace(generate._SCREENING, silence=0)),
    ],
    "All recipes but the first": [(search, "RECIPES", fit.RECIPES[:1])],
    "The recipe that favours recent mail": [(search, "RECIPES", _TIMELESS)],
    "Evolving on earlier rounds": [(search._Test, "errors", lambda _, g: np.zeros((len(g), 2)))],
    "The cap on undecided Bayes": [(space, "_MOST_FOR_UNDECIDED_BAYES", 1.2)],
    "Stand-ins for missing kinds of mail": [(weights, "_STAND_IN_WEIGHT", 0)],
    "Doubting misfiled mail": [(weights, "label_belief", lambda *_: 1)],
    "The cap on a campaign's weight": [(weights, "_LARGEST_CAMPAIGN", 10**9)],
}


def _with_a_flood(test: Test) -> Test:
    """The spam that looks most like good mail arrives a thousand times."""
    train = test.train
    mildest = np.where(train.is_spam, totals(train, test.site.stock_rules), np.inf).argmin()
    return replace(test, train=train.take(np.r_[np.arange(len(train)), [mildest] * 1000]))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=WITHOUT, default=WITHOUT)
    options = arguments.parse_args()
    public = Corpus(options.corpora / "public", options.state_dir)
    every = rows(options.corpora, options.state_dir)
    chosen = [every[at] for at in COLUMNS.values()]
    chosen += [
        Row(
            "5% misfiled",
            [mislabelled(0.05, public, 0, np.random.default_rng(n)) for n in range(4)],
        ),
        Row("A flood", [_with_a_flood(public.split("time", 0))]),
    ]
    table = [["Without", *COLUMNS, *(row.name for row in chosen[len(COLUMNS) :])]]
    for name in options.only:
        for change in WITHOUT[name]:
            patch.object(*change).start()
        table.append([name, *(f"{row.cost(row.run(Config())[0]):g}" for row in chosen)])
        patch.stopall()
    print_markdown(table)


if __name__ == "__main__":
    main()
