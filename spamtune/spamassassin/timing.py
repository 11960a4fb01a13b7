"""What a scan costs in CPU time, with the rules that the site's own scores switch on."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from spamtune.config.schema import Config
from spamtune.spamassassin.helper import Helper
from spamtune.spamassassin.scanner import PROBE, count_hits
from spamtune.spamassassin.site import NO_EDITS, Edits, start_helper


@dataclass(frozen=True)
class Measured:
    seconds: float
    hits: Counter[str]


@dataclass(frozen=True)
class Profile:
    """CPU seconds for the average message. Work that rules share goes to the first to need it."""

    messages: int
    seconds: float  # parsing and bookkeeping included
    by_rule: Mapping[str, float]


class Stopwatch:
    """A SpamAssassin that runs a score set's local rules."""

    def __init__(
        self, config: Config, score_set: int, edited: Edits = NO_EDITS, *, by_rule: bool = False
    ) -> None:
        self._timeout = config.scan.timeout
        self._helper: Helper = start_helper(config, None, edited)
        self._helper.ask("load")
        self._helper.ask("adopt", str(score_set))
        if by_rule:
            self._helper.ask("profile")
        self._helper.ask("compile", PROBE)
        self.rule_seconds()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._helper.close()

    def measure(self, message: bytes) -> Measured:
        seconds, hits = self._helper.ask("measure", message, seconds=self._timeout)
        return Measured(float(seconds), count_hits(hits))

    def rule_seconds(self) -> dict[str, float]:
        """Since the last call."""
        fields = self._helper.ask("spent")
        return {n.decode(): float(s) for n, s in zip(fields[::2], fields[1::2], strict=True)}


def profile(config: Config, score_set: int, messages: Iterable[bytes]) -> Profile:
    with Stopwatch(config, score_set, by_rule=True) as stopwatch:
        seconds = [stopwatch.measure(message).seconds for message in messages]
        by_rule = {name: total / len(seconds) for name, total in stopwatch.rule_seconds().items()}
    return Profile(len(seconds), sum(seconds) / len(seconds), by_rule)
