"""Ask SpamAssassin for what the engine could not tell, on the messages where it could not."""

from collections.abc import Set
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from spamtune.engine.headers import is_pseudo
from spamtune.engine.program import Program
from spamtune.engine.steps import Findings
from spamtune.model import Failed, Scanned
from spamtune.scan.plan import Job, ScanPlan
from spamtune.scan.reference import work_for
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
        work = work_for(job, first_messages)
        if not program.reads_mail:
            fields = ((spec.partition(":")[0], spec) for spec in sorted(program.header_specs))
            watched = (("" if is_pseudo(name) else name, spec) for name, spec in fields)
            work = replace(work, watched=tuple(watched))
        self.perl = PerlScanner(job.config, work)
        self._job = job
        self._metas = {name for name in job.names if job.rules.rules[name].kind == "meta"}
        # The engine prepares the texts of a foreign pattern, so those wait for `settle`.
        self._for_reading = frozenset(
            {*program.delegated, *program.not_native} - self._metas - program.foreign.keys()
        )
        plan = ScanPlan(job.rules)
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
            manner = "fields" if names <= findings.only_fields else ""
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
        listed, values, *reading = self._ask("examine", message, self._with_needs(names), manner)
        hits: Hits = {}
        for name, value in zip(listed.decode().split(), values.split(), strict=True):
            hits[name] = hits.get(name, (0,))[0] + 1, float(value)
        return hits, reading

    def _ask(self, request: str, *fields: str | bytes) -> list[bytes]:
        if isinstance(reply := self.perl.ask(request, *fields), Failed):
            raise FailedError(reply.reason)
        return reply
