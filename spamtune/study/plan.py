"""What a comparison is made of: its request, its splits and its results."""

import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path, PurePath
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from spamtune.config import Config
from spamtune.errors import UsageError
from spamtune.model import RuleSet
from spamtune.scoring.matrix import Floats, HitMatrix, Ints, Mask
from spamtune.scoring.metrics import by_mailbox, grouped_folds, time_blocks

# --- What a comparison is asked to do, and the evidence that it works on.


@dataclass(frozen=True)
class Request:
    contenders: tuple[str, ...]  # algorithms, rivals and the names in `verdicts`
    schemes: tuple[str, ...]
    runs: int
    folds: int
    verdicts: Mapping[str, Path] = field(default_factory=dict)  # outside filters
    restart: bool = False  # ignore the runs that are already done


@dataclass(frozen=True)
class Corpus:
    """All that a worker needs."""

    config: Config
    stock_rules: RuleSet
    matrix: HitMatrix
    twins: Sequence[HitMatrix] = ()  # the same mail in the other score sets that `tune` looks at
    outside: Mapping[str, Floats] = field(default_factory=dict)  # each outside filter's margins
    messages: Sequence[bytes] = ()  # only for the rivals that read mail
    words: csr_array | None = None  # only for SpamBayes
    scratch: Path | None = None  # for their files; removed even if a worker is killed


# --- The ways of dividing mail into what a contender learns from and what it is judged on.

TRAINING_SHARE = 0.7  # going forward in time


@dataclass(frozen=True, eq=False)
class Split:
    train: Ints
    test: Ints
    is_held_out: bool = True


def splits_by_run(scheme: str, plan: Request, corpus: Corpus) -> list[list[Split]]:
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


# --- What one contender did on one split.


@dataclass(frozen=True)
class Performance:
    margins: Floats  # each judged message's score less the threshold, under the chosen candidate
    # False positives and false negatives of every candidate, as candidates x 2.
    training_errors: Floats
    test_errors: Floats
    seconds: float = 0.0  # of processor time

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, *astuple(self))
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        margins, training_errors, test_errors, seconds = np.load(io.BytesIO(data)).values()
        return cls(margins, training_errors, test_errors, float(seconds))
