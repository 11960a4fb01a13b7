"""What each labelled message met at delivery: its hits, its verdict and its threshold."""

import bisect
import sqlite3
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from spamtune.config import Config
from spamtune.delivery import headers, scans
from spamtune.delivery.headers import VerdictHeader
from spamtune.delivery.lookups import looked_up
from spamtune.delivery.matching import match_scans
from spamtune.delivery.production import Production
from spamtune.delivery.records import Record, parse_record, take_in_scans
from spamtune.delivery.traffic import rules_in_force
from spamtune.mail.verdicts import with_header_verdicts
from spamtune.model import BAYES_BIT, NETWORK_BIT, Basis, BayesBand, Label, Mail, RuleSet
from spamtune.scoring.bayes import bands
from spamtune.scoring.matrix import Origin

# --- Notice when hits were recorded for one kind of mail and not the other.
# A host that marks only mail above some score leaves out the plainly good mail and the missed spam.
# Scores fitted to what remains would be fitted to that choice.

_LEAST_RATIO = 2 / 3  # of one label's coverage to the other's
_NEARLY_ALL = 0.95
_STRAYS = 20  # one in this many recorded dates, at either end, does not stretch the period
_FROM_INSIDE = frozenset({"ALL_TRUSTED", "NO_RELAYS"})


@dataclass(frozen=True)
class RecordShare:
    """The share of each label's mail that has a record, in the period that records cover."""

    ham: float
    spam: float

    @property
    def is_even(self) -> bool:
        return min(self.ham, self.spam) >= _LEAST_RATIO * max(self.ham, self.spam)

    @property
    def is_nearly_full(self) -> bool:
        return min(self.ham, self.spam) >= _NEARLY_ALL

    def __str__(self) -> str:
        return f"{self.ham:.0%} of the good mail and {self.spam:.0%} of the spam from that time"


def record_share(
    mail: Sequence[Mail], recorded: Collection[str], rescanned: Mapping[str, Collection[str]]
) -> RecordShare:
    """Mail from inside the site need not have passed the filter, and is not held against it."""
    dates = sorted(m.received for m in mail if m.key in recorded and m.received is not None)
    usual = dates[len(dates) // _STRAYS : len(dates) - len(dates) // _STRAYS]
    expected = [
        m for m in mail if m.key in recorded or _FROM_INSIDE.isdisjoint(rescanned.get(m.key, ()))
    ]

    def share(label: Label) -> float:
        # With none of one label there is nothing to compare.
        labelled = [m for m in expected if m.label == label] or expected
        in_period = [
            m
            for m in labelled
            if m.received is None or not usual or usual[0] <= m.received <= usual[-1]
        ]
        counted = in_period or labelled
        return sum(m.key in recorded for m in counted) / len(counted)

    return RecordShare(share(Label.HAM), share(Label.SPAM))


# --- Hits as they were at delivery, from the plug-in, else verdict headers, else look-ups.


@dataclass(frozen=True)
class Delivery:
    """What a complete live scan, with network tests, found in one message."""

    origin: Origin
    hits: Mapping[str, int]  # counts, for rules of the stock rules only
    evaluated: frozenset[str]  # a rule that is not in here is unknown, not a miss
    offset: float  # points from DYNAMIC_RULES
    bayes: float | None  # the probability; None where Bayes was off or silent


@dataclass(frozen=True)
class Deliveries:
    deliveries: Mapping[str, Delivery] = field(default_factory=dict)  # by Mail.key
    notes: list[str] = field(default_factory=list)  # what was distrusted, and how to mend it


def recorded_hits(
    database: sqlite3.Connection,
    config: Config,
    stock_rules: RuleSet,
    mail: Sequence[Mail],
    rescanned: Mapping[str, Collection[str]],
) -> Deliveries:
    """`rescanned` names the rules that a local rescan hit, by Mail.key, to check headers by."""
    notes = take_in_scans(database, config.live)
    logged = _from_plugin(database, stock_rules, mail)
    if logged and not (covered := record_share(mail, logged, rescanned)).is_even:
        notes.append(
            f"Ignored the plug-in's records, which cover {covered}. Check that it runs on every "
            "mail host and that live.logs names each one's log, and label both kinds of new mail."
        )
        logged = {}
    header_notes: list[str] = []
    marked = _from_headers(database, config, stock_rules, mail, rescanned, header_notes)
    if len(logged) < len(mail):
        notes += header_notes
    found = marked | logged
    rest = [message for message in mail if message.key not in found]
    return Deliveries(found | _from_lookups(database, stock_rules, rest, rescanned, notes), notes)


def _from_plugin(
    database: sqlite3.Connection, stock_rules: RuleSet, mail: Sequence[Mail]
) -> dict[str, Delivery]:
    match_scans(database, mail)
    lines = scans.attached(database)
    in_force = rules_in_force(database)
    return {
        m.key: Delivery(
            Origin.PLUGIN, record.hits_in(stock_rules), rules, record.offset, record.bayes
        )
        for m in mail
        if (record := parse_record(lines.get(m.key, b"")))
        and record.complete
        and record.score_set & NETWORK_BIT
        and (rules := in_force(record.rules, record.score_set))
    }


def _from_headers(
    database: sqlite3.Connection,
    config: Config,
    stock_rules: RuleSet,
    mail: Sequence[Mail],
    rescanned: Mapping[str, Collection[str]],
    notes: list[str],
) -> dict[str, Delivery]:
    existed = _rules_at_delivery(database, stock_rules, mail)
    verdicts = headers.from_trusted_hosts(database, mail, config.live.trusted_hosts, notes)
    verdicts = headers.agreeing_with_rescan(verdicts, rescanned, stock_rules, existed, notes)
    if not verdicts:
        return {}
    covered = record_share(mail, verdicts, rescanned)
    has_tag_level = any(verdict.has_tag_level for verdict in verdicts.values())
    if not (covered.is_nearly_full if has_tag_level else covered.is_even):
        notes.append(
            f"Ignored the verdict headers, which are on {covered}. Install the plug-in, or have "
            "all mail marked (for amavis, set $sa_tag_level_deflt = -999)."
        )
        return {}
    bayes_rules = bands(stock_rules, NETWORK_BIT | BAYES_BIT)
    return {
        key: _as_delivery(verdict, stock_rules, existed(key), bayes_rules)
        for key, verdict in headers.with_network_tests(verdicts, stock_rules, notes).items()
    }


def _from_lookups(
    database: sqlite3.Connection,
    stock_rules: RuleSet,
    mail: Sequence[Mail],
    rescanned: Mapping[str, Collection[str]],
    notes: list[str],
) -> dict[str, Delivery]:
    found = looked_up(database, stock_rules, {message.key for message in mail}, notes)
    if found and not (covered := record_share(mail, found, rescanned)).is_even:
        notes.append(
            f"Ignored spamtune's own look-ups, which cover {covered}. Label both kinds of mail "
            "soon after delivery, or install the plug-in."
        )
        return {}
    return {k: Delivery(Origin.LOOKUP, v.hits, v.evaluated, 0, None) for k, v in found.items()}


def _rules_at_delivery(
    database: sqlite3.Connection, stock_rules: RuleSet, mail: Sequence[Mail]
) -> Callable[[str], frozenset[str]]:
    """By key, the rules that a header could have shown: no sub-rule, and none that came later."""
    ages = scans.rule_ages(database, stock_rules.rules, time.time())
    shown = [
        name
        for name, rule in stock_rules.rules.items()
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
    verdict: VerdictHeader,
    stock_rules: RuleSet,
    evaluated: frozenset[str],
    bayes_rules: Mapping[str, BayesBand],
) -> Delivery:
    hits = {name: count for name, count in verdict.hits.items() if name in stock_rules.rules}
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


@dataclass(frozen=True, slots=True)
class Verdict:
    flagged: bool | None  # None where nothing shows it
    time: float  # of the scan
    threshold: float | None  # the recipient's today; None is `required_score`
    record: Record | None = None
    host_points: float = 0  # what amavis added after the scan


def given_verdicts(
    database: sqlite3.Connection, production: Production, mail: Sequence[Mail]
) -> dict[str, Verdict]:
    """One for every message, by key, in any score set and however the scan ended."""
    match_scans(database, mail)
    lines = scans.attached(database)
    hosts = production.config.live.trusted_hosts
    marked = headers.from_trusted_hosts(database, mail, hosts, []) if hosts else {}
    verdicts = {}
    for m in with_header_verdicts(database, mail, hosts):
        verdict = _verdict(production, m, parse_record(lines.get(m.key, b"")), marked.get(m.key))
        # The mailbox shows more than a header does: a forgery, or a mail program's own filter.
        if m.basis is Basis.PLACED and (m.flagged if m.label is Label.SPAM else not verdict.record):
            verdict = replace(verdict, flagged=m.flagged)
        verdicts[m.key] = verdict
    return verdicts


def _verdict(
    production: Production, mail: Mail, record: Record | None, header: VerdictHeader | None
) -> Verdict:
    time = record.time if record else mail.received or 0
    if header and header.is_from_amavis and header.required is not None:
        # amavis has the last word, and may have a level for each recipient.
        threshold: float | None = header.required
        if production.host_threshold is not None:
            default = record.host_required if record else None
            threshold = production.threshold(header.required, default, time)
        points = header.offset - record.offset if record else 0
        return Verdict(header.flagged, time, threshold, record, points)
    if record:
        return Verdict(production.flagged(record), time, production.threshold_of(record), record)
    if header and header.required is not None and production.host_threshold is None:
        return Verdict(header.flagged, time, production.threshold(header.required, None, time))
    return Verdict(mail.flagged, time, production.host_threshold)
