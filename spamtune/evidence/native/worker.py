"""What one process does with a batch of messages."""

import signal
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from spamtune.engine.prefilter import Filters
from spamtune.engine.program import Program
from spamtune.engine.scanner import Scanner
from spamtune.engine.settings import Settings
from spamtune.engine.steps import Findings
from spamtune.evidence.job import Job
from spamtune.evidence.native.demotions import TOKENS
from spamtune.evidence.native.handover import Handover
from spamtune.evidence.native.sample import Comparison
from spamtune.model.scans import Failed, Scanned

# Without SpamAssassin, a rule that is unknown for one message keeps its score. A message that
# would do that to more rules than this is left out instead.
MOST_UNKNOWN_RULES = 50


@dataclass(frozen=True)
class Setup:
    job: Job
    distrusted: frozenset[str]
    filters: Filters
    first_messages: Sequence[bytes]
    has_spamassassin: bool


@dataclass(frozen=True)
class Batch:
    keys: list[str]
    messages: list[bytes]
    is_sample: bool = False


@dataclass(frozen=True)
class Answer:
    keys: list[str]
    results: Sequence[Scanned | Failed] | None  # None if the batch killed its worker
    disagreements: set[str] = field(default_factory=set)


def program_for(job: Job, distrusted: Collection[str]) -> Program:
    settings = Settings.of(job.resolved.directives, job.resolved.plugins)
    reasons = dict.fromkeys(job.names.intersection(distrusted), "it disagreed with SpamAssassin")
    return Program(job.rules, settings, job.names, reasons)


@contextmanager
def start(setup: Setup) -> Iterator[Callable[[Batch], Answer]]:
    with Handover(setup.job) as handover:
        yield _Worker(setup, handover).work_on


class _Worker:
    def __init__(self, setup: Setup, handover: Handover) -> None:
        self._setup = setup
        self._handover = handover
        self._program = program_for(setup.job, setup.distrusted)
        self._scanner = Scanner(self._program, setup.filters)
        self._wants_tokens = setup.job.tokens and TOKENS not in setup.distrusted
        with self._time_limit():
            self._scanner.begin_with(setup.first_messages)

    def work_on(self, batch: Batch) -> Answer:
        findings = [*map(self._examine, batch.messages)]
        results = self._scanner.conclude(findings)
        if batch.is_sample:
            return Answer([], [], self._check(batch.messages, results))
        if self._setup.has_spamassassin:
            return Answer(batch.keys, self._handover.complete(batch.messages, results))
        return Answer(batch.keys, [*map(self._unless_obscure, findings, results)])

    def _examine(self, data: bytes) -> Findings:
        with self._time_limit():
            return self._scanner.examine(data, with_tokens=self._wants_tokens)

    def _check(self, messages: list[bytes], results: list[Scanned]) -> set[str]:
        comparison, found = Comparison(self._setup.job), set()
        for data, ours in zip(messages, results, strict=True):
            if isinstance(theirs := self._handover.scan_fully(data), Scanned):
                found |= comparison.disagreements(ours, theirs)
        return found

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
