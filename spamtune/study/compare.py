"""Run a comparison from start to end, and show it on the terminal."""

import hashlib
import json
import logging
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from email.parser import BytesHeaderParser
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from spamtune.analyse.evaluate import evidence_notes
from spamtune.config import Config
from spamtune.errors import UsageError
from spamtune.evidence.gather import Evidence, gather
from spamtune.files import code_digest, scratch_directory, write_atomically
from spamtune.mail.messages import read_bytes
from spamtune.model import BAYES_BIT, Inputs
from spamtune.optimise.linear import tokens_for
from spamtune.output import counted, figure, hidden, print_table, say, track
from spamtune.parallel import map_with_workers
from spamtune.scoring.bayes import learned_messages, least_messages
from spamtune.scoring.matrix import HitMatrix
from spamtune.scoring.metrics import Weights
from spamtune.store import results as saved
from spamtune.study import rivals
from spamtune.study.contenders import Arena, contender
from spamtune.study.outside import read_verdicts
from spamtune.study.plan import TRAINING_SHARE, Corpus, Performance, Request, Split, splits_by_run
from spamtune.study.standings import Row, Standing, Tables, as_csv, combine, tabulate

log = logging.getLogger(__name__)


# --- Collect what a plan's contenders need, and refuse at once what cannot be run.

_MESSAGES_IN_A_BATCH = 100


def check_programs(plan: Request) -> None:
    for name in plan.contenders:
        if (program := contender(name).program) and not shutil.which(program):
            raise UsageError(f"{program} is not installed; install {name}, or leave it out")


def build_corpus(
    database: sqlite3.Connection, config: Config, gathered: Evidence, plan: Request
) -> Corpus:
    matrix, *twins = gathered.matrices.values()
    if matrix.is_spam.all() or not matrix.is_spam.any():
        raise UsageError("a comparison needs both ham and spam; give --ham and --spam, or logs")
    for name in plan.contenders:
        if contender(name).trains_bayes:
            tokens_for(name, matrix)
        if contender(name).reads_mail and not gathered.mail:
            raise UsageError(f"{name} reads the mail itself; give --ham and --spam, not logs")
    if "bayes" in plan.contenders and np.isnan(matrix.bayes).all():
        raise UsageError("there are no Bayes probabilities here; give mail and --score-set 2 or 3")
    names = _names(database, gathered, matrix) if plan.verdicts else []
    outside = {name: read_verdicts(path, names) for name, path in plan.verdicts.items()}
    return Corpus(config, gathered.site.stock_rules, matrix, twins, outside)


def _names(
    database: sqlite3.Connection, gathered: Evidence, matrix: HitMatrix
) -> list[tuple[str, ...]]:
    """What a table of verdicts may call each message."""
    if not gathered.mail:
        return [(key,) for key in matrix.keys]
    paths = {mail.key: mail.path for mail in gathered.mail}
    return [(paths[key], _message_id(read_bytes(database, key))) for key in matrix.keys]


def _message_id(message: bytes) -> str:
    head = BytesHeaderParser().parsebytes(message.partition(b"\n\n")[0])
    return str(head.get("Message-ID", "")).strip()


def with_mail(database: sqlite3.Connection, corpus: Corpus, names: Collection[str]) -> Corpus:
    """Add the messages, or their words, if one of the contenders reads them."""
    if not any(contender(name).reads_mail for name in names):
        return corpus
    messages = [read_bytes(database, key)[: rivals.LARGEST_MESSAGE] for key in corpus.matrix.keys]
    if "spambayes" in names:
        starts = range(0, len(messages), _MESSAGES_IN_A_BATCH)
        batches = (messages[start : start + _MESSAGES_IN_A_BATCH] for start in starts)
        done = map_with_workers(_tokeniser, batches, jobs=corpus.config.scan.jobs)
        tokens = (each for batch in done for each in batch)
        words = rivals.word_matrix(track(tokens, "Reading words", len(messages)))
        corpus = replace(corpus, words=words)
    if any(contender(name).program for name in names):
        corpus = replace(corpus, messages=messages)
    return corpus


@contextmanager
def _tokeniser() -> Iterator[Callable[[list[bytes]], list[set[str]]]]:
    yield lambda messages: [rivals.spambayes_tokens(message) for message in messages]


# --- Play every contender on every split, in parallel, and keep each result as it arrives.


@dataclass(frozen=True)
class _Task:
    split: int  # its place among all the splits
    name: str
    run: int


def play(database: sqlite3.Connection, plan: Request, corpus: Corpus) -> dict[str, list[Standing]]:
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
                [
                    Performance.from_bytes(saved.load_run(database, keys[task]) or b"")
                    for task in run
                ],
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
    with scratch_directory() as scratch:
        start = partial(_worker, replace(corpus, scratch=scratch), splits)
        with closing(map_with_workers(start, tasks, jobs=scan.jobs, cluster=scan.cluster)) as done:
            for task, result in zip(tasks, track(done, "Comparing", len(tasks)), strict=True):
                saved.save_run(database, keys[task], result)


@contextmanager
def _worker(corpus: Corpus, splits: list[Split]) -> Iterator[Callable[[_Task], bytes]]:
    prepared = lru_cache(maxsize=1)(partial(Arena, corpus))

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
    stock_rules = corpus.stock_rules
    shared = _digest(
        code_digest(), repr(config), stock_rules.fingerprint, stock_rules.held, corpus.matrix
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


@dataclass(frozen=True)
class Comparison:
    corpus: Corpus
    schemes: Mapping[str, Sequence[Standing]]
    tables: Tables
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        matrix, config = self.corpus.matrix, self.corpus.config
        spam = int(matrix.is_spam.sum())
        return {
            "messages": {"ham": len(matrix) - spam, "spam": spam},
            "score_set": matrix.score_set,
            "ham_cost": config.ham_cost,
            "seed": config.seed,
            "notes": self.notes,
            **self.tables,
        }

    def write(self, directory: Path) -> None:
        for name, content in self._files():
            write_atomically(directory / name, content)

    def _files(self) -> Iterator[tuple[str, bytes]]:
        from spamtune.study.plots import draw  # matplotlib is slow to load

        yield "results.json", json.dumps(self.as_json(), indent=2, allow_nan=False).encode()
        for name, rows in self.tables.items():
            if rows:
                yield f"{name}.csv", as_csv(rows)
        for scheme, standings in self.schemes.items():
            for name, image in draw(standings, self.corpus.matrix):
                yield f"{scheme}-{name}.png", image


def compare(
    database: sqlite3.Connection, config: Config, inputs: Inputs, plan: Request
) -> Comparison:
    check_programs(plan)
    gathered = gather(database, config, inputs).on_the_same_mail()
    corpus = build_corpus(database, config, gathered, plan)
    schemes = play(database, plan, corpus)
    notes = [*evidence_notes(gathered), *_notes(plan, corpus)]
    return Comparison(corpus, schemes, tabulate(schemes, corpus.matrix), notes)


def _fills_bayes(corpus: Corpus, split: Split) -> bool:
    counts, is_spam = corpus.matrix.bayes_counts, corpus.matrix.is_spam
    if counts is None:
        return True
    learned = replace(
        counts, learned=counts.learned & np.isin(np.arange(len(is_spam)), split.train)
    )
    return all(
        have >= least_messages(corpus.stock_rules, label)
        for label, have in learned_messages(learned, is_spam).items()
    )


def _notes(plan: Request, corpus: Corpus) -> Iterator[str]:
    matrix = corpus.matrix
    if matrix.score_set & BAYES_BIT and matrix.bayes_counts is None:
        yield (
            "The Bayes hits are as recorded, not trained inside each split. If Bayes had already "
            "learned this mail, every figure here is too good."
        )
    for scheme in plan.schemes:
        if not all(_fills_bayes(corpus, split) for split in splits_by_run(scheme, plan, corpus)[0]):
            yield (
                f"The {scheme} scheme trains Bayes on less mail than SpamAssassin wants before it "
                "uses Bayes at all. Its hits count here all the same."
            )
    if "satrain" in plan.contenders:
        yield "satrain ran as published, on Bayes hits that give its training labels away."
    if "spambayes" in plan.contenders:
        yield "spambayes is a reimplementation of SpamBayes's method, not its own code."
    for name, margins in corpus.outside.items():
        if lacking := int(np.isnan(margins).sum()):
            yield f"The results omit the {counted(lacking, 'message')} that {name} did not see."


_TITLES = {
    "whole": "Judged on the very mail that they learned from, so these figures flatter them",
    "folds": "Judged on held-out mail, by {folds} folds",
    "time": f"Fitted to the oldest {TRAINING_SHARE:.0%} of each class and judged on the rest",
    "pooled": "Fitted to a balanced sample from each mailbox and judged on the rest",
}
_HEADINGS = ("", "Runs", "FP", "FN", "Cost", "SD", "Errors", "p", "HV", "HV p")
_SMALLEST_P = 0.001


def show_comparison(comparison: Comparison, plan: Request) -> None:
    corpus = comparison.corpus
    for scheme in plan.schemes:
        rows, tests = (
            [row for row in comparison.tables[table] if row["scheme"] == scheme]
            for table in ("summary", "tests")
        )
        ham, spam = round(rows[0]["ham"]), round(rows[0]["spam"])
        title = _TITLES[scheme].format(folds=plan.folds)
        say(f"{title} ({counted(ham, 'good message')}, {counted(spam, 'spam')}):")
        say()
        print_table(_HEADINGS, _lines(rows, tests), "w" + "r" * (len(_HEADINGS) - 1))
        say()
    say(
        f"Means over the runs, in score set {corpus.matrix.score_set}. FP is good mail lost, FN is "
        f"spam missed, and the cost is {corpus.config.ham_cost:g} x FP + FN. HV is the hypervolume "
        "of the trade-off front, 1 at best. A p under 0.05 means that the gap to the lowest cost, "
        "or to the highest HV, is more than luck."
    )
    for note in comparison.notes:
        say()
        say(note)


def _lines(rows: Sequence[Row], tests: Sequence[Row]) -> list[tuple[object, ...]]:
    rows = sorted(rows, key=lambda row: row["cost"])
    widest = max(rows, key=lambda row: row["hypervolume"])
    by_pair = {frozenset((test["first"], test["second"])): test for test in tests}

    def p_value(row: Row, best: Row, column: str) -> str:
        if row is best:
            return "best"
        value = by_pair[frozenset((row["name"], best["name"]))][column]
        return (
            f"<{_SMALLEST_P}" if value is not None and value < _SMALLEST_P else figure(value, ".3f")
        )

    return [
        (
            row["name"],
            row["runs"],
            *(figure(row[name], ".1f") for name in ("false_positives", "false_negatives", "cost")),
            figure(row["cost_deviation"], ".1f"),
            figure(row["error"], ".2%"),
            p_value(row, rows[0], "cost_p"),
            figure(row["hypervolume"], ".4f"),
            p_value(row, widest, "hypervolume_p"),
        )
        for row in rows
    ]
