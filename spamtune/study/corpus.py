"""Collect what a plan's contenders need, and refuse at once what cannot be run."""

import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from email.parser import BytesHeaderParser

import numpy as np

from spamtune.config.schema import Config
from spamtune.errors import UsageError
from spamtune.evidence.gather import Gathered
from spamtune.model.evidence import HitMatrix
from spamtune.optimise.satrain import tokens_for
from spamtune.parallel import map_with_workers
from spamtune.progress import track
from spamtune.store.messages import read_bytes
from spamtune.study.contenders import contender
from spamtune.study.plan import Corpus, Plan
from spamtune.study.rivals import programs, spambayes
from spamtune.study.rivals.verdicts import read_verdicts

_MESSAGES_IN_A_BATCH = 100


def check_programs(plan: Plan) -> None:
    for name in plan.contenders:
        if (program := contender(name).program) and not shutil.which(program):
            raise UsageError(f"{program} is not installed; install {name}, or leave it out")


def build_corpus(
    database: sqlite3.Connection, config: Config, gathered: Gathered, plan: Plan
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
    return Corpus(config, gathered.site.baseline, matrix, twins, outside)


def _names(
    database: sqlite3.Connection, gathered: Gathered, matrix: HitMatrix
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
    messages = [read_bytes(database, key)[: programs.LARGEST_MESSAGE] for key in corpus.matrix.keys]
    if "spambayes" in names:
        starts = range(0, len(messages), _MESSAGES_IN_A_BATCH)
        batches = (messages[start : start + _MESSAGES_IN_A_BATCH] for start in starts)
        done = map_with_workers(_tokeniser, batches, jobs=corpus.config.scan.jobs)
        tokens = (each for batch in done for each in batch)
        words = spambayes.word_matrix(track(tokens, "Reading words", len(messages)))
        corpus = replace(corpus, words=words)
    if any(contender(name).program for name in names):
        corpus = replace(corpus, messages=messages)
    return corpus


@contextmanager
def _tokeniser() -> Iterator[Callable[[list[bytes]], list[set[str]]]]:
    yield lambda messages: [spambayes.tokens(message) for message in messages]
