"""What the hit cache asks of an engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from spamtune.config.schema import Config
from spamtune.model.rules import RuleSet
from spamtune.model.scans import Failed, Scanned
from spamtune.spamassassin.resolved import Resolved


@dataclass(frozen=True)
class Job:
    config: Config
    rules: RuleSet  # to be run in score set 0
    names: frozenset[str]  # the rules to run: all on, and all that their metas need
    tokens: bool  # whether Bayes tokens are wanted too
    resolved: Resolved  # the configuration in force, which every worker must have too


Read = Callable[[str], bytes]  # a message by its key; only for the calling thread
Results = Iterator[tuple[str, Scanned | Failed]]  # one for each key, in any order
Engine = Callable[[Job, Sequence[str], Read], Results]
