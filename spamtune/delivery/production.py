"""How production scans today, as the plug-in's records show it: sets, thresholds and Bayes."""

import math
import os
import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from spamtune.config import Config
from spamtune.delivery import scans
from spamtune.delivery.matching import name_digest
from spamtune.delivery.records import Record, parse_record, take_in_scans
from spamtune.model import BAYES_BIT, NETWORK_BIT, RuleSet, SiteRules
from spamtune.siteconf.site import config_files, texts
from spamtune.spamassassin import hosts
from spamtune.spamassassin.learning import Database, find_database
from spamtune.store.results import load_agreement

# --- Score sets, thresholds and recipients' own scores.

_SCANS_TO_JUDGE_BY = 1000
_SECONDS_TO_JUDGE_BY = 7 * 86_400
_SCANS_OF_A_NEW_SET_UP = 50  # enough to forget how mail was scanned before a change
_STRAY_SHARE = 0.01  # of the traffic: less may be someone's tests
_OFTEN_OVERRIDDEN = 0.1  # of a rule's hits
_HEADER_ROUNDING = 0.051
_SPAMD_UNITS = ("spamd.service", "spamassassin.service")


@dataclass(frozen=True)
class Production:
    config: Config
    site: SiteRules
    recent: Sequence[Record]  # newest first
    since: float  # when the configuration last changed
    rules_since: float  # the same, less changes to spamtune's block

    @cached_property
    def current(self) -> list[Record]:
        """The scans since the last change, less those made while it waited for its reload."""
        records = [record for record in self.recent if record.time >= self.since]
        reloaded = min((r.time for r in records if (r.loaded or 0) >= self.since), default=0)
        return [record for record in records if record.time >= reloaded]

    @cached_property
    def shares(self) -> dict[int, float]:
        """Each score set in use, with its share of the traffic; the largest first."""
        records = self.current if len(self.current) >= _SCANS_OF_A_NEW_SET_UP else self.recent
        # Once a database has learned enough, its earlier scans no longer tell how it is used.
        trained = {r.database: r.time for r in records if r.database and r.score_set & BAYES_BIT}
        counts = Counter(
            r.score_set | BAYES_BIT * (r.time < trained.get(r.database or "", 0)) for r in records
        )
        shares = ((score_set, n / len(records)) for score_set, n in counts.most_common())
        return {score_set: share for score_set, share in shares if share >= _STRAY_SHARE}

    @property
    def runs_network_tests(self) -> bool:
        """Mostly so, by the records or else by spamd's options. The default is yes."""
        if self.shares:
            return sum(share for each, share in self.shares.items() if each & NETWORK_BIT) >= 0.5
        answers = [not options.is_local for options in _running_spamds(self.config)]
        return 2 * sum(answers) >= len(answers)

    @cached_property
    def host_threshold(self) -> float | None:
        """The score at which the host flags mail, if it pays no heed to `required_score`."""
        levels = [r.host_required for r in self.recent if r.host_required is not None]
        is_usual = 2 * len(levels) >= sum(record.loaded is not None for record in self.recent)
        return self.config.host_threshold or (levels[0] if levels and is_usual else None)

    def threshold(self, required: float, default: float | None, time: float) -> float | None:
        """Today's threshold for a recipient who had `required` when others had `default`.

        None is the site's `required_score`, whatever that becomes.
        """
        if default is not None:
            return self.host_threshold if required == default else required
        usual = self.host_threshold or self.site.live.required_score
        is_own = abs(required - usual) > _HEADER_ROUNDING
        if time < self.since:  # it may have been the site's; the lower one loses more good mail
            was_stock = abs(required - self.site.stock_rules.required_score) <= _HEADER_ROUNDING
            is_own &= required < usual and not was_stock
        return required if is_own else self.host_threshold

    def threshold_of(self, record: Record) -> float | None:
        if self.host_threshold is not None:
            return self.host_threshold
        return self.threshold(record.required, record.site_required, record.time)

    def applied_threshold(self, record: Record) -> float:
        """The one that decided at the time."""
        level = self.config.host_threshold or record.host_required or self.host_threshold
        return level or record.required

    def flagged(self, record: Record) -> bool:
        return record.score >= self.applied_threshold(record)

    def own_points(self, record: Record, score_set: int) -> float:
        """What the recipient's own scores add to the live ones."""
        rules, live = self.site.stock_rules.rules, self.site.live.scores
        points = 0.0
        for name, own in record.own.items():
            scores = live.get(name) or (rules[name].scores if name in rules else (0, 0, 0, 0))
            if scores[score_set] or not scores[record.score_set]:
                points += (own - scores[score_set]) * record.hits.get(name, 0)
        return points

    @cached_property
    def overridden(self) -> frozenset[str]:
        """The rules whose site-wide score too often plays no part for tuning it to be proven."""
        own = Counter(name for record in self.recent for name in record.own)
        hits = Counter(name for record in self.recent for name in own.keys() & record.hits.keys())
        return frozenset(
            name
            for name, count in own.items()
            if count >= _OFTEN_OVERRIDDEN * hits[name] and name in self.site.stock_rules.rules
        )


def observe(database: sqlite3.Connection, config: Config, site: SiteRules) -> Production:
    since = _last_change(config, site.stock_rules)
    before = load_agreement(config.state_dir)
    is_same = before and before.fingerprint == site.stock_rules.fingerprint
    rules_since = min(before.rules_since, since) if before and is_same else since
    return Production(config, site, recent_records(database, config), since, rules_since)


def recent_records(database: sqlite3.Connection, config: Config) -> list[Record]:
    take_in_scans(database, config.live)
    lines = scans.latest_scans(database, None, _SCANS_TO_JUDGE_BY)
    records = [record for line in lines if (record := parse_record(line))]
    return [record for record in records if records[0].time - record.time <= _SECONDS_TO_JUDGE_BY]


def _last_change(config: Config, stock_rules: RuleSet) -> float:
    """By ctime, since a package or rsync brings files with older dates."""
    paths = {name for r in stock_rules.rules.values() for name in (r.defined_in, r.scored_in)}
    files = [Path(name) for name in paths if name]
    if config.site_dir.is_dir():
        own = [*config_files(config.site_dir, ".pre"), *config_files(config.site_dir)]
        files += [config.site_dir, *(path for path, _ in texts(own))]
    latest = 0.0
    for path in files:
        with suppress(OSError):
            latest = max(latest, os.stat(path).st_ctime)
    return latest


def _running_spamds(config: Config) -> list[hosts.Options]:
    found = {u.pid: hosts.parse_options(u.command[1:]) for u in hosts.active_units(_SPAMD_UNITS)}
    found |= {p.pid: options for p in hosts.processes() if (options := hosts.options_of(p))}
    return [
        options for pid, options in found.items() if hosts.serves(pid, options, config.site_dir)
    ]


# --- Whether the Bayes database that the settings name is the one in use.

NEARLY_EVERYONE = 0.9  # the share of the scans that makes a database the site's
_FEWEST_TO_COMPLAIN = 3


def uses_bayes(stock_rules: RuleSet) -> bool:
    switches = ("use_bayes", "use_bayes_rules", "use_learner")
    return all(stock_rules.settings.get(switch, "1") != "0" for switch in switches)


def other_bayes(
    config: Config, rules: RuleSet, recent: Sequence[Record], *, least: float = NEARLY_EVERYONE
) -> str | None:
    """Why the named database is not taken to serve `least` of the traffic, and at least some."""
    database = find_database(config, rules)
    if database is None:
        return None
    named = f"the Bayes database of {config.bayes.user or database.name}"
    used = [record.database for record in recent if record.database]
    if not used:
        return _doubt_from_options(config, rules, database, named)
    ours = name_digest(database.name)
    # A site that has moved to one database is judged by the scans since.
    count, total = max(
        ((some.count(ours), len(some)) for some in (used, used[:_SCANS_OF_A_NEW_SET_UP])),
        key=lambda pair: pair[0] / pair[1],
    )
    if count and count >= least * total:
        return None
    mend = "mend bayes.user or bayes.path"
    if len(set(used)) > 1:
        mend = "each recipient has one" + ", so set bayes.teach to false" * config.bayes.teach
    return f"{count or 'none'} of the last {total:,} scans used {named}; {mend}"


def scans_without(database: Database, recent: Sequence[Record]) -> str | None:
    """For a database that has learned enough: a complaint if scans since still go without it."""
    trained = [record.time for record in recent if record.score_set & BAYES_BIT]
    if database.store == "files":
        with suppress(OSError):
            trained.append(os.stat(f"{database.name}_toks").st_mtime)
    ours, since = name_digest(database.name), min(trained, default=math.inf)
    later = [r for r in recent[:_SCANS_OF_A_NEW_SET_UP] if r.database == ours and r.time > since]
    without = sum(not record.score_set & BAYES_BIT for record in later)
    if without < _FEWEST_TO_COMPLAIN or without <= (1 - NEARLY_EVERYONE) * len(later):
        return None
    return (
        f"Bayes has learned enough, yet {without} of the last {len(later)} scans ran without it; "
        "see that every account that scans mail can read its database"
    )


def _doubt_from_options(
    config: Config, rules: RuleSet, database: Database, named: str
) -> str | None:
    """`spamd -u NAME` looks like one account, but seldom keeps to that account's database."""
    user = config.bayes.user
    is_site_wide = find_database(Config(), rules) or config.bayes.path
    for options in () if is_site_wide else _running_spamds(config):
        if options.user == user and options.bayes_follows_recipient(is_sql=database.store == "sql"):
            return (
                f"spamd chooses a database for each recipient, and no record shows a scan with "
                f"{named}; run `spamtune init` to install the plug-in, and let some mail pass"
            )
    return None
