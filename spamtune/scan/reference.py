"""The engine that is SpamAssassin itself: a pool of workers, each with its Perl helper."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from spamtune.config import Config
from spamtune.model import Failed, Scanned
from spamtune.parallel import core_count, map_with_workers
from spamtune.scan.plan import Job, Read, Results, uses_a_tag
from spamtune.spamassassin.scanner import PerlScanner, Work

FIRST_MESSAGES = 16  # looked through for the tags that SpamAssassin would fix
LARGE_MESSAGE = 1 << 20  # bytes, beyond which one may take long, and is not read twice
_MESSAGES_IN_A_BATCH = 8

Batch = list[tuple[str, bytes]]


def scan(job: Job, keys: Sequence[str], read: Read) -> Results:
    if not keys:
        return
    starts = range(0, len(keys), _MESSAGES_IN_A_BATCH)
    batches = ([(k, read(k)) for k in keys[s : s + _MESSAGES_IN_A_BATCH]] for s in starts)
    settings = job.config.scan
    # A helper costs about as much to start as two batches do to scan.
    jobs = min(settings.jobs or core_count(), math.ceil(len(starts) / 2))
    start = partial(_batch_scanner, job.config, work_for(job, first_messages(keys, read)))
    with closing(map_with_workers(start, batches, jobs=jobs, cluster=settings.cluster)) as results:
        for batch in results:
            yield from batch


@contextmanager
def _batch_scanner(
    config: Config, work: Work
) -> Iterator[Callable[[Batch], list[tuple[str, Scanned | Failed]]]]:
    with closing(PerlScanner(config, work)) as one:
        yield lambda batch: [(key, one.scan(message)) for key, message in batch]


def first_messages(keys: Sequence[str], read: Read) -> tuple[bytes, ...]:
    return tuple(data for data in map(read, keys[:FIRST_MESSAGES]) if len(data) <= LARGE_MESSAGE)


def work_for(job: Job, first: tuple[bytes, ...]) -> Work:
    signatures = {name: job.resolved.signatures[name] for name in job.names}
    has_tags = any(uses_a_tag(job.rules.rules[name]) for name in job.names)
    tokens = job.resolved.token_signature if job.tokens else None
    return Work(signatures, tokens, first if has_tags else ())
