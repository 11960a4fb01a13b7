"""Run rules over messages, as SpamAssassin does with local tests and no Bayes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from spamtune.engine.blind_spots import refusals
from spamtune.engine.captures import TemplateRules
from spamtune.engine.message import Message
from spamtune.engine.message.tokens import bayes_tokens
from spamtune.engine.prefilter import Filters
from spamtune.engine.program import Program
from spamtune.engine.reading import Reading
from spamtune.engine.schedule import schedule
from spamtune.engine.steps import Cases, Findings, Step
from spamtune.errors import Unknown
from spamtune.model import Scanned
from spamtune.scoring.matrix import Floats
from spamtune.scoring.metas import Metas


class _Tokens(Step):
    def run(self, message: Message, findings: Findings) -> None:
        findings.tokens = bayes_tokens(message)


_TOKENS = _Tokens()


class Scanner:
    def __init__(self, program: Program, filters: Filters) -> None:
        program.drop_broken_patterns(filters)
        self._program = program
        self._steps = schedule(program, filters)
        self._names = [name for step in self._steps for name in step.names]
        self._metas = Metas(program.rules, 0, program.metas, program.not_native)
        self._refusals = list(refusals(program.rules, program.settings))

    def begin_with(self, first_messages: Sequence[bytes]) -> None:
        """Behave as a long-running SpamAssassin does once it has scanned these messages.

        Up to version 4.0.1 it fills in a rule's `%{TAG}` once in the life of a process, and then
        matches all later mail against that value. Only `full` rules are spared.
        """
        if self._program.has_old_tags:
            for step in self._steps:
                if isinstance(step, TemplateRules) and self._kind_of(min(step.names)) != "full":
                    step.fix_value(self._readable(first_messages))

    def _readable(self, messages: Sequence[bytes]) -> Iterator[Message]:
        for data in messages:
            with suppress(Unknown):  # the scan itself reports it
                yield Message(data, self._program.settings)

    def _kind_of(self, name: str) -> str:
        return self._program.rules.rules[name].kind

    def examine(self, data: bytes, *, with_tokens: bool = False) -> Findings:
        return self.examine_all([data], with_tokens=with_tokens)[0]

    def examine_all(
        self, messages: Sequence[bytes], *, with_tokens: bool = False
    ) -> list[Findings]:
        """Run every rule but the metas."""
        found = [Findings(unknown=set(self._program.not_native)) for _ in messages]
        cases = []
        for data, findings in zip(messages, found, strict=True):
            try:
                message = Message(data, self._program.settings)
                for refuse in self._refusals:
                    refuse(message)
                cases.append((message, findings))
            except Exception as error:
                findings.give_up(self._names, error)
        _run([_TOKENS, *self._steps] if with_tokens else self._steps, cases)
        return found

    def examine_readings(self, readings: Sequence[Sequence[bytes]]) -> list[Findings]:
        """Run the patterns over SpamAssassin's reading of each message, where it could give one."""
        unknown = {*self._program.not_native, *self._program.delegated}
        found = [Findings(unknown=unknown.union(() if one else self._names)) for one in readings]
        pairs = zip(readings, found, strict=True)
        settings, specs = self._program.settings, self._program.mime_specs
        cases = [(Reading(one, settings, specs), findings) for one, findings in pairs if one]
        _run(self._steps, cases)
        return found

    def conclude(self, batch: Sequence[Findings]) -> list[Scanned]:
        """Add the metas, which cost far less for many messages at once."""
        hits = [self._counts(findings) for findings in batch]
        unknown = [set(findings.unknown) for findings in batch]
        for name, column in self._metas.evaluate(_as_columns(batch), len(batch)).items():
            for row in column.nonzero()[0].tolist():
                if column[row] == 1:
                    hits[row][name] = 1
                else:
                    unknown[row].add(name)
        rows = zip(hits, batch, unknown, strict=True)
        return [Scanned(counts, one.tokens, frozenset(names)) for counts, one, names in rows]

    def _counts(self, findings: Findings) -> dict[str, int]:
        """An eval rule hits once, whatever its value."""
        counts = findings.values | dict.fromkeys(self._program.checks.keys() & findings.values, 1)
        for name in findings.unknown:
            counts.pop(name, None)
        return counts | {name: count for name, (count, _) in findings.answers.items()}


def _run(steps: Sequence[Step], cases: Cases) -> None:
    for step in steps:
        try:
            step.run_all(cases)
        except Exception as error:  # in work that the messages share
            for _, findings in cases:
                findings.give_up(step.names, error)
    for message, _ in cases:
        message.release()


def _as_columns(batch: Sequence[Findings]) -> dict[str, Floats]:
    columns: dict[str, Floats] = defaultdict(lambda: np.zeros(len(batch)))
    for row, findings in enumerate(batch):
        for name, value in findings.values.items():
            columns[name][row] = value
        for name, (_, answer) in findings.answers.items():
            columns[name][row] = answer
        for name in findings.unknown:
            columns[name][row] = np.nan
    return dict(columns)
