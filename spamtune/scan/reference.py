"""The engine that is SpamAssassin itself: a pool of workers, each with its Perl helper."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from spamtune.config import Config
from spamtune.model import Failed, Scanned
from spamtune.parallel import core_count, map_with_workers
from spamtune.scan.plan import Job, Read, Results, uses_a_tag
from spamtune.spamassassin.scanner import PerlScanner, Work

FIRST_MESSAGES = 16  # looked through for the tags that SpamAssassin would fix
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
    has_tags = any(uses_a_tag(job.rules.rules[name]) for name in job.names)
    first = tuple(map(read, keys[:FIRST_MESSAGES])) if has_tags else ()
    start = partial(_batch_scanner, job.config, replace(_work(job), first_messages=first))
    with closing(map_with_workers(start, batches, jobs=jobs, cluster=settings.cluster)) as results:
        for batch in results:
            yield from batch


@contextmanager
def scanner(job: Job) -> Iterator[Callable[[bytes], Scanned | Failed]]:
    """Scan single messages in this process. Perl starts with the first."""
    with closing(PerlScanner(job.config, _work(job))) as one:
        yield one.scan


@contextmanager
def _batch_scanner(
    config: Config, work: Work
) -> Iterator[Callable[[Batch], list[tuple[str, Scanned | Failed]]]]:
    with closing(PerlScanner(config, work)) as one:
        yield lambda batch: [(key, one.scan(message)) for key, message in batch]


def _work(job: Job) -> Work:
    signatures = {name: job.resolved.signatures[name] for name in job.names}
    return Work(signatures, job.resolved.token_signature if job.tokens else None)
