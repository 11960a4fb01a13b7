from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from spamtune.analyse.rules import rule_stats
from spamtune.model import Rule, RuleSet, SiteRules, Tuning
from tests.support import study
from tests.support.report import META, SIGNS, TUNING


def stats(rules, **options):
    """`rules` gives each one's score and rows, among 100 good messages and then 100 spam."""
    hits = np.zeros((200, len(rules)), np.int32)
    for column, (_, rows) in enumerate(rules.values()):
        np.add.at(hits[:, column], list(rows), 1)
    matrix = study.matrix(100, 100)
    matrix = replace(
        matrix, names=tuple(rules), hits=csr_array(hits), is_spam=np.arange(200) >= 100
    )
    stock_rules = {n: Rule(n, "body", "/x/", (score,) * 4) for n, (score, _) in rules.items()}
    site = SiteRules.untuned(RuleSet(stock_rules, 5.0, ""))
    return {rule.name: rule for rule in rule_stats(site, matrix, None, 9, **options)}


def kinds(rules):
    return {n: [remark.kind for remark in r.remarks] for n, r in stats(rules).items() if r.remarks}


def test_rates_and_overlaps_match_a_count_by_hand():
    matrix = study.matrix(90, 30)
    found = rule_stats(SiteRules.untuned(study.stock_rules()), matrix, TUNING, 9)
    rows = {name: set(matrix.hits[:, [at]].nonzero()[0]) for at, name in enumerate(matrix.names)}
    live = set(rows)
    rows |= {META.name: rows["WINNER"], SIGNS.name: rows["MINUTES"] & rows["TABLE"]}
    assert [rule.name for rule in found] == sorted(rows)
    for rule in found:
        own = rows[rule.name]
        spam = len(own & set(np.flatnonzero(matrix.is_spam)))
        assert (rule.ham_rate, rule.spam_rate) == ((len(own) - spam) / 90, spam / 30)
        assert rule.spam_share == pytest.approx(3 * spam / (len(own) + 2 * spam))
        twin = max(
            sorted(live - {rule.name}), key=lambda n: len(own & rows[n]) / len(own | rows[n])
        )
        assert (rule.overlaps, rule.overlap) == (twin, len(own & rows[twin]) / len(own))


def test_each_score_and_the_file_that_sets_it():
    stock_rules = study.stock_rules()
    rules = dict(stock_rules.rules)
    rules["OFFER"] = replace(rules["OFFER"], defined_in="20.cf", scored_in="50.cf")
    rules["WINNER"] = replace(rules["WINNER"], defined_in="20.cf")
    live = Tuning(5.0, {"PILLS": (1, 1, 2.5, 1), META.name: (0, 0, 1.5, 0)}, (META,))
    site = SiteRules(replace(stock_rules, rules=rules), live)
    proposed = Tuning(5.0, {"OFFER": (1, 1, 3, 1), SIGNS.name: (0, 0, -1, 0)}, (SIGNS,))
    found = {
        rule.name: (rule.stock, rule.live, rule.proposed, rule.file)
        for rule in rule_stats(site, study.matrix(), proposed, 9, block_file="local.cf")
    }
    assert found["PILLS"] == (1, 2.5, 1, "local.cf")
    assert found["OFFER"] == (1, 1, 3, "50.cf")
    assert found["WINNER"] == (0.5, 0.5, 0.5, "20.cf")
    assert found[META.name] == (None, 1.5, None, "local.cf")
    assert found[SIGNS.name] == (None, None, -1, "")


def test_a_rule_that_hits_a_message_twice_counts_it_once_and_its_points_twice():
    rule = stats({"TWICE": (2.5, [0, 0, 1, 1, 100, 100, *range(101, 150)])})["TWICE"]
    assert (rule.ham, rule.spam) == (2, 50)
    assert rule.remarks[0].text == "Now loses 2 good messages to catch 1 more spam."


def test_points_out_rules_that_point_the_wrong_way_beyond_chance():
    assert kinds(
        {
            "BACKWARDS": (1, range(40)),
            "KIND_TO_SPAM": (-1, range(100, 140)),
            "BY_CHANCE": (1, [50, 51, 150]),
            "INFORMS": (0.001, range(55, 95)),
            "WORTH_IT": (5, [98, 99, *range(150, 200)]),
        }
    ) == {"BACKWARDS": ["hurts"], "KIND_TO_SPAM": ["hurts"]}


def test_points_out_rules_that_hit_everything_or_duplicate_another():
    assert kinds(
        {
            "ALL": (0.1, range(198)),
            "ONE": (1, range(100, 140)),
            "OTHER": (1, range(100, 141)),
            "PART": (1, range(100, 120)),
            "RARE": (1, [190]),
            "RARE_TOO": (1, [190]),
        }
    ) == {"ALL": ["everything"], "ONE": ["duplicate"], "OTHER": ["duplicate"]}


def test_subrules_and_silent_rules_are_listed_on_request():
    rules = {"__SUB": (1, [0]), "SILENT": (1, [])}
    assert stats(rules) == {}
    found = stats(rules, also=rules)
    assert (found["__SUB"].ham, found["__SUB"].live) == (1, None)
    assert (found["SILENT"].spam_share, found["SILENT"].overlaps) == (None, None)
