"""Ask SpamAssassin for what the engine could not tell, on the messages where it could not."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from spamtune.evidence import reference
from spamtune.evidence.job import Job
from spamtune.evidence.native.demotions import TOKENS
from spamtune.evidence.plan import Plan
from spamtune.model.scans import Failed, Scanned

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
        needed = Plan(job.rules).with_needs(self._covered & job.names)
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
