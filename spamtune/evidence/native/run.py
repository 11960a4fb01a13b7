"""Spread a scan over workers, after checking a sample of it."""

import logging
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain

from spamtune.engine.cache import filters_for
from spamtune.engine.doubts import doubts
from spamtune.evidence import reference
from spamtune.evidence.job import Job, Read, Results
from spamtune.evidence.native import sample
from spamtune.evidence.native.demotions import demote, demoted
from spamtune.evidence.native.worker import Answer, Batch, Setup, program_for, start
from spamtune.model.scans import Failed
from spamtune.parallel import core_count, map_with_workers
from spamtune.spamassassin.install import is_installed
from spamtune.text import plain

log = logging.getLogger(__name__)

_MESSAGES_IN_A_BATCH = 256
_BYTES_IN_A_BATCH = 4 << 20
_FEW_MESSAGES = 12  # SpamAssassin, which must start anyway, is then as quick alone


def scan(job: Job, keys: Sequence[str], read: Read) -> Results:
    has_spamassassin = job.config.scan.engine == "auto" and is_installed()
    reasons = doubts(job.resolved)
    if has_spamassassin and (reasons or len(keys) <= _FEW_MESSAGES):
        if reasons:
            log.info("SpamAssassin runs every rule, which is slow: %s", plain(reasons[0]))
        yield from reference.scan(job, keys, read)
        return
    for reason in reasons:
        log.warning("hits may differ from SpamAssassin's: %s", plain(reason))
    if keys:
        yield from _checked_scan(job, keys, read, has_spamassassin, after_disagreement=False)


def _checked_scan(
    job: Job, keys: Sequence[str], read: Read, has_spamassassin: bool, *, after_disagreement: bool
) -> Results:
    setup = _setup(job, keys, read, has_spamassassin)
    sampled = sample.choose(job, keys, after_disagreement=after_disagreement) * has_spamassassin
    # The sample goes first and answers come in order, so no unchecked result gets out.
    batches = chain(_batches(sampled, read, is_sample=True), _batches(keys, read))
    workers = math.ceil(len(keys) / _MESSAGES_IN_A_BATCH) + bool(sampled)
    suspects: list[str] = []
    with closing(_answers(setup, batches, workers)) as answers:
        for answer in answers:
            if answer.disagreements:
                break
            if answer.results is None:
                suspects += answer.keys
            else:
                yield from zip(answer.keys, answer.results, strict=True)
    if answer.disagreements:
        _demote(job, answer.disagreements)
        yield from _checked_scan(job, keys, read, has_spamassassin, after_disagreement=True)
    elif suspects:
        yield from _one_by_one(setup, suspects, read)


def _setup(job: Job, keys: Sequence[str], read: Read, has_spamassassin: bool) -> Setup:
    distrusted = demoted(job.config.state_dir, job.resolved)
    filters = filters_for(program_for(job, distrusted), job.config.state_dir, len(keys))
    first = [*map(read, keys[: reference.FIRST_MESSAGES])]
    return Setup(job, distrusted, filters, first, has_spamassassin)


def _batches(keys: Sequence[str], read: Read, *, is_sample: bool = False) -> Iterator[Batch]:
    batch, size = Batch([], [], is_sample), 0
    for key in keys:
        batch.keys.append(key)
        batch.messages.append(read(key))
        size += len(batch.messages[-1])
        if len(batch.keys) == _MESSAGES_IN_A_BATCH or size >= _BYTES_IN_A_BATCH:
            yield batch
            batch, size = Batch([], [], is_sample), 0
    if batch.keys:
        yield batch


def _answers(
    setup: Setup, batches: Iterator[Batch], most_workers: int
) -> Generator[Answer, None, None]:
    settings = setup.job.config.scan
    return map_with_workers(
        partial(start, setup),
        batches,
        jobs=min(settings.jobs or core_count(), most_workers),
        cluster=settings.cluster,
        if_fatal=lambda batch: Answer([] if batch.is_sample else batch.keys, None),
    )


def _one_by_one(setup: Setup, keys: list[str], read: Read) -> Results:
    """Find which messages of a batch were to blame for its worker's death."""
    culprits = []
    with closing(_answers(setup, (Batch([key], [read(key)]) for key in keys), 1)) as answers:
        for answer in answers:
            if answer.results is None:
                culprits += answer.keys
            else:
                yield from zip(answer.keys, answer.results, strict=True)
    if setup.has_spamassassin:
        yield from reference.scan(setup.job, culprits, read)
    else:
        yield from ((key, Failed("the native engine took too long over it")) for key in culprits)


def _demote(job: Job, names: set[str]) -> None:
    demote(job.config.state_dir, job.resolved, names)
    listed = ", ".join(sorted(names)[:5]) + (", ..." if len(names) > 5 else "")
    log.warning("the native engine disagreed with SpamAssassin, which now runs: %s", listed)
