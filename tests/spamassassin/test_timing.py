from dataclasses import replace

import pytest

from spamtune.spamassassin.scanner import profile
from tests.support.small_site import mail, small_site


@pytest.mark.needs("spamassassin")
def test_a_profile_has_the_sets_own_rules_and_outlives_a_runaway_message():
    with small_site() as site:
        site.append(
            "body RUNAWAY /^(x+)+\\1\\1y/\nbody TWO /a/\nscore TWO 0 0 1 1\nmeta BOTH TWO\n"
        )
        config = replace(site.config, scan=replace(site.config.scan, timeout=3))
        found = profile(config, 2, [mail("a"), mail("x" * 80 + " y"), mail("b")])
        assert found.messages == 2
        assert {"TWO", "BOTH", "__CHEAP"} <= found.by_rule.keys()
        assert "SWITCHED_OFF" not in found.by_rule
        assert "TWO" not in profile(config, 0, [mail("a")]).by_rule
