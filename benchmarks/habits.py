"""The cost of errors before `apply` and after, with the labels that users leave.

The training mail is delivered under the stock scores without Bayes. Users then report some of the
missed spam and rescue some of the lost good mail; "70/30" gives those two shares.
"""

from dataclasses import replace

import numpy as np

from benchmarks.accuracy import Row
from benchmarks.corpora import Corpus, Test, parser, print_markdown, total
from spamtune.config import Config
from spamtune.model import Basis
from spamtune.scoring.matrix import Mask
from spamtune.scoring.totals import margins

OTHER_HAM = 300  # that an admin adds to a Junk button's corrections
DRAWS = 20


def corrected(flagged: Mask, is_spam: Mask, reported: float, rescued: float, rng) -> Mask:
    share = np.where(flagged, rescued, reported)
    return (flagged != is_spam) & (rng.random(len(flagged)) < share)


def _delivered(corpus: Corpus, reported: float, rescued: float, rng) -> tuple[Test, Mask, Mask]:
    test = corpus.split("time", 2)
    mail = corpus.matrices[0].take(test.train)
    flagged = margins(mail, corpus.site.stock_rules) >= 0
    return test, flagged, corrected(flagged, mail.is_spam, reported, rescued, rng)


def mailbox(corpus: Corpus, reported: float, rescued: float, seed: int) -> Test:
    test, flagged, moved = _delivered(corpus, reported, rescued, np.random.default_rng(seed))
    return test.with_labels(is_spam=flagged != moved, flagged=flagged, bases=Basis.PLACED)


def corrections(corpus: Corpus, reported: float, rescued: float, seed: int) -> Test:
    rng = np.random.default_rng(seed)
    test, flagged, kept = _delivered(corpus, reported, rescued, rng)
    ordinary = np.flatnonzero(~flagged & ~corpus.matrices[0].is_spam[test.train])
    kept[rng.permutation(ordinary)[:OTHER_HAM]] = True
    return replace(test.with_labels(flagged=flagged), train=test.train[kept])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    options = arguments.parse_args()
    public = Corpus(options.corpora / "public", options.state_dir)
    seeds = range(options.seeds)
    table = [["Labels", "Before", *(f"Seed {seed}" for seed in seeds)]]
    for name, make in (
        ("public, mailbox, 70/30", lambda seed: mailbox(public, 0.7, 0.3, seed)),
        ("public, mailbox, 40/0", lambda seed: mailbox(public, 0.4, 0, seed)),
        ("public, corrections, 70/30", lambda seed: corrections(public, 0.7, 0.3, seed)),
        ("public, corrections, 100/100", lambda seed: corrections(public, 1, 1, seed)),
        ("public, true labels", lambda seed: public.split("time", 2)),
    ):
        runs = [Row(name, [make(seed)], is_fair=False) for seed in seeds]
        before = total(test.errors() for test in runs[0].tests)
        after = (row.run(Config(seed=seed))[0] for seed, row in zip(seeds, runs, strict=True))
        table.append([name, *map(runs[0].show, [before, *after])])
    print_markdown(table)
    for shares in ((0.7, 0.3), (1, 1)):
        draws = (corrections(public, *shares, seed) for seed in range(DRAWS))
        errors = [test.errors(test.decide(Config())) for test in draws]
        lost, costs = [e.false_positives for e in errors], [e.cost(9) for e in errors]
        print(f"{DRAWS} draws of corrections, {shares}: at most {max(lost)} good messages lost,")
        print(f"costs from {min(costs):g} to {max(costs):g}, median {np.median(costs):g}")


if __name__ == "__main__":
    main()
