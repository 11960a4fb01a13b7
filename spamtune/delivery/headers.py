"""Verdict headers: what they say, and which to believe."""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from spamtune.delivery.matching import received_lines
from spamtune.mail import messages
from spamtune.model import DYNAMIC_RULES, Mail, RuleSet
from spamtune.output import counted

# --- Read the verdict headers of SpamAssassin, amavis and Exim. Whether to believe them is apart.

LONGEST_HEADER = 1 << 16
_NO_TAG_LEVEL = -50  # amavis is told to mark everything by a level such as -999
_CUT_SHORT = frozenset({"SHORTCIRCUIT", "TIME_LIMIT_EXCEEDED"})

_NUMBER = r"-?\d{1,6}(?:\.\d{1,20})?"
_HOST = r"([\w.-]{1,255})"
_TEST = rf"\w{{1,128}}(?:={_NUMBER})?"
_STOCK_TESTS = re.compile(rf"\btests=({_TEST}(?:,\s*{_TEST})*)(?:\s|$)", re.ASCII)
# amavis lists its own points among the tests: for senders, pen pals and virus scanners' findings.
_AMAVIS_OWN = re.compile(r"A[MV][.:][^\s,=\]]{1,128}")
_AMAVIS_TEST = rf"(?:{_AMAVIS_OWN.pattern}={_NUMBER}|{_TEST})"
_AMAVIS_TESTS = re.compile(
    rf"\btests=\[\s*+((?:{_AMAVIS_TEST}(?:,\s*{_AMAVIS_TEST})*)?)\s*\]", re.ASCII
)
_TAG_LEVEL = re.compile(rf"\b(?:tagged_above|tag)=({_NUMBER})", re.ASCII)
_REQUIRED = re.compile(rf"\b(?:required|tag2)=({_NUMBER})", re.ASCII)
_NOT_SCANNED = re.compile(r"\b(?:score|hits)=x\b|\bshortcircuit=(?:ham|spam|default)\b")
_REPORT_TOTAL = re.compile(rf"\(({_NUMBER}) points, ({_NUMBER}) required\)\s*$", re.ASCII)
_TABLE_HEADING = re.compile(r"pts rule name +description")
_TABLE_ROW = re.compile(
    r"^[ \t]{0,8}(?:\*[ \t]+)?(-?\d\.\d|-?\d\d\.0|-?\d{2,6}) (\w{1,128})(?= |\r|$)", re.ASCII | re.M
)
_STOCK_HOST = re.compile(rf"\son\s+{_HOST}", re.ASCII)
_AMAVIS_HOST = re.compile(rf"\bamavis[\w-]{{0,20}}\s+at\s+{_HOST}", re.ASCII | re.I)
_AMAVIS_RELAY = re.compile(rf"\({_HOST} \[[\w.:]{{1,60}}\]\)\s+\(amavis", re.ASCII)
_EXIM_HOST = re.compile(rf'\bon the system\s+"{_HOST}"', re.ASCII)


@dataclass(frozen=True)
class VerdictHeader:
    host: str  # as `host_name` gives it; empty where the headers name none
    hits: Mapping[str, int]
    offset: float  # points from DYNAMIC_RULES and amavis's own, where the header shows points
    has_tag_level: bool = False  # the host writes no header on mail that scores low
    flagged: bool | None = None
    required: float | None = None  # the recipient's threshold
    is_from_amavis: bool = False


def read_verdicts(headers: Sequence[tuple[str, str]]) -> list[VerdictHeader] | None:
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


def _from_status(status: str, values: Mapping[str, list[str]]) -> VerdictHeader | None:
    if len(status) > LONGEST_HEADER or _NOT_SCANNED.search(status):
        return None
    if tests := _AMAVIS_TESTS.search(status):
        level = _TAG_LEVEL.search(status)
        has_tag_level = bool(level and float(level[1]) > _NO_TAG_LEVEL)
        host = _host(_AMAVIS_HOST, values.get("x-virus-scanned", []))
        relay = _host(_AMAVIS_RELAY, values.get("received", []))
        host = relay if _is_within(relay, host) else host
        verdict = replace(_verdict(host, _listed(tests[1]), has_tag_level), is_from_amavis=True)
    elif tests := _STOCK_TESTS.search(status):
        host = _host(_STOCK_HOST, values.get("x-spam-checker-version", []))
        verdict = _verdict(host, _listed(tests[1]))
    else:
        return None
    required = _REQUIRED.search(status)
    flagged = {"yes": True, "no": False}.get(status.partition(",")[0].strip().lower())
    return replace(verdict, flagged=flagged, required=float(required[1]) if required else None)


def _from_report(report: str) -> VerdictHeader | None:
    # The report quotes the start of the message, where a sender can draw a table of their own.
    *above, table = _TABLE_HEADING.split(report)
    if len(report) > LONGEST_HEADER or not above:
        return None
    rows = [(name, points) for points, name in _TABLE_ROW.findall(table)]
    verdict = _verdict(_host(_EXIM_HOST, [report]), rows)
    if not (total := _REPORT_TOTAL.search(above[-1])):
        return verdict
    score, required = map(float, total.groups())
    return replace(verdict, flagged=score >= required, required=required)


def _is_within(host: str, domain: str) -> bool:
    return not domain or host.endswith(f".{domain}")


def _listed(tests: str) -> list[tuple[str, str]]:
    parts = (test.strip().partition("=") for test in tests.split(","))
    return [(name, points) for name, _, points in parts if name not in ("", "none")]


def _host(pattern: re.Pattern[str], values: list[str]) -> str:
    """From the topmost header that names one, since hosts write above those before them."""
    matches = (pattern.search(value[:LONGEST_HEADER]) for value in values)
    return next((host_name(named[1]) for named in matches if named), "")


def _verdict(
    host: str, tests: Iterable[tuple[str, str]], has_tag_level: bool = False
) -> VerdictHeader:
    tests = list(tests)
    own = {name for name, _ in tests if _AMAVIS_OWN.fullmatch(name)}
    offset = sum(float(points) for name, points in tests if points and name in DYNAMIC_RULES | own)
    tests = [test for test in tests if test[0] not in own]
    return VerdictHeader(host, Counter(name for name, _ in tests), offset, has_tag_level)


# --- Which verdict headers to believe. A sender can write one too, so each must earn it.

_DIFFERENCES_OF_A_CHANGED_RULE = 5
_HOSTS_NAMED = 3


def from_trusted_hosts(
    database: sqlite3.Connection, mail: Sequence[Mail], hosts: Collection[str], notes: list[str]
) -> dict[str, VerdictHeader]:
    """Each message's one verdict from one of `hosts`, by key."""
    trusted = set(map(host_name, hosts)) - {""}
    found = {}
    doubled = 0
    others: Counter[str] = Counter()
    for message in mail:
        verdicts = _verdicts(database, message, trusted)
        ours = [verdict for verdict in verdicts or () if verdict.host in trusted]
        if verdicts is None or any(v.hits.keys() != ours[0].hits.keys() for v in ours):
            doubled += 1
        elif ours:
            found[message.key] = ours[0]
        else:
            others.update(verdict.host for verdict in verdicts if verdict.host)
    if doubled and trusted:
        notes.append(
            f"Ignored the verdict headers of {counted(doubled, 'message')}: they appear twice."
        )
    if others.total() > len(found):
        names = ", ".join(host for host, _ in others.most_common(_HOSTS_NAMED))
        notes.append(
            f"Ignored the verdict headers of {counted(others.total(), 'message')}, mostly from "
            f"{names}. Add those hosts that are yours to live.trusted_hosts."
        )
    return found


def with_network_tests(
    verdicts: Mapping[str, VerdictHeader], stock_rules: RuleSet, notes: list[str]
) -> dict[str, VerdictHeader]:
    """A header names no score set, but a host that never shows a network hit runs none."""
    network = {
        name
        for name, rule in stock_rules.rules.items()
        if "net" in rule.tflags and rule.kind != "meta"
    }
    hosts = {v.host for v in verdicts.values() if not network.isdisjoint(v.hits)}
    for host in sorted({verdict.host for verdict in verdicts.values()} - hosts):
        notes.append(f"Ignored the verdict headers of {host}: none shows a network test.")
    return {key: verdict for key, verdict in verdicts.items() if verdict.host in hosts}


def agreeing_with_rescan(
    verdicts: Mapping[str, VerdictHeader],
    rescanned: Mapping[str, Collection[str]],
    stock_rules: RuleSet,
    existed: Callable[[str], Collection[str]],
    notes: list[str],
) -> dict[str, VerdictHeader]:
    """Keep a header where at least two local hits in three are the same in the rescan.

    `existed` gives the rules that were there when the message with a key was delivered.
    """
    comparable = _comparable_rules(stock_rules)
    same, different = {}, {}
    for key in verdicts.keys() & rescanned.keys():
        stated = comparable.intersection(verdicts[key].hits)
        found = {name for name in comparable.intersection(rescanned[key]) if name in existed(key)}
        same[key] = stated.intersection(rescanned[key])
        different[key] = (stated | found) - same[key]
    changed = _changed_rules(same.values(), different.values())
    kept = {k: verdicts[k] for k in same if 2 * len(different[k] - changed) <= len(same[k])}
    if dropped := len(same) - len(kept):
        notes.append(
            f"Ignored the verdict headers of {counted(dropped, 'message')}: they disagree with "
            "a rescan."
        )
    return kept


def _verdicts(
    database: sqlite3.Connection, mail: Mail, trusted: Collection[str]
) -> list[VerdictHeader] | None:
    headers = messages.verdict_headers(database, mail.key)
    verdicts = read_verdicts(headers)
    others = [verdict.host for verdict in verdicts or () if verdict.host not in trusted]
    if all(others) and not any(_is_within(host, other) for host in trusted for other in others):
        return verdicts
    # amavis's virus header, if there is one, names the mail domain. Its Received line has the host.
    lines = received_lines(messages.read_bytes(database, mail.key))
    return read_verdicts([*headers, *(("Received", line.decode("latin-1")) for line in lines)])


def _comparable_rules(stock_rules: RuleSet) -> set[str]:
    """The rules that give the same answer at delivery and in a local rescan."""
    varying = stock_rules.with_dependents(
        name
        for name, rule in stock_rules.rules.items()
        if name in DYNAMIC_RULES or rule.tflags & {"net", "learn"} or not all(rule.scores)
    )
    return {
        name
        for name, rule in stock_rules.rules.items()
        if name not in varying and not rule.is_subrule and "userconf" not in rule.tflags
    }


def _changed_rules(same: Collection[set[str]], different: Collection[set[str]]) -> set[str]:
    """Rules that mostly differ, among headers that mostly agree, were rewritten since."""
    agreements = Counter(name for names in same for name in names)
    differences = Counter(name for names in different for name in names)
    if differences.total() > agreements.total():
        return set()
    return {
        name
        for name, count in differences.items()
        if count >= _DIFFERENCES_OF_A_CHANGED_RULE and count > agreements[name]
    }
