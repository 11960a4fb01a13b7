"""Which verdict headers to believe. A sender can write one too, so each must earn it."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from spamtune.evidence.headers import Verdict, host_name, read_verdicts
from spamtune.evidence.matching import received_lines
from spamtune.model.mail import Mail
from spamtune.model.rules import DYNAMIC_RULES, RuleSet
from spamtune.store import messages
from spamtune.text import counted

_DIFFERENCES_OF_A_CHANGED_RULE = 5
_HOSTS_NAMED = 3


def from_trusted_hosts(
    database: sqlite3.Connection, mail: Sequence[Mail], hosts: Collection[str], notes: list[str]
) -> dict[str, Verdict]:
    """Each message's one verdict from one of `hosts`, by key."""
    trusted = set(map(host_name, hosts)) - {""}
    found = {}
    doubled = 0
    others: Counter[str] = Counter()
    for message in mail:
        verdicts = _verdicts(database, message)
        ours = [verdict for verdict in verdicts or () if verdict.host in trusted]
        if verdicts is None or any(v.hits.keys() != ours[0].hits.keys() for v in ours):
            doubled += 1
        elif ours:
            found[message.key] = ours[0]
        else:
            others.update(verdict.host for verdict in verdicts if verdict.host)
    if doubled and trusted:
        notes.append(f"Ignored the verdict headers of {counted(doubled, 'message')}: doubled.")
    if others.total() > len(found):
        names = ", ".join(host for host, _ in others.most_common(_HOSTS_NAMED))
        notes.append(
            f"Ignored the verdict headers of {counted(others.total(), 'message')}, mostly from "
            f"{names}. Add those hosts that are yours to live.trusted_hosts."
        )
    return found


def with_network_tests(
    verdicts: Mapping[str, Verdict], baseline: RuleSet, notes: list[str]
) -> dict[str, Verdict]:
    """A header names no score set, but a host that never shows a network hit runs none."""
    network = {
        name
        for name, rule in baseline.rules.items()
        if "net" in rule.tflags and rule.kind != "meta"
    }
    hosts = {v.host for v in verdicts.values() if not network.isdisjoint(v.hits)}
    for host in sorted({verdict.host for verdict in verdicts.values()} - hosts):
        notes.append(f"Ignored the verdict headers of {host}: none shows a network test.")
    return {key: verdict for key, verdict in verdicts.items() if verdict.host in hosts}


def agreeing_with_rescan(
    verdicts: Mapping[str, Verdict],
    rescanned: Mapping[str, Collection[str]],
    baseline: RuleSet,
    existed: Callable[[str], Collection[str]],
    notes: list[str],
) -> dict[str, Verdict]:
    """Keep a header where at least two local hits in three are the same in the rescan.

    `existed` gives the rules that were there when the message with a key was delivered.
    """
    comparable = _comparable_rules(baseline)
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


def _verdicts(database: sqlite3.Connection, mail: Mail) -> list[Verdict] | None:
    headers = messages.verdict_headers(database, mail.key)
    verdicts = read_verdicts(headers)
    if all(verdict.host for verdict in verdicts or ()):
        return verdicts
    # Without a virus scanner, amavis names itself only in its Received line.
    lines = received_lines(messages.read_bytes(database, mail.key))
    return read_verdicts([*headers, *(("Received", line.decode("latin-1")) for line in lines)])


def _comparable_rules(baseline: RuleSet) -> set[str]:
    """The rules that give the same answer at delivery and in a local rescan."""
    varying = baseline.with_dependents(
        name
        for name, rule in baseline.rules.items()
        if name in DYNAMIC_RULES or rule.tflags & {"net", "learn"} or not all(rule.scores)
    )
    return {
        name
        for name, rule in baseline.rules.items()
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
