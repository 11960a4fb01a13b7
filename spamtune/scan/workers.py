"""Run the native engine in worker processes."""

import gc
import logging
import math
import signal
import threading
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice

from spamtune.engine.cache import filters_for
from spamtune.engine.doubts import doubts
from spamtune.engine.prefilter import Filters
from spamtune.engine.program import Program
from spamtune.engine.scanner import Scanner
from spamtune.engine.settings import Settings
from spamtune.engine.steps import Findings
from spamtune.model import Failed, Scanned
from spamtune.output import plain
from spamtune.parallel import core_count, map_with_workers
from spamtune.scan import crosscheck, reference
from spamtune.scan.crosscheck import TrackRecord
from spamtune.scan.native import TOKENS, demote, demoted
from spamtune.scan.plan import Job, Read, Results, ScanPlan
from spamtune.spamassassin.helper import is_installed

log = logging.getLogger(__name__)


# --- Ask SpamAssassin for what the engine could not tell, on the messages where it could not.

# Unknown on this many messages of a batch, a rule repays starting a helper that runs few rules.
_COMMON = 8

ScanOne = Callable[[bytes], Scanned | Failed]


class Handover(ExitStack):
    """Keeps a helper for the rules that are often unknown, and one for all. Both start lazily."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self.scan_fully = self.enter_context(reference.scanner(job))
        self._partial = self.enter_context(ExitStack())
        self._scan_partly = self.scan_fully
        self._covered: frozenset[str] = frozenset()

    def complete(
        self, batch: Sequence[bytes], results: Sequence[Scanned]
    ) -> list[Scanned | Failed]:
        gaps = [self._gaps(result) for result in results]
        counts = Counter(name for names in gaps for name in names - self._covered)
        if common := {name for name, count in counts.items() if count >= _COMMON}:
            self._cover(common)
        return [*map(self._completed, batch, results, gaps)]

    def _gaps(self, result: Scanned) -> frozenset[str]:
        lacks_tokens = self._job.tokens and result.tokens is None
        return result.unknown | {TOKENS} if lacks_tokens else result.unknown

    def _cover(self, names: set[str]) -> None:
        job = self._job
        self._covered |= job.rules.with_dependents(names)
        needed = ScanPlan(job.rules).with_needs(self._covered & job.names)
        self._partial.close()
        partial_job = replace(job, names=needed, tokens=TOKENS in self._covered)
        self._scan_partly = self._partial.enter_context(reference.scanner(partial_job))

    def _completed(self, message: bytes, result: Scanned, gaps: frozenset[str]) -> Scanned | Failed:
        if not gaps:
            return result
        answer = (self._scan_partly if gaps <= self._covered else self.scan_fully)(message)
        if isinstance(answer, Failed):
            return answer
        hits = {name: count for name, count in answer.hits.items() if name in gaps}
        return Scanned({**result.hits, **hits}, result.tokens or answer.tokens)


# --- What one process does with a batch of messages.

# Without SpamAssassin, a rule that is unknown for one message keeps its score. A message that
# would do that to more rules than this is left out instead.
MOST_UNKNOWN_RULES = 50
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


@dataclass(frozen=True)
class Setup:
    job: Job
    distrusted: frozenset[str]
    filters: Filters
    first_messages: Sequence[bytes]
    has_spamassassin: bool


@dataclass(frozen=True)
class Batch:
    messages: Mapping[str, bytes]  # by key
    for_spamassassin: bool = False


Answers = Mapping[str, Scanned | Failed | None]


def program_for(job: Job, distrusted: Collection[str]) -> Program:
    settings = Settings.of(job.resolved.directives, job.resolved.plugins)
    reasons = dict.fromkeys(job.names.intersection(distrusted), "it disagreed with SpamAssassin")
    return Program(job.rules, settings, job.names, reasons)


@contextmanager
def start(setup: Setup) -> Iterator[Callable[[Batch], Answers]]:
    with Handover(setup.job) as handover:
        yield _Worker(setup, handover).work_on


class _Worker:
    def __init__(self, setup: Setup, handover: Handover) -> None:
        self._setup = setup
        self._handover = handover

    def work_on(self, batch: Batch) -> Answers:
        messages = list(batch.messages.values())
        results = (
            map(self._handover.scan_fully, messages)
            if batch.for_spamassassin
            else self._scan(messages)
        )
        return dict(zip(batch.messages, results, strict=True))

    def _scan(self, messages: list[bytes]) -> list[Scanned | Failed]:
        scanner, findings = self._scanner, []
        with_tokens = self._setup.job.tokens and TOKENS not in self._setup.distrusted
        for data in messages:
            with self._time_limit():
                findings.append(scanner.examine(data, with_tokens=with_tokens))
        results = scanner.conclude(findings)
        if self._setup.has_spamassassin:
            return self._handover.complete(messages, results)
        return [*map(self._unless_obscure, findings, results)]

    @cached_property
    def _program(self) -> Program:
        return program_for(self._setup.job, self._setup.distrusted)

    @cached_property
    def _scanner(self) -> Scanner:
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        scanner = Scanner(self._program, self._setup.filters)
        scanner.begin_with(self._setup.first_messages)
        gc.freeze()  # or the collector would walk all of the rules again and again
        return scanner

    def _unless_obscure(self, findings: Findings, result: Scanned) -> Scanned | Failed:
        if len(findings.unknown) - len(self._program.not_native) > MOST_UNKNOWN_RULES:
            return Failed(f"the native engine cannot read it: {findings.reason}")
        return result

    @contextmanager
    def _time_limit(self) -> Iterator[None]:
        """End the process, since nothing else interrupts a match. A message gets four tries."""
        if threading.current_thread() is not threading.main_thread():
            yield  # a cluster's worker, which is not ours to end
            return
        signal.setitimer(signal.ITIMER_VIRTUAL, max(self._setup.job.config.scan.timeout / 4, 1))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


# --- Spread a scan over workers, and check a sample of it before any result gets out.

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
    sampled = crosscheck.choose(job, keys, after_disagreement) if is_checked else []
    batches = chain(
        _batches(sampled, read, for_spamassassin=True),
        _batches(dict.fromkeys([*sampled, *keys]), read),
    )
    # Preparing the rules, and perhaps Perl, costs each worker as much as a batch or two.
    workers = math.ceil(math.sqrt(len(keys) / _MESSAGES_IN_A_BATCH)) + bool(sampled)
    with closing(_answers(setup, batches, workers)) as answers:
        theirs, ours = (dict(islice(answers, len(sampled))) for _ in range(2))
        at_fault = crosscheck.disagreements(job, ours, theirs) - setup.distrusted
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
