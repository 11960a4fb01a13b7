"""The cost of `tune`'s errors on mail that it never saw. A refusal counts as before."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.corpora import Corpus, Test, in_parallel, logs_split, parser, print_markdown, total
from spamtune.config import Config, Folders
from spamtune.model import Errors
from spamtune.tune.parameters import DEFAULTS, Parameters
from spamtune.tune.unseen import FIRST_CONTACT

SENDER_GROUPS = 4


@dataclass(frozen=True)
class Row:
    name: str
    tests: list[Test]
    ham_cost: float = 9
    is_fair: bool = True

    def cost(self, errors: Errors) -> float:
        """Where the test mail is all good, the number of messages lost."""
        return errors.cost(self.ham_cost) if errors.spam else errors.false_positives

    def show(self, errors: Errors) -> str:
        if not errors.spam:
            return f"{errors.false_positives} of {errors.ham:,}"
        return f"{self.cost(errors):g} ({errors.false_positives}/{errors.false_negatives})"

    def run(self, config: Config, parameters: Parameters = DEFAULTS) -> tuple[Errors, int]:
        """The errors, and how many proposals were refused."""
        config = replace(config, ham_cost=self.ham_cost, folders=Folders(fair_sample=self.is_fair))

        def result(test: Test) -> tuple[Errors, bool]:
            decision = test.decide(config, parameters)
            return test.errors(decision), bool(decision.reason)

        errors, refused = zip(*in_parallel(result, self.tests), strict=True)
        return total(errors), sum(refused)


def rows(corpora: Path, state_dir: Path) -> list[Row]:
    """Those of the corpora that are there; only the public one is needed."""
    public = Corpus(corpora / "public", state_dir)
    folds = [public.split(f"fold{k}", 2) for k in range(10)]
    found = [
        Row("public, ten folds, set 2", folds),
        Row("the same, without Bayes expiry", list(map(_without_expiry, folds))),
        Row("public, time, set 2", [public.split("time", 2)]),
        Row("public, time, set 0", [public.split("time", 0)]),
        Row("public, unseen newsletters lost", [public.split("unseen", 2)], is_fair=False),
        Row("public, unseen senders' mail lost", _without_senders(public), is_fair=False),
        Row("public, unseen non-list mail lost", [_only_lists(public)], is_fair=False),
    ]
    if (corpora / "csdmc").exists():
        csdmc = Corpus(corpora / "csdmc", state_dir)
        found += [Row(f"csdmc, time, set {n}", [csdmc.split("time", n)]) for n in (2, 0)]
    if (logs := corpora / "production/time").exists():
        found.append(Row("production, time, set 3", [logs_split(logs, state_dir)]))
    return found


def _without_expiry(test: Test) -> Test:
    rules = test.site.stock_rules
    settings = {**rules.settings, "bayes_auto_expire": "0"}
    return replace(test, site=replace(test.site, stock_rules=replace(rules, settings=settings)))


def _without_senders(corpus: Corpus) -> list[Test]:
    """Deal the lists and senders of good mail out by size, and leave out each hand in turn."""
    matrix = corpus.matrices[2]
    senders, sizes = np.unique(matrix.senders[~matrix.is_spam], return_counts=True)
    by_size = senders[np.argsort(-sizes, kind="stable")]
    hands = [np.isin(matrix.senders, by_size[k::SENDER_GROUPS]) for k in range(SENDER_GROUPS)]
    return [corpus.divide(~hand | matrix.is_spam, hand & ~matrix.is_spam, 2) for hand in hands]


def _only_lists(corpus: Corpus) -> Test:
    matrix = corpus.matrices[2]
    unseen = FIRST_CONTACT.members(matrix) & ~matrix.is_spam
    return corpus.divide(~unseen, unseen, 2)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--algorithm", default="auto")
    options = arguments.parse_args()
    seeds = range(options.seeds)
    table = [["Test", "Before", *(f"Seed {seed}" for seed in seeds), "Median", "Refused"]]
    for row in rows(options.corpora, options.state_dir):
        runs = [row.run(Config(algorithm=options.algorithm, seed=seed)) for seed in seeds]
        stock = total(test.errors() for test in row.tests)
        median = np.median([row.cost(errors) for errors, _ in runs])
        refused = f"{sum(count for _, count in runs)} of {len(runs) * len(row.tests)}"
        table.append(
            [row.name, *map(row.show, [stock, *(e for e, _ in runs)]), f"{median:g}", refused]
        )
    print_markdown(table)


if __name__ == "__main__":
    main()
