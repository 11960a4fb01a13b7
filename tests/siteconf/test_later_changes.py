"""What the admin or a rule update changes after an apply wins, or is reported and then carried."""

import pytest

from spamtune.model import Tally, Tuning
from spamtune.siteconf.block import BEGIN, END
from spamtune.siteconf.policy import allowed_range, threshold_range
from spamtune.siteconf.site import refreshed, tuned_sets

pytestmark = pytest.mark.needs("spamassassin")
SCORES = {"PILLS": (4.0, 2.0, 2.0, 2.0), "OFFER": (1.5, 0.6, 0.7, 0.8)}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def refresh(site):
    return refreshed(site.read(), (), True, ())


def apply(site, tuning, created=1000):
    site.propose(tuning.scores, tuning.generated, tuning.required_score, created=created)
    site.run("apply", "--yes", "--no-reload")


def trouble(site):
    return site.json("status")["applied"]["trouble"]


def test_an_edit_of_a_threshold_that_the_block_left_alone_wins_and_stays(site):
    site.append("required_score 5\n")
    apply(site, Tuning(5, SCORES))
    edit(site.local_cf, "required_score 5\n", "required_score 3\n")
    rules = site.read()
    assert rules.live.required_score == 3 and trouble(site) is None
    assert threshold_range(rules.stock_rules, ()) == (3, 3)


def test_edits_that_the_block_hides_are_reported_and_then_kept_for_good(site):
    site.append("score OFFER 0.5 0.6 0.7 0.8\n")
    apply(site, Tuning(6, SCORES))
    edit(site.local_cf, "score OFFER 0.5 ", "score  OFFER 0.50 ")
    assert trouble(site) is None and refresh(site) is None
    edit(site.local_cf, "0.50 0.6 0.7 0.8", "0.2")
    (site.site / "10_mine.cf").write_text("required_hits 4.5\n")
    assert "edit of OFFER, required_score has no effect" in trouble(site)
    assert refresh(site) == Tuning(4.5, {"PILLS": SCORES["PILLS"]})
    apply(site, refresh(site), 2000)
    assert trouble(site) is None and refresh(site) is None
    assert allowed_range(site.read().stock_rules, "OFFER", 0, ()) is None


def test_an_update_reaches_untuned_sets_and_switches_rules_off(site):
    apply(site, Tuning(5, SCORES))
    (site.rules / "72_scores.cf").write_text("score PILLS 1 1.1 1.2 1.3\nscore OFFER 0\n")
    assert tuned_sets(site.read()) == {0} and trouble(site) is None
    assert refresh(site) == Tuning(5, {"PILLS": (4, 1.1, 1.2, 1.3)})
    apply(site, refresh(site), 2000)
    assert refresh(site) is None and "OFFER" not in site.local_cf.read_text()


def test_a_block_without_notes_shows_its_tuned_sets_by_its_generated_rules(site):
    tally = Tally(("__CHEAP",), (1,), 1)
    apply(site, Tuning(5, SCORES | {tally.name: (-1, 0, 0, 0)}, (tally,)))
    text = site.local_cf.read_text()
    site.local_cf.write_text(text[: text.index("# How things stood")] + END + "\n")
    (site.rules / "72_scores.cf").write_text("score PILLS 1\n")
    assert refresh(site).scores["PILLS"] == (4, 1, 1, 1)


def test_a_tally_outlives_a_term_and_its_set_does_not_outlive_the_tally(site):
    (site.rules / "20_more.cf").write_text("body __KIND /kind/\n")
    tally, rest = Tally(("__CHEAP", "__KIND"), (2, 3), 2), Tally(("__CHEAP",), (2,), 2)
    apply(site, Tuning(5, SCORES | {tally.name: (-1, 0, 0, 0)}, (tally,)))
    (site.rules / "20_more.cf").unlink()
    assert refresh(site) == Tuning(5, SCORES | {rest.name: (-1, 0, 0, 0)}, (rest,))
    assert refreshed(site.read(), ("__CHEAP",), True, ()) == Tuning(5)


def test_a_listed_recipient_counts_as_a_decisive_rule(site):
    site.append("loadplugin Mail::SpamAssassin::Plugin::WLBLEval\n")
    (site.rules / "60_lists.cf").write_text(
        "header USER_IN_BLOCKLIST_TO eval:check_to_in_blacklist()\nscore USER_IN_BLOCKLIST_TO 10\n"
    )
    assert site.read().stock_rules.exempting == ()
    site.append("blacklist_to trap@example.org\n")
    assert site.read().stock_rules.exempting == ("USER_IN_BLOCKLIST_TO",)


def test_a_new_decisive_rule_brings_a_new_block(site):
    apply(site, Tuning(5, SCORES))
    site.append("body BANNED /banned/\nscore BANNED 5\n")
    assert refresh(site) == Tuning(5, SCORES)
    apply(site, refresh(site), 2000)
    assert refresh(site) is None and site.read().live.exempt == ("BANNED",)


def test_status_notices_an_altered_damaged_or_lost_block(site):
    apply(site, Tuning(5, SCORES))
    text = site.local_cf.read_text()
    site.local_cf.write_text(text.replace(BEGIN, f"{BEGIN}\n# mine"), newline="\r\n")
    assert trouble(site) is None
    for changed, expected in [
        (text.replace("score PILLS 4.000", "score PILLS 1"), "was altered"),
        (text.replace(END, ""), "is damaged"),
        (text[: text.index(BEGIN)], "are gone"),
    ]:
        site.local_cf.write_text(changed)
        assert expected in trouble(site)
    assert "live scores were applied" not in site.run("status").stdout
    assert "spamtune_block_intact 0" in site.run("status", "--prometheus").stdout
