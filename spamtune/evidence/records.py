"""The formats that the plug-in writes. Anything in them may be damaged or forged."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from spamtune.model.rules import DYNAMIC_RULES, RuleSet

FORMAT_VERSION = 1
LONGEST_RECORD = 1 << 16
LONGEST_RULE_LIST = 1 << 23
MOST_HITS = 30_000  # a rule's count is cut to this
_MOST_POINTS = 1e6
_LATEST_TIME = 1e11
_HEX = re.compile(r"[0-9a-f]*")


@dataclass(frozen=True, slots=True)
class Record:
    """One live scan."""

    time: float
    score_set: int
    rules: str  # names the list of the rules that were in force
    content: str  # digests, as in `matching`
    trace: str
    complete: bool  # not short-circuited, timed out or without DNS
    flagged: bool  # the verdict at the time
    bayes: float | None
    offset: float  # points from DYNAMIC_RULES
    hits: Mapping[str, int]

    def hits_in(self, baseline: RuleSet) -> dict[str, int]:
        """Leaves out generated rules, and rules that have since been removed."""
        return {name: count for name, count in self.hits.items() if name in baseline.rules}


def parse_record(line: bytes) -> Record | None:
    """None for anything but a whole and sound record."""
    if len(line) > LONGEST_RECORD:
        return None
    try:
        fields = json.loads(line)
        return _record(fields) if fields["v"] == FORMAT_VERSION else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def parse_rule_list(data: bytes, name: str) -> dict[str, int] | None:
    """Each rule with a bit for every score set it runs in; None unless `name` is its digest."""
    if hashlib.sha256(data).hexdigest()[:16] != name:
        return None
    try:
        return _counts(json.loads(data))
    except (ValueError, AttributeError, RecursionError):
        return None


def _record(fields: dict[str, Any]) -> Record:
    score_set, bayes = fields["set"], fields["bayes"]
    if type(score_set) is not int or not 0 <= score_set <= 3:
        raise ValueError("not a score set")
    dynamic = (points for name, points in fields["dynamic"].items() if name in DYNAMIC_RULES)
    return Record(
        time=_number(fields["time"], 0, _LATEST_TIME),
        score_set=score_set,
        rules=_digest(fields["rules"], 16),
        content=_digest(fields["content"], 32),
        trace=_digest(fields["trace"], 32),
        complete=fields["complete"] is True,
        flagged=_number(fields["score"]) >= _number(fields["required"]),
        bayes=None if bayes is None else _number(bayes, 0, 1),
        offset=sum(map(_number, dynamic)),
        hits=_counts(fields["hits"]),
    )


def _number(value: Any, least: float = -_MOST_POINTS, most: float = _MOST_POINTS) -> float:
    if type(value) not in (int, float) or not least <= value <= most:
        raise ValueError("not a number in range")
    return float(value)


def _digest(value: str, length: int) -> str:
    if len(value) != length or not _HEX.fullmatch(value):
        raise ValueError("not a digest")
    return value


def _counts(counts: dict[str, Any]) -> dict[str, int]:
    values = counts.values()
    if set(map(type, values)) - {int} or min(values, default=1) < 1:
        raise ValueError("not a count")
    if max(values, default=1) > MOST_HITS:
        return {name: min(count, MOST_HITS) for name, count in counts.items()}
    return counts
