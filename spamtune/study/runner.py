"""Play every contender on every split, in parallel, and keep each result as it arrives."""

import hashlib
import logging
import os
import shutil
import sqlite3
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from spamtune.config.schema import Config
from spamtune.parallel import map_with_workers
from spamtune.progress import hidden, track
from spamtune.store import study as saved
from spamtune.study.contenders import contender
from spamtune.study.corpus import with_mail
from spamtune.study.plan import Corpus, Plan
from spamtune.study.result import Result
from spamtune.study.round import Round
from spamtune.study.schemes import Split, splits_by_run
from spamtune.study.standings import Standing, combine
from spamtune.text import counted
from spamtune.verdict.metrics import Weights

log = logging.getLogger(__name__)

_REMOVALS = 10


@dataclass(frozen=True)
class _Task:
    split: int  # its place among all the splits
    name: str
    run: int


def play(database: sqlite3.Connection, plan: Plan, corpus: Corpus) -> dict[str, list[Standing]]:
    """Each scheme's standings, in the plan's order."""
    schemes = {scheme: splits_by_run(scheme, plan, corpus) for scheme in plan.schemes}
    splits = list(dict.fromkeys(s for runs in schemes.values() for run in runs for s in run))
    tasks = {
        (scheme, name): _tasks(name, runs, splits)
        for scheme, runs in schemes.items()
        for name in plan.contenders
    }
    every_task = [task for runs in tasks.values() for run in runs for task in run]
    keys = _keys(every_task, splits, corpus)
    saved.drop_old_runs(database)
    pending = {
        t: key for t, key in keys.items() if plan.restart or not saved.load_run(database, key)
    }
    if done := len(keys) - len(pending):
        log.info("%s of %s done earlier", f"{done:,}", counted(len(keys), "fit"))
    if pending:
        _work_through(database, pending, splits, corpus)

    weights = Weights(corpus.config.ham_cost)

    def standing(scheme: str, name: str) -> Standing:
        runs = [
            combine(
                [splits[task.split] for task in run],
                [Result.from_bytes(saved.load_run(database, keys[task]) or b"") for task in run],
                corpus.matrix,
                weights,
            )
            for run in tasks[scheme, name]
        ]
        return Standing(name, runs, corpus.matrix.is_spam, weights.ham_cost)

    return {scheme: [standing(scheme, name) for name in plan.contenders] for scheme in schemes}


def _tasks(name: str, runs: list[list[Split]], splits: list[Split]) -> list[list[_Task]]:
    if not contender(name).is_random and runs[0] == runs[-1]:
        runs = runs[:1]
    return [[_Task(splits.index(s), name, number) for s in run] for number, run in enumerate(runs)]


def _work_through(
    database: sqlite3.Connection, keys: dict[_Task, str], splits: list[Split], corpus: Corpus
) -> None:
    corpus = with_mail(database, corpus, {task.name for task in keys})
    tasks = sorted(keys, key=lambda task: task.split)  # so that a worker prepares each split once
    scan = corpus.config.scan
    with _scratch_directory() as scratch:
        start = partial(_worker, replace(corpus, scratch=scratch), splits)
        with closing(map_with_workers(start, tasks, jobs=scan.jobs, cluster=scan.cluster)) as done:
            for task, result in zip(tasks, track(done, "Comparing", len(tasks)), strict=True):
                saved.save_run(database, keys[task], result)


@contextmanager
def _scratch_directory() -> Iterator[Path]:
    path = Path(tempfile.mkdtemp(prefix="spamtune-"))
    try:
        yield path
    finally:
        # A rival's program outlives an interrupted worker, and may add a file while this runs.
        for _ in range(_REMOVALS):
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _worker(corpus: Corpus, splits: list[Split]) -> Iterator[Callable[[_Task], bytes]]:
    prepared = lru_cache(maxsize=1)(partial(Round, corpus))

    def work(task: _Task) -> bytes:
        split = splits[task.split]
        # Not by the task's place, so that a result does not depend on what else is compared.
        seed = [corpus.config.seed, task.run, zlib.crc32(split.train.tobytes())]
        started = _processor_seconds()
        with hidden():
            result = contender(task.name).play(prepared(split), np.random.default_rng(seed))
        return replace(result, seconds=_processor_seconds() - started).to_bytes()

    yield work


def _processor_seconds() -> float:
    return time.thread_time() + sum(os.times()[2:4])  # the rivals' programs are children


def _keys(tasks: Sequence[_Task], splits: Sequence[Split], corpus: Corpus) -> dict[_Task, str]:
    """Name each result after all that it rests on."""
    config = replace(corpus.config, state_dir=Config.state_dir, scan=Config.scan)
    baseline = corpus.baseline
    shared = _digest(
        version("spamtune"), repr(config), baseline.fingerprint, baseline.held, corpus.matrix
    )
    by_split = [_digest(shared, split) for split in splits]
    outside = {name: _digest(margins) for name, margins in corpus.outside.items()}
    return {t: _digest(by_split[t.split], t.name, t.run, outside.get(t.name)) for t in tasks}


def _digest(*values: object) -> str:
    digest = hashlib.sha256()
    for value in values:
        if is_dataclass(value):
            value = _digest(*(getattr(value, field.name) for field in fields(value)))
        elif isinstance(value, csr_array):
            value = _digest(value.indptr, value.indices, value.data)
        elif isinstance(value, np.ndarray):
            value = (
                value.tolist()
                if value.dtype == object
                else hashlib.sha256(value.tobytes()).digest()
            )
        elif isinstance(value, frozenset):
            value = sorted(value)
        digest.update(ascii(value).encode() + b"\n")
    return digest.hexdigest()
