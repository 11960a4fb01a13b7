"""What a scan costs in CPU time, with the rules that the site's own scores switch on."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass

from spamtune.config.schema import Config
from spamtune.spamassassin.helper import Helper, HelperError
from spamtune.spamassassin.scanner import PROBE, count_hits
from spamtune.spamassassin.site import NO_EDITS, Edits, start_helper

log = logging.getLogger(__name__)

NONE_FINISHED = "SpamAssassin finished none of the messages; raise scan.timeout"


@dataclass(frozen=True)
class Measured:
    seconds: float
    hits: Counter[str]
    by_rule: Mapping[str, float]  # empty unless asked for, since it slows the scan


@dataclass(frozen=True)
class Profile:
    """CPU seconds for the average message. Work that rules share goes to the first to need it."""

    messages: int
    seconds: float  # parsing and bookkeeping included
    by_rule: Mapping[str, float]


class Stopwatch:
    """A SpamAssassin that runs a score set's local rules, started again if a message ends it."""

    def __init__(
        self, config: Config, score_set: int, edited: Edits = NO_EDITS, *, by_rule: bool = False
    ) -> None:
        self._config = config
        self._score_set = score_set
        self._edited = edited
        self._by_rule = by_rule
        self._helper: Helper | None = None

    def close(self) -> None:
        if self._helper:
            self._helper.close()

    def measure(self, message: bytes) -> Measured | None:
        """None if SpamAssassin cannot finish the message."""
        helper = self._helper or self._start()
        try:
            seconds, hits = helper.ask("measure", message, seconds=self._config.scan.timeout)
        except HelperError as error:
            log.warning("Left a message out of the timing: %s.", error)
            self._helper = None
            return None
        spent = helper.ask("spent")
        by_rule = {n.decode(): float(s) for n, s in zip(spent[::2], spent[1::2], strict=True)}
        return Measured(float(seconds), count_hits(hits), by_rule)

    def _start(self) -> Helper:
        self._helper = helper = start_helper(self._config, None, self._edited)
        helper.ask("load")
        helper.ask("adopt", str(self._score_set))
        if self._by_rule:
            helper.ask("profile")
        helper.ask("compile", PROBE)
        helper.ask("spent")
        return helper


def profile(config: Config, score_set: int, messages: Iterable[bytes]) -> Profile:
    seconds = []
    by_rule: defaultdict[str, float] = defaultdict(float)
    with closing(Stopwatch(config, score_set, by_rule=True)) as stopwatch:
        for measured in filter(None, map(stopwatch.measure, messages)):
            seconds.append(measured.seconds)
            for name, spent in measured.by_rule.items():
                by_rule[name] += spent
    if not (count := len(seconds)):
        raise HelperError(NONE_FINISHED)
    return Profile(count, sum(seconds) / count, {n: spent / count for n, spent in by_rule.items()})
