"""What each ingredient of `auto` contributes: the accuracy benchmark with one taken out."""

from dataclasses import replace

from benchmarks.accuracy import Row, rows
from benchmarks.corpora import Corpus, parser, print_markdown
from benchmarks.habits import mailbox
from spamtune.config import Config
from spamtune.tune.parameters import DEFAULTS

COLUMNS = {"Time, set 2": 1, "Time, set 0": 2, "Newsletters": 3}
WITHOUT = {
    "Nothing": {},
    "Splitting Bayes at 0.5": {"fine_edges": ()},
    "Metas for signs of spam": {"most_spam_signs": 0},
    "Tallies of signs of good mail": {"most_ham_signs": 0},
    "Fitting as if Bayes were silent": {
        "recipes": tuple(replace(recipe, silence=0) for recipe in DEFAULTS.recipes),
        "screening": replace(DEFAULTS.screening, silence=0),
    },
    "All recipes but the first": {"recipes": DEFAULTS.recipes[:1]},
    "Leaving out idle changes": {"smallest_change": 0, "smallest_effect": 0},
    "Stand-ins for missing kinds of mail": {"fewest_stand_ins": 10**9},
    "Weighing weak labels": {"label_rounds": 0},
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=WITHOUT, default=WITHOUT)
    options = arguments.parse_args()
    every = rows(options.corpora, options.state_dir)
    public = Corpus(options.corpora / "public", options.state_dir)
    chosen = [every[at] for at in COLUMNS.values()]
    chosen.append(Row("Mailbox", [mailbox(public, 0.7, 0.3, seed=0)], is_fair=False))
    table = [["Without", *COLUMNS, "Mailbox, 70/30"]]
    for name in options.only:
        parameters = replace(DEFAULTS, **WITHOUT[name])
        costs = (row.cost(row.run(Config(), parameters)[0]) for row in chosen)
        table.append([name, *(f"{cost:g}" for cost in costs)])
    print_markdown(table)


if __name__ == "__main__":
    main()
