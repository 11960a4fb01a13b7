"""Find out how production scans, for `score_set: auto`."""

import sqlite3

from spamtune.config import Config
from spamtune.delivery import scans
from spamtune.delivery.records import parse_record, take_in_scans
from spamtune.model import NETWORK_BIT, RuleSet
from spamtune.spamassassin import hosts

_SCANS_TO_JUDGE_BY = 200
_SPAMD_UNITS = ("spamd.service", "spamassassin.service")


def runs_network_tests(database: sqlite3.Connection, config: Config) -> bool:
    """Judge by the plug-in's latest records, or else by spamd's options. The default is yes."""
    take_in_scans(database, config.live)
    records = map(parse_record, scans.latest_scans(database, None, _SCANS_TO_JUDGE_BY))
    answers = [bool(record.score_set & NETWORK_BIT) for record in records if record]
    answers = answers or [not options.is_local for options in _running_spamds(config)]
    return 2 * sum(answers) >= len(answers)


def uses_bayes(stock_rules: RuleSet) -> bool:
    switches = ("use_bayes", "use_bayes_rules", "use_learner")
    return all(stock_rules.settings.get(switch, "1") != "0" for switch in switches)


def _running_spamds(config: Config) -> list[hosts.Options]:
    found = {u.pid: hosts.parse_options(u.command[1:]) for u in hosts.active_units(_SPAMD_UNITS)}
    found |= {p.pid: options for p in hosts.processes() if (options := hosts.options_of(p))}
    return [
        options for pid, options in found.items() if hosts.serves(pid, options, config.site_dir)
    ]
