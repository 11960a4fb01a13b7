"""What the hit cache asks of an engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from spamtune.config.schema import Config
from spamtune.model.rules import RuleSet
from spamtune.model.scans import Failed, Scanned


@dataclass(frozen=True)
class Job:
    config: Config
    rules: RuleSet  # to be run in score set 0
    names: frozenset[str]  # the rules to run: all on, and all that their metas need
    tokens: bool  # whether Bayes tokens are wanted too
    # As in `spamassassin.resolved`, so that a worker can tell that it has the same rules.
    signatures: Mapping[str, str]
    token_signature: str


Read = Callable[[str], bytes]  # a message by its key; only for the calling thread
Results = Iterator[tuple[str, Scanned | Failed]]  # one for each key, in any order
Engine = Callable[[Job, Sequence[str], Read], Results]
