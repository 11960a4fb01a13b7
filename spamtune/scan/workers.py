"""Run the native engine in worker processes, which ask SpamAssassin for what it cannot tell."""

import gc
import logging
import math
import os
import resource
import signal
import threading
from collections.abc import (
    Callable,
    Collection,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from spamtune.engine.cache import filters_for
from spamtune.engine.doubts import doubts
from spamtune.engine.headers import is_pseudo
from spamtune.engine.prefilter import Filters
from spamtune.engine.program import Program
from spamtune.engine.scanner import Scanner
from spamtune.engine.settings import Settings
from spamtune.engine.steps import Findings
from spamtune.model import Failed, Scanned
from spamtune.output import plain
from spamtune.parallel import core_count, map_with_workers
from spamtune.scan import native, reference
from spamtune.scan.native import TOKENS, TrackRecord, demote, demoted
from spamtune.scan.plan import Job, Read, Results, ScanPlan, uses_a_tag
from spamtune.scan.reference import work_for
from spamtune.spamassassin.helper import is_installed
from spamtune.spamassassin.scanner import PerlScanner

Hits = dict[str, tuple[int, float]]  # how often each rule hit, and its value for metas


class Reply(NamedTuple):
    reading: list[bytes]  # SpamAssassin's own, of a message
    names: Set[str]  # the rules that it ran meanwhile
    hits: Hits


class FailedError(Exception):
    """SpamAssassin gave up on the message. The text is the reason."""


class Handover:
    """One helper, which starts when first needed and runs only the rules that it is asked for."""

    def __init__(self, job: Job, program: Program, first_messages: tuple[bytes, ...]) -> None:
        work = work_for(job, first_messages if program.has_old_tags else ())
        if not program.reads_mail:
            fields = ((spec.partition(":")[0], spec) for spec in sorted(program.header_specs))
            watched = (("" if is_pseudo(name) else name, spec) for name, spec in fields)
            in_parts = ((":", spec) for spec in program.mime_specs)
            work = replace(work, watched=(*watched, *in_parts))
        self.perl = PerlScanner(job.config, work)
        self._job = job
        self._metas = {name for name in job.names if job.rules.rules[name].kind == "meta"}
        # The engine prepares the texts of a foreign pattern, so those wait for `settle`.
        self._for_reading = frozenset(
            {*program.delegated, *program.not_native} - self._metas - program.foreign.keys()
        )
        plan = ScanPlan(job.rules)
        templates = [name for name in job.names if uses_a_tag(job.rules.rules[name])]
        self._with_tags = job.rules.with_dependents(templates)
        self._with_needs = lru_cache(1024)(lambda names: " ".join(sorted(plan.with_needs(names))))

    def read(self, message: bytes) -> Reply:
        hits, reading = self._examine(message, self._for_reading, "reading")
        return Reply(reading, self._for_reading, hits)

    def settle(self, message: bytes, findings: Findings) -> Findings:
        """Leave nothing unknown but metas."""
        for rule, texts in findings.texts.items():
            count = int(self._ask("count", rule.name, str(rule.limit or 0), *texts)[0])
            count = int(not count) if rule.is_negated else count
            findings.settle([rule.name], {rule.name: (count, count)} if count else {})
        if names := frozenset(findings.unknown - self._metas):
            manner = "relays" if names <= findings.only_header else ""
            manner = "fields" if names <= findings.only_fields else manner
            findings.settle(names, self._examine(message, names, manner)[0])
        if self._job.tokens and findings.tokens is None:
            if isinstance(tokens := self.perl.tokens(message), Failed):
                raise FailedError(tokens.reason)
            findings.tokens = tokens
        return findings

    def with_metas(self, message: bytes, result: Scanned) -> Scanned:
        """Add the metas that the engine cannot evaluate, or is not trusted with."""
        if not result.unknown:
            return result
        hits, _ = self._examine(message, result.unknown)
        counts = {name: count for name, (count, _) in hits.items() if name in result.unknown}
        return Scanned({**result.hits, **counts}, result.tokens)

    def _examine(
        self, message: bytes, names: frozenset[str], manner: str = ""
    ) -> tuple[Hits, list[bytes]]:
        if not names.isdisjoint(self._with_tags):
            self.perl.want_tags()
        listed, values, *reading = self._ask("examine", message, self._with_needs(names), manner)
        hits: Hits = {}
        for name, value in zip(listed.decode().split(), values.split(), strict=True):
            hits[name] = hits.get(name, (0,))[0] + 1, float(value)
        return hits, reading

    def _ask(self, request: str, *fields: str | bytes) -> list[bytes]:
        if isinstance(reply := self.perl.ask(request, *fields), Failed):
            raise FailedError(reply.reason)
        return reply


In = TypeVar("In")
Out = TypeVar("Out")

log = logging.getLogger(__name__)


# --- What one process does with a batch of messages.

# Without SpamAssassin, a rule that is unknown for one message keeps its score. A message that
# would do that to more rules than this is left out instead.
MOST_UNKNOWN_RULES = 50
_BYTES_TO_GROW = 700_000_000
_MESSAGES_IN_A_GROUP = 128
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


@dataclass(frozen=True)
class Setup:
    job: Job
    distrusted: frozenset[str]
    filters: Filters
    first_messages: tuple[bytes, ...]
    has_spamassassin: bool


@dataclass(frozen=True)
class Batch:
    messages: Mapping[str, bytes]  # by key
    for_spamassassin: bool = False


Answers = Mapping[str, Scanned | Failed | None]


def program_for(job: Job, distrusted: Collection[str], has_spamassassin: bool) -> Program:
    settings = Settings.of(job.resolved.directives, job.resolved.plugins)
    reasons = dict.fromkeys(job.names.intersection(distrusted), "it disagreed with SpamAssassin")
    reads_mail = not (has_spamassassin and doubts(job.resolved).reading)
    return Program(job.rules, settings, job.names, reasons, reads_mail=reads_mail)


@contextmanager
def start(setup: Setup) -> Iterator[Callable[[Batch], Answers]]:
    worker = _Worker(setup)
    with closing(worker.handover.perl):
        yield worker.work_on


def _groups(messages: Mapping[str, bytes]) -> Iterator[dict[str, bytes]]:
    """Small enough to share the limits of one message."""
    group: dict[str, bytes] = {}
    size = 0
    for key, data in messages.items():
        size += len(data)
        if group and (size > reference.LARGE_MESSAGE or len(group) == _MESSAGES_IN_A_GROUP):
            yield group
            group, size = {}, len(data)
        group[key] = data
    yield group


class _Worker:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._program = program_for(setup.job, setup.distrusted, setup.has_spamassassin)
        self._program.drop_broken_patterns(setup.filters)
        self.handover = Handover(setup.job, self._program, setup.first_messages)

    def work_on(self, batch: Batch) -> Answers:
        if batch.for_spamassassin:
            return {key: self.handover.perl.scan(data) for key, data in batch.messages.items()}
        failures: dict[str, Failed] = {}

        def each(work: Callable[[bytes, In], Out], items: Mapping[str, In]) -> dict[str, Out]:
            """A stage at a time: going back and forth to Perl would empty the processor's cache."""
            done = {}
            for key, item in items.items():
                try:
                    done[key] = work(batch.messages[key], item)
                except FailedError as error:
                    failures[key] = Failed(str(error))
            return done

        found: dict[str, Findings] = {}
        for group in _groups(batch.messages):
            if self._program.reads_mail:
                found |= zip(group, self._examine([*group.values()]), strict=True)
            else:
                replies = each(lambda data, _: self.handover.read(data), group)
                found |= zip(replies, self._match([*replies.values()]), strict=True)
        if self._setup.has_spamassassin:
            found = each(self.handover.settle, found)
        results = dict(zip(found, self._scanner.conclude([*found.values()]), strict=True))
        answers: Answers = (
            each(self.handover.with_metas, results)
            if self._setup.has_spamassassin
            else {key: self._unless_obscure(found[key], results[key]) for key in results}
        )
        return {key: failures.get(key) or answers[key] for key in batch.messages}

    def _examine(self, messages: list[bytes]) -> list[Findings]:
        scanner = self._scanner
        with_tokens = self._setup.job.tokens and TOKENS not in self._setup.distrusted
        with self._limits():
            return scanner.examine_all(messages, with_tokens=with_tokens)

    def _match(self, replies: list[Reply]) -> list[Findings]:
        scanner = self._scanner
        with self._limits():
            found = scanner.examine_readings([reply.reading for reply in replies])
        for findings, reply in zip(found, replies, strict=True):
            findings.settle(reply.names, reply.hits)
        return found

    def _unless_obscure(self, findings: Findings, result: Scanned) -> Scanned | Failed:
        if len(findings.unknown) - len(self._program.not_native) > MOST_UNKNOWN_RULES:
            return Failed(f"the native engine cannot read it: {findings.reason}")
        return result

    @cached_property
    def _scanner(self) -> Scanner:
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        scanner = Scanner(self._program, self._setup.filters)
        with self._limits():
            scanner.begin_with(self._setup.first_messages)
        gc.freeze()  # or the collector would walk all of the rules again and again
        return scanner

    @contextmanager
    def _limits(self) -> Iterator[None]:
        """End the process past its time or memory, since nothing else interrupts a match.

        A message gets four tries, or two if it is large.
        """
        if threading.current_thread() is not threading.main_thread():
            yield  # a cluster's worker, which is not ours to end
            return
        usual = resource.getrlimit(resource.RLIMIT_DATA)
        if usual[0] == resource.RLIM_INFINITY or usual[0] > self._most_data:
            resource.setrlimit(resource.RLIMIT_DATA, (self._most_data, usual[1]))
        signal.setitimer(signal.ITIMER_VIRTUAL, max(self._setup.job.config.scan.timeout / 4, 1))
        try:
            yield
        except MemoryError:
            os._exit(1)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            resource.setrlimit(resource.RLIMIT_DATA, usual)

    @cached_property
    def _most_data(self) -> int:
        """On top of what the worker began with, which it mostly shares with its parent."""
        pages = int(Path("/proc/self/statm").read_text().split()[5])
        return pages * resource.getpagesize() + _BYTES_TO_GROW


# --- Spread a scan over workers, and check a sample of it before any result gets out.

_MESSAGES_IN_A_BATCH = 256
_BYTES_IN_A_BATCH = 4 << 20
_MOST_LISTED = 5
_FEW_MESSAGES = 12  # SpamAssassin, which must start anyway, is then as quick alone

Answer = tuple[str, Scanned | Failed | None]  # None if its batch killed the worker


def scan(job: Job, keys: Sequence[str], read: Read) -> Results:
    has_spamassassin = job.config.scan.engine == "auto" and is_installed()
    running, reading = doubts(job.resolved)
    if has_spamassassin and (running or len(keys) <= _FEW_MESSAGES):
        if running:
            log.info("SpamAssassin runs every rule, which is slow: %s", plain(running[0]))
        yield from reference.scan(job, keys, read)
        return
    for reason in [] if has_spamassassin else [*running, *reading][:_MOST_LISTED]:
        log.warning("hits may differ from SpamAssassin's: %s", plain(reason))
    if keys:
        yield from _checked_scan(job, keys, read, has_spamassassin, after_disagreement=False)


def _checked_scan(
    job: Job, keys: Sequence[str], read: Read, has_spamassassin: bool, *, after_disagreement: bool
) -> Results:
    setup = _setup(job, keys, read, has_spamassassin)
    record = TrackRecord(job)
    is_checked = has_spamassassin and not record.excuses(len(keys))
    sampled = native.choose(job, keys, after_disagreement) if is_checked else []
    batches = chain(
        _batches(sampled, read, for_spamassassin=True),
        _batches(dict.fromkeys([*sampled, *keys]), read),
    )
    # Preparing the rules, and perhaps Perl, costs each worker as much as a batch or two.
    workers = math.ceil(math.sqrt(len(keys) / _MESSAGES_IN_A_BATCH)) + bool(sampled)
    with closing(_answers(setup, batches, workers)) as answers:
        theirs, ours = (dict(islice(answers, len(sampled))) for _ in range(2))
        at_fault = native.disagreements(job, ours, theirs) - setup.distrusted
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
    program = program_for(job, distrusted, has_spamassassin)
    filters = filters_for(program, job.config.state_dir, len(keys))
    return Setup(job, distrusted, filters, reference.first_messages(keys, read), has_spamassassin)


def _batches(keys: Iterable[str], read: Read, *, for_spamassassin: bool = False) -> Iterator[Batch]:
    messages: dict[str, bytes] = {}
    size = 0
    for key in keys:
        if len(data := read(key)) > reference.LARGE_MESSAGE:
            if messages:
                yield Batch(messages, for_spamassassin)
            yield Batch({key: data}, for_spamassassin)
            messages, size = {}, 0
            continue
        messages[key] = data
        size += len(data)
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
    """Find which messages were to blame for a worker's death. A large one was alone already."""
    large = [key for key in keys if len(read(key)) > reference.LARGE_MESSAGE]
    singly = (Batch({key: read(key)}) for key in keys if key not in large)
    with closing(_answers(setup, singly, 1)) as answers:
        small = yield from _answered(answers)
    if setup.has_spamassassin:
        # The native engine has had half of a large message's time.
        config = setup.job.config
        half = replace(config, scan=replace(config.scan, timeout=config.scan.timeout / 2))
        yield from reference.scan(replace(setup.job, config=half), large, read)
        yield from reference.scan(setup.job, small, read)
    else:
        yield from (
            (key, Failed("the native engine ran out of time or memory over it"))
            for key in large + small
        )


def _demote(job: Job, names: set[str]) -> None:
    demote(job.config.state_dir, job.resolved, names)
    listed = ", ".join(sorted(names)[:_MOST_LISTED]) + (
        ", ..." if len(names) > _MOST_LISTED else ""
    )
    log.warning("the native engine disagreed with SpamAssassin, which now runs: %s", listed)
