"""What each ingredient of `auto` contributes: the accuracy benchmark with one taken out."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

from benchmarks.accuracy import rows
from benchmarks.corpora import parser, print_markdown
from spamtune.config.schema import Config
from spamtune.optimise import space
from spamtune.optimise.auto import candidates, generate, recipes, search, weights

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


_NEVER_SILENT = tuple(replace(recipe, silence=0) for recipe in recipes.RECIPES)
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
    "All recipes but the first": [(search, "RECIPES", recipes.RECIPES[:1])],
    "Evolving on earlier rounds": [(search._Test, "errors", lambda _, g: np.zeros((len(g), 2)))],
    "The cap on undecided Bayes": [(space, "_MOST_FOR_UNDECIDED_BAYES", 1.2)],
    "Stand-ins for missing kinds of mail": [(weights, "_STAND_IN_WEIGHT", 0)],
}


def main() -> None:
    options = parser(__doc__).parse_args()
    every = rows(options.corpora, options.state_dir)
    chosen = [every[at] for at in COLUMNS.values()]
    table = [["Without", *COLUMNS]]
    for name, changes in WITHOUT.items():
        for change in changes:
            patch.object(*change).start()
        table.append([name, *(f"{row.cost(row.run(Config())[0]):g}" for row in chosen)])
        patch.stopall()
    print_markdown(table)


if __name__ == "__main__":
    main()
