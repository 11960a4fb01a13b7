"""What one process does with a batch of messages."""

import gc
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from spamtune.engine.prefilter import Filters
from spamtune.engine.program import Program
from spamtune.engine.scanner import Scanner
from spamtune.engine.settings import Settings
from spamtune.engine.steps import Findings
from spamtune.evidence.job import Job
from spamtune.evidence.native.demotions import TOKENS
from spamtune.evidence.native.handover import Handover
from spamtune.model.scans import Failed, Scanned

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
