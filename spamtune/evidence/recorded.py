"""Hits as they were at delivery, from the plug-in, else verdict headers, else look-ups."""

import bisect
import sqlite3
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from spamtune.config.schema import Config
from spamtune.evidence import trust
from spamtune.evidence.coverage import coverage
from spamtune.evidence.headers import Verdict
from spamtune.evidence.live import rules_in_force
from spamtune.evidence.lookups import looked_up
from spamtune.evidence.matching import match_scans
from spamtune.evidence.records import parse_record
from spamtune.evidence.spool import take_in_scans
from spamtune.model.evidence import Origin
from spamtune.model.mail import Mail
from spamtune.model.rules import BAYES_BIT, NETWORK_BIT, RuleSet
from spamtune.model.tuning import BayesBand
from spamtune.store import live
from spamtune.verdict.bayes import bands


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
    notes = take_in_scans(database, config.live)
    logged = _from_plugin(database, baseline, mail)
    if logged and not (covered := coverage(mail, logged, rescanned)).is_even:
        notes.append(
            f"Ignored the plug-in's records, which cover {covered}. Check that it runs on every "
            "mail host and that live.logs names each one's log, and label both kinds of new mail."
        )
        logged = {}
    header_notes: list[str] = []
    marked = _from_headers(database, config, baseline, mail, rescanned, header_notes)
    if len(logged) < len(mail):
        notes += header_notes
    found = marked | logged
    rest = [message for message in mail if message.key not in found]
    return Recorded(found | _from_lookups(database, baseline, rest, rescanned, notes), notes)


def _from_plugin(
    database: sqlite3.Connection, baseline: RuleSet, mail: Sequence[Mail]
) -> dict[str, Delivery]:
    match_scans(database, mail)
    lines = live.attached(database)
    in_force = rules_in_force(database)
    return {
        m.key: Delivery(Origin.PLUGIN, record.hits_in(baseline), rules, record.offset, record.bayes)
        for m in mail
        if (record := parse_record(lines.get(m.key, b"")))
        and record.complete
        and record.score_set & NETWORK_BIT
        and (rules := in_force(record.rules, record.score_set))
    }


def _from_headers(
    database: sqlite3.Connection,
    config: Config,
    baseline: RuleSet,
    mail: Sequence[Mail],
    rescanned: Mapping[str, Collection[str]],
    notes: list[str],
) -> dict[str, Delivery]:
    existed = _rules_at_delivery(database, baseline, mail)
    verdicts = trust.from_trusted_hosts(database, mail, config.live.trusted_hosts, notes)
    verdicts = trust.agreeing_with_rescan(verdicts, rescanned, baseline, existed, notes)
    if not verdicts:
        return {}
    covered = coverage(mail, verdicts, rescanned)
    has_tag_level = any(verdict.has_tag_level for verdict in verdicts.values())
    if not (covered.is_nearly_full if has_tag_level else covered.is_even):
        notes.append(
            f"Ignored the verdict headers, which are on {covered}. Install the plug-in, or have "
            "all mail marked (for amavis, set $sa_tag_level_deflt = -999)."
        )
        return {}
    bayes_rules = bands(baseline, NETWORK_BIT | BAYES_BIT)
    return {
        key: _as_delivery(verdict, baseline, existed(key), bayes_rules)
        for key, verdict in trust.with_network_tests(verdicts, baseline, notes).items()
    }


def _from_lookups(
    database: sqlite3.Connection,
    baseline: RuleSet,
    mail: Sequence[Mail],
    rescanned: Mapping[str, Collection[str]],
    notes: list[str],
) -> dict[str, Delivery]:
    found = looked_up(database, baseline, {message.key for message in mail}, notes)
    if found and not (covered := coverage(mail, found, rescanned)).is_even:
        notes.append(
            f"Ignored spamtune's own look-ups, which cover {covered}. Label both kinds of mail "
            "soon after delivery, or install the plug-in."
        )
        return {}
    return {k: Delivery(Origin.LOOKUP, v.hits, v.evaluated, 0, None) for k, v in found.items()}


def _rules_at_delivery(
    database: sqlite3.Connection, baseline: RuleSet, mail: Sequence[Mail]
) -> Callable[[str], frozenset[str]]:
    """By key, the rules that a header could have shown: no sub-rule, and none that came later."""
    ages = live.rule_ages(database, baseline.rules, time.time())
    shown = [
        name
        for name, rule in baseline.rules.items()
        if not rule.is_subrule
        and (rule.scores[NETWORK_BIT] or rule.scores[NETWORK_BIT | BAYES_BIT])
    ]
    updates = sorted({0.0, *ages.values()})
    received = {m.key: max(m.received or 0, 0) for m in mail}

    @cache
    def after(update: float) -> frozenset[str]:
        return frozenset(name for name in shown if ages[name] <= update)

    return lambda key: after(updates[bisect.bisect(updates, received[key]) - 1])


def _as_delivery(
    verdict: Verdict,
    baseline: RuleSet,
    evaluated: frozenset[str],
    bayes_rules: Mapping[str, BayesBand],
) -> Delivery:
    hits = {name: count for name, count in verdict.hits.items() if name in baseline.rules}
    if not evaluated.issuperset(hits):
        evaluated = evaluated.union(hits)
    return Delivery(Origin.HEADER, hits, evaluated, verdict.offset, _middle(bayes_rules, hits))


def _middle(bayes_rules: Mapping[str, BayesBand], hits: Collection[str]) -> float | None:
    """A probability that hits the same bands. BAYES_99 alone also says "not BAYES_999"."""
    hit = [band for name, band in bayes_rules.items() if name in hits]
    if not hit:
        return None
    low = max(band.low for band in hit)
    edges = (edge for band in bayes_rules.values() for edge in (band.low, band.high))
    return (low + min((edge for edge in edges if edge > low), default=low)) / 2
