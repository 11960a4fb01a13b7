"""Run rules over messages, as SpamAssassin does with local tests and no Bayes."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from spamtune.engine.message import Message
from spamtune.engine.metas import Metas
from spamtune.engine.prefilter import LiteralTable
from spamtune.engine.program import Program
from spamtune.engine.schedule import schedule
from spamtune.engine.steps import Findings
from spamtune.engine.unknown import Unknown
from spamtune.model.evidence import Floats
from spamtune.model.scans import Scanned

# Plug-ins that add an attachment's text or links to what rules see, and the types that they open.
_ATTACHMENT_READERS = {
    "ExtractText": b"",
    "OLEVBMacro": b"application/",
    "PDFInfo": b"application/",
}
_RENDERED_TYPES = (b"text/plain", b"text/html")


class Scanner:
    def __init__(self, program: Program, metas: Collection[str], table: LiteralTable) -> None:
        program.drop_broken_patterns(table)
        self._program = program
        self._steps = schedule(program, table)
        self._metas = Metas(program.rules, 0, metas)
        self._opened_types = tuple(
            start
            for plugin, start in _ATTACHMENT_READERS.items()
            if plugin in program.settings.plugins
        )

    def examine(self, message: Message) -> Findings:
        """Run every rule but the metas."""
        findings = Findings(unknown=set(self._program.not_native))
        for step in self._steps:
            try:
                if self._opened_types:
                    self._refuse_attachments(message)
                step.run(message, findings)
            except Exception as error:
                findings.give_up(step.names, error)
        return findings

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
        return [
            Scanned(one, None, frozenset(other)) for one, other in zip(hits, unknown, strict=True)
        ]

    def _counts(self, findings: Findings) -> dict[str, int]:
        """An eval rule hits once, whatever its value."""
        counts = findings.values | dict.fromkeys(self._program.checks.keys() & findings.values, 1)
        for name in findings.unknown:
            counts.pop(name, None)
        return counts

    def _refuse_attachments(self, message: Message) -> None:
        for part in message.leaves:
            if part.type.startswith(self._opened_types) and part.type not in _RENDERED_TYPES:
                raise Unknown("a plug-in reads its attachments")


def _as_columns(batch: Sequence[Findings]) -> dict[str, Floats]:
    columns: dict[str, Floats] = defaultdict(lambda: np.zeros(len(batch)))
    for row, findings in enumerate(batch):
        for name, value in findings.values.items():
            columns[name][row] = value
        for name in findings.unknown:
            columns[name][row] = np.nan
    return dict(columns)
