"""The ways of dividing mail into what a contender learns from and what it is judged on."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from spamtune.errors import UsageError
from spamtune.model.evidence import HitMatrix, Ints, Mask
from spamtune.study.plan import Corpus, Plan
from spamtune.verdict.metrics import by_mailbox
from spamtune.verdict.splits import grouped_folds, time_blocks

TRAINING_SHARE = 0.7  # going forward in time


@dataclass(frozen=True, eq=False)
class Split:
    train: Ints
    test: Ints
    is_held_out: bool = True


def splits_by_run(scheme: str, plan: Plan, corpus: Corpus) -> list[list[Split]]:
    """Only the pooled scheme draws new splits for each run; the others' runs share theirs."""
    matrix, seed = corpus.matrix, corpus.config.seed
    # Everyone is judged on the same mail, so it needs a verdict from every outside filter.
    judged = ~np.isnan(sum(corpus.outside.values(), np.zeros(len(matrix))))

    def usable(splits: Iterable[Split]) -> list[Split]:
        return _checked(scheme, [replace(s, test=s.test[judged[s.test]]) for s in splits], matrix)

    if scheme == "pooled":
        generators = (np.random.default_rng([seed, run]) for run in range(plan.runs))
        return [usable([_pooled(matrix, rng)]) for rng in generators]
    if scheme == "folds":
        rng = np.random.default_rng(seed)
        fold = grouped_folds(matrix.duplicates, matrix.is_spam, plan.folds, rng)
        splits = [_holding_out(fold == number) for number in range(plan.folds)]
    elif scheme == "time":
        splits = [_forward(matrix)]
    else:
        splits = [Split(np.arange(len(matrix)), np.arange(len(matrix)), is_held_out=False)]
    return [usable(splits)] * plan.runs


def _holding_out(test: Mask) -> Split:
    return Split(np.flatnonzero(~test), np.flatnonzero(test))


def _forward(matrix: HitMatrix) -> Split:
    if 2 * np.count_nonzero(matrix.received) < len(matrix):
        raise UsageError("most of this mail has no date, so use a scheme other than time")
    return _holding_out(time_blocks(matrix, [TRAINING_SHARE]) == 1)


def _pooled(matrix: HitMatrix, rng: np.random.Generator) -> Split:
    """From each owner, as much ham as spam: half of the smaller class (Seewald, section 4)."""
    drawn = []
    for rows in owners(matrix).values():
        classes = rows[matrix.is_spam[rows]], rows[~matrix.is_spam[rows]]
        half = min(map(len, classes)) // 2
        drawn += [rng.permutation(members)[:half] for members in classes]
    train = np.sort(np.concatenate(drawn))
    return Split(train, np.flatnonzero(~np.isin(matrix.duplicates, matrix.duplicates[train])))


def owners(matrix: HitMatrix) -> dict[str, Ints]:
    """The rows of each owner: the nearest directory with both ham and spam in or below it."""
    mailboxes = {PurePath(name): rows for name, rows in by_mailbox(matrix).items()}
    labels_below: dict[PurePath, set[bool]] = defaultdict(set)
    for path, rows in mailboxes.items():
        for directory in path, *path.parents:
            labels_below[directory].update(np.unique(matrix.is_spam[rows]))
    found = defaultdict(list)
    for path, rows in mailboxes.items():
        nearest = (str(d) for d in (path, *path.parents) if len(labels_below[d]) == 2)
        found[next(nearest, "")].append(rows)
    return {owner: np.concatenate(rows) for owner, rows in found.items()}


def _checked(scheme: str, splits: list[Split], matrix: HitMatrix) -> list[Split]:
    splits = [split for split in splits if len(split.test)]
    if not splits or any(len(np.unique(matrix.is_spam[split.train])) < 2 for split in splits):
        raise UsageError(
            f"too little mail for the {scheme} scheme, which needs ham and spam to learn from and "
            "other mail to judge; add mail, or use --folds 0"
        )
    return splits
