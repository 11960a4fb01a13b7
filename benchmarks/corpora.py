"""Labelled corpora with fixed splits, for the accuracy benchmarks.

A corpus of mail holds all/{ham,spam} and SPLIT/{train,test}/{ham,spam}; one of hit logs holds
SPLIT/{train,test}/{ham,spam}.log.
"""

import argparse
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from spamtune.config import Config
from spamtune.evidence.gather import gather
from spamtune.evidence.masscheck import ordinary_ham
from spamtune.model import Errors, Inputs, Label, SiteRules
from spamtune.scoring.bayes import after_learning
from spamtune.scoring.matrix import HitMatrix, Ints, Mask, joined
from spamtune.scoring.metrics import count_errors
from spamtune.scoring.totals import margins
from spamtune.store.database import open_database
from spamtune.tune.parameters import DEFAULTS, Parameters
from spamtune.tune.propose import Context, Decision, propose


@dataclass(frozen=True)
class Test:
    """Mail to tune on, and mail that the tuner never sees."""

    site: SiteRules
    matrices: dict[int, HitMatrix]  # of all the mail: the site's score set, then its twin
    train: Ints
    test: Ints

    def training_mail(self) -> dict[int, HitMatrix]:
        return {each: matrix.take(self.train) for each, matrix in self.matrices.items()}

    def decide(self, config: Config, parameters: Parameters = DEFAULTS) -> Decision:
        context = Context(reference=ordinary_ham(self.site.stock_rules))
        return propose(self.site, self.training_mail(), config, context, parameters=parameters)

    def tested(self, teach: Mapping[str, Label]) -> HitMatrix:
        """The test mail as a site would meet it once Bayes has been taught that."""
        matrix = next(iter(self.matrices.values()))
        if matrix.bayes_counts is None or not teach:
            untaught = matrix if matrix.bayes_counts is None else self.matrices[min(self.matrices)]
            return untaught.take(self.test)
        lessons = np.array([key in teach for key in matrix.keys])
        as_spam = np.array([teach.get(key) is Label.SPAM for key in matrix.keys])
        told = replace(matrix, is_spam=np.where(lessons, as_spam, matrix.is_spam))
        return after_learning(told, self.site.stock_rules, lessons, rows=self.test)

    def errors(self, decision: Decision | None = None) -> Errors:
        """Before `apply`, or after it. A refusal leaves the site as it was."""
        applied = decision if decision and not decision.reason else None
        mail = self.tested(applied.teach if applied else {})
        flagged = margins(mail, self.site.stock_rules, applied and applied.tuning) >= 0
        return count_errors(mail.is_spam, flagged)

    def with_labels(self, **columns) -> "Test":
        """The same test, with other labels or bases on the training mail."""

        def told(matrix: HitMatrix) -> HitMatrix:
            changed = {name: getattr(matrix, name).copy() for name in columns}
            for name, values in columns.items():
                changed[name][self.train] = values
            return replace(matrix, **changed)

        return replace(self, matrices={each: told(m) for each, m in self.matrices.items()})


class Corpus:
    def __init__(self, directory: Path, state_dir: Path) -> None:
        self.directory = directory
        inputs = Inputs((directory / "all/ham",), (directory / "all/spam",))
        found = _gather(Config(state_dir=state_dir, score_set=2), inputs)
        words = found.matrices[2].bayes_counts.tokens
        self.site = found.site
        self.matrices = {each: replace(m, words=words) for each, m in found.matrices.items()}
        self.names = np.array([os.path.relpath(m.path, directory / "all") for m in found.mail])

    def side(self, split: str, side: str) -> Mask:
        folder = self.directory / split / side
        return np.isin(self.names, [str(path.relative_to(folder)) for path in folder.glob("*/*")])

    def split(self, name: str, score_set: int) -> Test:
        return self.divide(self.side(name, "train"), self.side(name, "test"), score_set)

    def divide(self, train: Mask, test: Mask, score_set: int) -> Test:
        matrices = {each: self.matrices[each] for each in dict.fromkeys((score_set, 0))}
        return Test(self.site, matrices, np.flatnonzero(train), np.flatnonzero(test))


def logs_split(directory: Path, state_dir: Path) -> Test:
    train, test = (
        _gather(Config(state_dir=state_dir), Inputs((), (), (d / "ham.log",), (d / "spam.log",)))
        for d in (directory / "train", directory / "test")
    )
    parts = [next(iter(side.matrices.values())) for side in (train, test)]
    rows = np.arange(sum(map(len, parts)))
    return Test(train.site, {parts[0].score_set: joined(parts)}, *np.split(rows, [len(parts[0])]))


def _gather(config: Config, inputs: Inputs):
    with open_database(config.state_dir) as database:
        return gather(database, config, inputs)


def parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpora", type=Path, help="holds public/; see public_corpus.py")
    parser.add_argument("--state-dir", type=Path, required=True, help="caches the hits")
    return parser


_work: list[Callable] = []


def in_parallel(function: Callable, items: Sequence) -> list:
    """Forked workers inherit `function` and the items, which are too large to send."""
    _work[:] = [lambda at: function(items[at])]
    with threadpool_limits(1), ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        return list(pool.map(_do, range(len(items))))


def _do(at: int):
    return _work[0](at)


def total(errors: Iterable[Errors]) -> Errors:
    return Errors(
        *(sum(column) for column in zip(*(vars(e).values() for e in errors), strict=True))
    )


def print_markdown(rows: Sequence[Sequence[object]]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("|", " | ".join(map(str, row)), "|", flush=True)
