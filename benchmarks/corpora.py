"""Labelled corpora with fixed splits, for the accuracy benchmarks.

A corpus of mail holds all/{ham,spam} and SPLIT/{train,test}/{ham,spam}; one of hit logs holds
SPLIT/{train,test}/{ham,spam}.log.
"""

import argparse
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from spamtune.config import Config
from spamtune.evidence.gather import gather
from spamtune.model import Errors, Inputs, SiteRules, Tuning
from spamtune.scoring.bayes import probabilities, with_bayes
from spamtune.scoring.matrix import HitMatrix, Mask
from spamtune.scoring.metrics import count_errors
from spamtune.scoring.totals import totals
from spamtune.store.database import open_database
from spamtune.tune.propose import propose


@dataclass(frozen=True)
class Test:
    """Mail to tune on, and mail that the tuner never sees."""

    site: SiteRules
    train: HitMatrix
    test: HitMatrix

    def errors(self, tuning: Tuning | None = None) -> Errors:
        tuning = tuning or Tuning(self.site.stock_rules.required_score)
        flagged = totals(self.test, self.site.stock_rules, tuning) >= tuning.required_score
        return count_errors(self.test.is_spam, flagged)

    def tune(self, config: Config) -> Tuning | None:
        """None where the proposal is refused."""
        result = propose(self.site, {self.train.score_set: self.train}, config)
        return None if result.reason else result.tuning


class Corpus:
    def __init__(self, directory: Path, state_dir: Path) -> None:
        self.directory = directory
        inputs = Inputs((directory / "all/ham",), (directory / "all/spam",))
        found = _gather(Config(state_dir=state_dir, score_set=2), inputs)
        self.site, self.matrices = found.site, found.matrices
        self.names = np.array([os.path.relpath(m.path, directory / "all") for m in found.mail])

    def side(self, split: str, side: str) -> Mask:
        folder = self.directory / split / side
        return np.isin(self.names, [str(path.relative_to(folder)) for path in folder.glob("*/*")])

    def split(self, name: str, score_set: int) -> Test:
        return self.divide(self.side(name, "train"), self.side(name, "test"), score_set)

    def divide(self, train: Mask, test: Mask, score_set: int, labels: Mask | None = None) -> Test:
        """`labels` are what the tuner and Bayes are told; the test mail keeps its true ones."""
        matrix = self.matrices[score_set]
        told = matrix.is_spam if labels is None else np.where(train, labels, matrix.is_spam)
        matrix = replace(matrix, is_spam=told)
        if matrix.bayes_counts:
            bayes = probabilities(matrix.bayes_counts, told, train)
            matrix = with_bayes(matrix, self.site.stock_rules, bayes)
        unseen = replace(matrix, bayes_counts=None).take(np.flatnonzero(test))
        return Test(self.site, matrix.take(np.flatnonzero(train)), unseen)


def logs_split(directory: Path, state_dir: Path) -> Test:
    train, test = (
        _gather(Config(state_dir=state_dir), Inputs((), (), (d / "ham.log",), (d / "spam.log",)))
        for d in (directory / "train", directory / "test")
    )
    return Test(train.site, next(iter(train.matrices.values())), next(iter(test.matrices.values())))


def _gather(config: Config, inputs: Inputs):
    with open_database(config.state_dir) as database:
        return gather(database, config, inputs)


def parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpora", type=Path, help="holds public/, csdmc/ and production/")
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
