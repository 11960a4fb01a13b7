"""What the parts of a scan have in common."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from spamtune.engine.matching import PatternRule
from spamtune.engine.message import Message
from spamtune.errors import Unknown
from spamtune.model import BayesTokens

Item = TypeVar("Item")

log = logging.getLogger(__name__)

_reported: set[str] = set()


class NeedsHeader(Unknown):
    """SpamAssassin can answer from the header and its relays, which costs it far less."""


class NeedsFields(NeedsHeader):
    """It need not even read the relays."""


@dataclass(slots=True)
class Findings:
    """What the rules other than metas make of one message."""

    values: dict[str, int] = field(default_factory=dict)  # of those that hit, as metas see them
    unknown: set[str] = field(default_factory=set)
    tokens: BayesTokens | None = None
    only_header: set[str] = field(default_factory=set)  # those unknown by `NeedsHeader`
    only_fields: set[str] = field(default_factory=set)  # those unknown by `NeedsFields`
    reason: str = ""  # for the first unknown
    texts: dict[PatternRule, list[bytes]] = field(default_factory=dict)  # for Perl to match
    answers: dict[str, tuple[int, float]] = field(default_factory=dict)  # SpamAssassin's hits

    def settle(self, names: Iterable[str], hits: Mapping[str, tuple[int, float]]) -> None:
        """Take SpamAssassin's word: for those of `names` that hit, how often, and their value."""
        for name in self.unknown.intersection(names):
            self.unknown.remove(name)
            self.values.pop(name, None)
            if name in hits:
                self.answers[name] = hits[name]

    def give_up(self, names: Iterable[str], error: Exception) -> None:
        """Mail is hostile, so even a bug in the engine costs only these answers."""
        self.unknown.update(names := [*names])
        if isinstance(error, NeedsHeader):
            self.only_header.update(names)
        if isinstance(error, NeedsFields):
            self.only_fields.update(names)
        if isinstance(error, MemoryError):
            error = Unknown("it takes too much memory")
        self.reason = self.reason or (str(error) if isinstance(error, Unknown) else "a bug")
        if not isinstance(error, Unknown) and (kind := type(error).__name__) not in _reported:
            _reported.add(kind)
            log.warning("the native engine failed on a message (%s); please report this", kind)
            log.debug("the failure", exc_info=error)


Cases = Sequence[tuple[Message, Findings]]


class Step:
    """Runs over several messages in a row, while its code and tables are in the processor's cache.

    That saves a third of the time. A step defines `run`, or `run_all` to order the work itself.
    """

    names: Collection[str] = ()  # the rules that are unknown if `run` raises

    def run(self, message: Message, findings: Findings) -> None:
        raise NotImplementedError

    def run_all(self, cases: Cases) -> None:
        for message, findings in cases:
            try:
                self.run(message, findings)
            except Exception as error:
                findings.give_up(self.names, error)

    def read(self, get: Callable[[Message], Item], cases: Cases) -> list[tuple[Item, Findings]]:
        """What `get` gives for each message that it can read."""
        items = []
        for message, findings in cases:
            try:
                items.append((get(message), findings))
            except Exception as error:
                findings.give_up(self.names, error)
        return items
