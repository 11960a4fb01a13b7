"""Read the verdict headers of SpamAssassin, amavis and Exim. Whether to believe them is apart."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from spamtune.model.rules import DYNAMIC_RULES

LONGEST_HEADER = 1 << 16
_NO_TAG_LEVEL = -50  # amavis is told to mark everything by a level such as -999
_CUT_SHORT = frozenset({"SHORTCIRCUIT", "TIME_LIMIT_EXCEEDED"})

_NUMBER = r"-?\d{1,6}(?:\.\d{1,20})?"
_HOST = r"([\w.-]{1,255})"
_TEST = rf"\w{{1,128}}(?:={_NUMBER})?"
_STOCK_TESTS = re.compile(rf"\btests=({_TEST}(?:,\s*{_TEST})*)(?:\s|$)", re.ASCII)
_AMAVIS_TESTS = re.compile(rf"\btests=\[\s*+((?:{_TEST}(?:,\s*{_TEST})*)?)\s*\]", re.ASCII)
_TAG_LEVEL = re.compile(rf"\b(?:tagged_above|tag)=({_NUMBER})", re.ASCII)
_NOT_SCANNED = re.compile(r"\b(?:score|hits)=x\b|\bshortcircuit=(?:ham|spam|default)\b")
_TABLE_HEADING = re.compile(r"pts rule name +description")
_TABLE_ROW = re.compile(
    r"^[ \t]{0,8}(?:\*[ \t]+)?(-?\d\.\d|-?\d\d\.0|-?\d{2,6}) (\w{1,128})(?= |\r|$)", re.ASCII | re.M
)
_STOCK_HOST = re.compile(rf"\son\s+{_HOST}", re.ASCII)
_AMAVIS_HOST = re.compile(rf"\bamavis[\w-]{{0,20}}\s+at\s+{_HOST}", re.ASCII | re.I)
_AMAVIS_RELAY = re.compile(rf"\({_HOST} \[[\w.:]{{1,60}}\]\)\s+\(amavis", re.ASCII)
_EXIM_HOST = re.compile(rf'\bon the system\s+"{_HOST}"', re.ASCII)


@dataclass(frozen=True)
class Verdict:
    host: str  # as `host_name` gives it; empty where the headers name none
    hits: Mapping[str, int]
    offset: float  # points from DYNAMIC_RULES, where the header shows points
    has_tag_level: bool = False  # the host writes no header on mail that scores low


def read_verdicts(headers: Sequence[tuple[str, str]]) -> list[Verdict] | None:
    """What complete scans left in `headers`; None where a header is doubled."""
    values: dict[str, list[str]] = {}
    for name, value in headers:
        values.setdefault(name.lower().replace("_", "-"), []).append(value)
    statuses = values.get("x-spam-status", [])
    checkers = values.get("x-spam-checker-version", [])
    reports = [value for value in values.get("x-spam-report", []) if _EXIM_HOST.search(value)]
    if max(len(statuses), len(checkers), len(reports)) > 1:
        return None
    verdicts = [*(_from_status(status, values) for status in statuses), *map(_from_report, reports)]
    return [verdict for verdict in verdicts if verdict and _CUT_SHORT.isdisjoint(verdict.hits)]


def host_name(text: str) -> str:
    return text.lower().rstrip(".")


def _from_status(status: str, values: Mapping[str, list[str]]) -> Verdict | None:
    if len(status) > LONGEST_HEADER or _NOT_SCANNED.search(status):
        return None
    if tests := _AMAVIS_TESTS.search(status):
        level = _TAG_LEVEL.search(status)
        has_tag_level = bool(level and float(level[1]) > _NO_TAG_LEVEL)
        host = _host(_AMAVIS_HOST, values.get("x-virus-scanned", []))
        host = host or _host(_AMAVIS_RELAY, values.get("received", []))
        return _verdict(host, _listed(tests[1]), has_tag_level)
    if tests := _STOCK_TESTS.search(status):
        host = _host(_STOCK_HOST, values.get("x-spam-checker-version", []))
        return _verdict(host, _listed(tests[1]))
    return None


def _from_report(report: str) -> Verdict | None:
    # The report quotes the start of the message, where a sender can draw a table of their own.
    _, *tables = _TABLE_HEADING.split(report)
    if len(report) > LONGEST_HEADER or not tables:
        return None
    rows = [(name, points) for points, name in _TABLE_ROW.findall(tables[-1])]
    return _verdict(_host(_EXIM_HOST, [report]), rows)


def _listed(tests: str) -> list[tuple[str, str]]:
    parts = (test.strip().partition("=") for test in tests.split(","))
    return [(name, points) for name, _, points in parts if name not in ("", "none")]


def _host(pattern: re.Pattern[str], values: list[str]) -> str:
    """From the topmost header that names one, since hosts write above those before them."""
    matches = (pattern.search(value[:LONGEST_HEADER]) for value in values)
    return next((host_name(named[1]) for named in matches if named), "")


def _verdict(host: str, tests: Iterable[tuple[str, str]], has_tag_level: bool = False) -> Verdict:
    tests = list(tests)
    offset = sum(float(points) for name, points in tests if points and name in DYNAMIC_RULES)
    return Verdict(host, Counter(name for name, _ in tests), offset, has_tag_level)
