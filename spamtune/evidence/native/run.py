"""Spread a scan over workers, and check a sample of it before any result gets out."""

import logging
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice

from spamtune.engine.cache import filters_for
from spamtune.engine.doubts import doubts
from spamtune.evidence import reference
from spamtune.evidence.job import Job, Read, Results
from spamtune.evidence.native import sample
from spamtune.evidence.native.demotions import demote, demoted
from spamtune.evidence.native.record import TrackRecord
from spamtune.evidence.native.worker import Answers, Batch, Setup, program_for, start
from spamtune.model.scans import Failed, Scanned
from spamtune.parallel import core_count, map_with_workers
from spamtune.spamassassin.install import is_installed
from spamtune.text import plain

log = logging.getLogger(__name__)

_MESSAGES_IN_A_BATCH = 256
_BYTES_IN_A_BATCH = 4 << 20
_MOST_LISTED = 5
_FEW_MESSAGES = 12  # SpamAssassin, which must start anyway, is then as quick alone

Answer = tuple[str, Scanned | Failed | None]  # None if its batch killed the worker


def scan(job: Job, keys: Sequence[str], read: Read) -> Results:
    has_spamassassin = job.config.scan.engine == "auto" and is_installed()
    reasons = doubts(job.resolved)
    if has_spamassassin and (reasons or len(keys) <= _FEW_MESSAGES):
        if reasons:
            log.info("SpamAssassin runs every rule, which is slow: %s", plain(reasons[0]))
        yield from reference.scan(job, keys, read)
        return
    for reason in reasons[:_MOST_LISTED]:
        log.warning("hits may differ from SpamAssassin's: %s", plain(reason))
    if keys:
        yield from _checked_scan(job, keys, read, has_spamassassin, after_disagreement=False)


def _checked_scan(
    job: Job, keys: Sequence[str], read: Read, has_spamassassin: bool, *, after_disagreement: bool
) -> Results:
    setup = _setup(job, keys, read, has_spamassassin)
    record = TrackRecord(job)
    is_checked = has_spamassassin and not record.excuses(len(keys))
    sampled = sample.choose(job, keys, after_disagreement) if is_checked else []
    batches = chain(
        _batches(sampled, read, for_spamassassin=True),
        _batches(dict.fromkeys([*sampled, *keys]), read),
    )
    # Preparing the rules, and perhaps Perl, costs each worker as much as a batch or two.
    workers = math.ceil(math.sqrt(len(keys) / _MESSAGES_IN_A_BATCH)) + bool(sampled)
    with closing(_answers(setup, batches, workers)) as answers:
        theirs, ours = (dict(islice(answers, len(sampled))) for _ in range(2))
        at_fault = sample.disagreements(job, ours, theirs) - setup.distrusted
        if not at_fault:
            if sampled:
                record.note_agreement(len(sampled))
            unanswered = yield from _answered(chain(ours.items(), answers))
    if at_fault:
        record.note_disagreement()
        _demote(job, at_fault)
        yield from _checked_scan(job, keys, read, has_spamassassin, after_disagreement=True)
    elif unanswered:
        yield from _one_by_one(setup, unanswered, read)


def _setup(job: Job, keys: Sequence[str], read: Read, has_spamassassin: bool) -> Setup:
    distrusted = demoted(job.config.state_dir, job.resolved)
    filters = filters_for(program_for(job, distrusted), job.config.state_dir, len(keys))
    first = [*map(read, keys[: reference.FIRST_MESSAGES])]
    return Setup(job, distrusted, filters, first, has_spamassassin)


def _batches(keys: Iterable[str], read: Read, *, for_spamassassin: bool = False) -> Iterator[Batch]:
    messages, size = {}, 0
    for key in keys:
        messages[key] = read(key)
        size += len(messages[key])
        if len(messages) == _MESSAGES_IN_A_BATCH or size >= _BYTES_IN_A_BATCH:
            yield Batch(messages, for_spamassassin)
            messages, size = {}, 0
    if messages:
        yield Batch(messages, for_spamassassin)


def _answers(
    setup: Setup, batches: Iterator[Batch], most_workers: int
) -> Generator[Answer, None, None]:
    """In the order of the batches."""
    settings = setup.job.config.scan
    jobs = min(settings.jobs or core_count(), most_workers)
    results = map_with_workers(
        partial(start, setup), batches, jobs=jobs, cluster=settings.cluster, if_fatal=_no_answers
    )
    with closing(results):
        for answers in results:
            yield from answers.items()


def _no_answers(batch: Batch) -> Answers:
    return dict.fromkeys(batch.messages)


def _answered(
    answers: Iterable[Answer],
) -> Generator[tuple[str, Scanned | Failed], None, list[str]]:
    """Yield the results, and return the keys that have none."""
    unanswered = []
    for key, result in answers:
        if result is None:
            unanswered.append(key)
        else:
            yield key, result
    return unanswered


def _one_by_one(setup: Setup, keys: list[str], read: Read) -> Results:
    """Find which messages were to blame for a worker's death."""
    with closing(_answers(setup, (Batch({key: read(key)}) for key in keys), 1)) as answers:
        culprits = yield from _answered(answers)
    if setup.has_spamassassin:
        yield from reference.scan(setup.job, culprits, read)
    else:
        yield from ((key, Failed("the native engine took too long over it")) for key in culprits)


def _demote(job: Job, names: set[str]) -> None:
    demote(job.config.state_dir, job.resolved, names)
    listed = ", ".join(sorted(names)[:_MOST_LISTED]) + (
        ", ..." if len(names) > _MOST_LISTED else ""
    )
    log.warning("the native engine disagreed with SpamAssassin, which now runs: %s", listed)
