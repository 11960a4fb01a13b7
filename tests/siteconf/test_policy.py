"""Policy that only a rule's name or sign gives away."""

import pytest

from spamtune.model import Rule, RuleSet
from spamtune.siteconf.policy import allowed_range, threshold_range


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
