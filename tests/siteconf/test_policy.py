"""Policy that only a rule's name or sign gives away."""

import pytest

from spamtune.errors import UsageError
from spamtune.model import BayesBand, OwnConfig, Rule, RuleSet
from spamtune.siteconf.policy import (
    allowed_range,
    generated_range,
    require_pinned_rules,
    threshold_range,
)


@pytest.mark.parametrize(
    ("name", "score", "tflags", "expected"),
    [
        ("D_SENT_BY_CRON", -5, "", None),
        ("USER_IN_DEF_DKIM_WL", -4, "net nice", None),
        ("USER_IN_WHITELIST", -0.01, "", None),
        ("OUR_BLOCKLIST", 4, "", None),
        ("RCVD_IN_ZEN_BLOCKED_OPENDNS", 0.001, "net", None),
        ("TXREP", 1, "", None),
        ("RCVD_IN_OUR_BLOCKLIST", 2.5, "net", (0.001, 6)),
        ("HELO_STATIC_HOST", -0.001, "", (-6, -0.001)),
    ],
)
def test_the_allowed_range(name, score, tflags, expected):
    rule = Rule(name, "header", "", (score,) * 4, frozenset(tflags.split()))
    assert allowed_range(RuleSet({name: rule}, 5, ""), name, 3, ()) == expected


def test_a_threshold_that_is_set_after_the_block_cannot_move():
    assert threshold_range(RuleSet({}, 5, ""), (4, 8)) == (4, 8)
    assert threshold_range(RuleSet({}, 5, "", held=frozenset({"required_score"})), (4, 8)) == (5, 5)


def plain(name, score=1.0, kind="body", **more):
    return Rule(name, kind, "", (score,) * 4, **more)


def rule_set(*rules, **more):
    return RuleSet({rule.name: rule for rule in rules}, 5, "", **more)


def test_a_pinned_name_matches_in_any_case():
    assert allowed_range(rule_set(plain("HTML_MESSAGE")), "HTML_MESSAGE", 0, ["html_m*"]) is None


def test_a_pinned_name_that_matches_nothing_is_refused_and_a_pattern_reported(caplog):
    rules = rule_set(plain("HTML_MESSAGE"))
    require_pinned_rules(rules, ["html_message", "NOT_YET_*"])
    assert "'NOT_YET_*', which matches no rule" in caplog.text
    with pytest.raises(UsageError, match=r"'HTML_MESAGE'.*write HTML_MESSAGE"):
        require_pinned_rules(rules, ["HTML_MESAGE"])


@pytest.mark.parametrize(
    ("score", "kind", "earlier", "threshold"),
    [
        (5.5, "on", (1, 6), (4, 5)),
        (-1, "on", (0.001, 1), (5, 8)),
        (-100, "on", (0.001, 6), (4, 8)),
        (1, "spam", (0.001, 6), (4, 8)),
    ],
)
def test_nothing_that_runs_before_a_short_circuit_may_turn_it(score, kind, earlier, threshold):
    stop = plain("STOP", score, shortcircuit=kind)
    rules = rule_set(stop, plain("EARLIER", kind="header"), plain("LATER", kind="rawbody"))
    ranges = [allowed_range(rules, name, 0, ()) for name in rules.rules]
    assert ranges == [None, earlier, (0.001, 6)]
    assert threshold_range(rules, (4, 8)) == threshold


def test_no_new_negative_score_may_end_the_scan_before_a_decisive_rule():
    rules = rule_set(
        plain("BANNED", 5),
        plain("NICE", -1),
        own=OwnConfig(decisive=frozenset({"BANNED"})),
        settings={"shortcircuit_min_ham_score": "-3"},
    )
    assert allowed_range(rules, "NICE", 0, ()) == (-1, -0.001)
    assert generated_range(rules, BayesBand(0, 0.5), 2) == (0, 6)
