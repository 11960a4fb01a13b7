"""Tune on small, lopsided and mislabelled mail, and count the proposals that do harm."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array, hstack

from benchmarks.corpora import Corpus, Test, in_parallel, parser, print_markdown
from spamtune.config import Config
from spamtune.model import Rule, SiteRules

HAM_COST = 9
LEAST_FOR_BAYES = 200
Spoil = Callable[[Corpus, int, np.random.Generator], Test | None]


def sampled(ham: int | None, spam: int | None, corpus: Corpus, score_set: int, rng) -> Test | None:
    """None is all of a class; a negative size is that many times fewer than the other."""
    is_spam, train = corpus.matrices[0].is_spam, corpus.side("time", "train")
    pools = [np.flatnonzero(train & ~is_spam), np.flatnonzero(train & is_spam)]
    sizes = [
        len(pool) if size is None else size if size > 0 else len(other) // -size
        for size, pool, other in zip((ham, spam), pools, pools[::-1], strict=True)
    ]
    too_many = any(size > len(pool) for size, pool in zip(sizes, pools, strict=True))
    if too_many or (score_set and min(sizes) < LEAST_FOR_BAYES):
        return None
    chosen = np.zeros(len(train), dtype=bool)
    for size, pool in zip(sizes, pools, strict=True):
        chosen[rng.choice(pool, size, replace=False)] = True
    return corpus.divide(chosen, corpus.side("time", "test"), score_set)


def mislabelled(share: float | None, corpus: Corpus, score_set: int, rng) -> Test:
    """A share of None shuffles the labels."""
    test = corpus.split("time", score_set)
    labels = corpus.matrices[0].is_spam[test.train]
    wrong = rng.random(len(labels)) < (share or 0)
    return test.with_labels(is_spam=rng.permutation(labels) if share is None else labels ^ wrong)


def blocked_list(corpus: Corpus, score_set: int, rng) -> Test:
    """A list answers yes to every query while the mail is collected, and is mended afterwards."""
    test = corpus.split("time", score_set)
    stock_rules = test.site.stock_rules
    rule = Rule("RCVD_IN_A_LIST", "header", "", (2.0, 2.0, 2.0, 2.0))
    site = SiteRules.untuned(replace(stock_rules, rules={**stock_rules.rules, rule.name: rule}))
    is_hit = csr_array(corpus.side("time", "train")[:, None].astype(np.int32))
    matrices = {
        each: replace(m, names=(*m.names, rule.name), hits=hstack([m.hits, is_hit], format="csr"))
        for each, m in test.matrices.items()
    }
    return replace(test, site=site, matrices=matrices)


SPOILS: dict[str, Spoil] = {
    **{f"{size:,} a class": partial(sampled, size, size) for size in (50, 200, 1000)},
    "all": partial(sampled, None, None),
    "20 spam to 1 ham": partial(sampled, -20, None),
    "20 ham to 1 spam": partial(sampled, None, -20),
    "2% wrong labels": partial(mislabelled, 0.02),
    "5% wrong labels": partial(mislabelled, 0.05),
    "a rule that hits everything": blocked_list,
    "shuffled labels": partial(mislabelled, None),
}


def _costs(spoil: Spoil, case: tuple[Corpus, int, int]) -> tuple[float, float | None] | None:
    corpus, score_set, seed = case
    test = spoil(corpus, score_set, np.random.default_rng(seed))
    if test is None:
        return None
    decision = test.decide(Config(seed=seed, ham_cost=HAM_COST))
    after = None if decision.reason else test.errors(decision).cost(HAM_COST)
    return test.errors().cost(HAM_COST), after


def _rows(corpora: list[Corpus], seeds: int) -> Iterator[list[object]]:
    cases = [(c, s, seed) for c in corpora for s in (0, 2) for seed in range(seeds)]
    for name, spoil in SPOILS.items():
        runs = [run for run in in_parallel(partial(_costs, spoil), cases) if run]
        accepted = [(stock, tuned) for stock, tuned in runs if tuned is not None]
        worse = sum(tuned > stock for stock, tuned in accepted)
        stock, tuned = np.sum(accepted, axis=0) if accepted else (0, 0)
        yield [name, len(runs), len(accepted), worse, f"{tuned / stock:.0%}" if stock else "-"]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=5)
    options = arguments.parse_args()
    corpora = [Corpus(options.corpora / name, options.state_dir) for name in ("public", "csdmc")]
    heading = ["Training mail", "Runs", "Accepted", "Worse than before", "Their cost, of before's"]
    print_markdown([heading, *_rows(corpora, options.seeds)])


if __name__ == "__main__":
    main()
