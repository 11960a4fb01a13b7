"""Hits as they were at delivery, from the plug-in's records or else from verdict headers."""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from spamtune.config.schema import Config
from spamtune.model.evidence import Origin
from spamtune.model.mail import Mail
from spamtune.model.rules import RuleSet


@dataclass(frozen=True)
class Delivery:
    """What a complete live scan, with network tests, found in one message."""

    origin: Origin
    hits: Mapping[str, int]  # counts, for rules of the baseline only
    evaluated: frozenset[str]  # a rule that is not in here is unknown, not a miss
    offset: float  # points from DYNAMIC_RULES
    bayes: float | None  # the probability; None where Bayes was off or silent


@dataclass(frozen=True)
class Recorded:
    deliveries: Mapping[str, Delivery] = field(default_factory=dict)  # by Mail.key
    notes: list[str] = field(default_factory=list)  # what was distrusted, and how to mend it


def recorded_hits(
    database: sqlite3.Connection,
    config: Config,
    baseline: RuleSet,
    mail: Sequence[Mail],
    rescanned: Mapping[str, Collection[str]],
) -> Recorded:
    """`rescanned` names the rules that a local rescan hit, by Mail.key, to check headers by."""
    return Recorded()
