from collections import Counter

import pytest

from spamtune.mail import messages
from spamtune.model import Inputs
from spamtune.store.database import open_database
from tests.support.scanning import RULES, hits_of

pytestmark = pytest.mark.needs("spamassassin")

BODIES = ("pills cheap cheap cheap!! !!", "cheap pills", "nothing", "cheap " * 9)


@pytest.fixture
def site(site):
    site.add_probe("FIRST", "SECOND", "__THIRD")
    site.add_lines("meta BOTH FIRST && PILLS")
    for number, body in enumerate(BODIES):
        site.file("spam" if number % 2 else "ham", number, body=body)
    site.gather()
    return site


def rules_run(site):
    """How often each probe runs in one gathering, whose hits must be those of a whole scan."""
    before = len(site.runs())
    gathered = site.gather()
    ran = Counter(rule for _, rule, _ in site.runs()[before:])
    expected = site.second_opinion(mail.path for mail in gathered.mail)
    assert hits_of(gathered.matrices[0]) == [hits for _, _, hits in expected]
    return ran


def test_hits_are_counts_and_come_from_the_cache_the_second_time(site):
    again = site.gather()
    always = {"FIRST": 1, "SECOND": 1, "__THIRD": 1}
    first = {"PILLS": 1, "BOTH": 1, "__CHEAP": 3, "VERY_CHEAP": 1, "SHOUTS": 2}
    assert hits_of(again.matrices[0])[::3] == [
        always | first,
        always | {"__CHEAP": 5, "VERY_CHEAP": 1},
    ]
    assert (again.scanned, len(site.runs())) == (0, 12)


def test_new_scores_rescan_nothing(site):
    site.add_lines("score PILLS 4", "score FIRST -1 0 2 0", "required_score 6")
    assert site.gather().scanned == 0


def test_only_new_mail_is_scanned(site):
    site.file("ham", 9)
    (site.spam / "1").rename(site.ham / "relabelled")
    assert rules_run(site) == {"FIRST": 1, "SECOND": 1, "__THIRD": 1}


def test_a_changed_rule_runs_with_its_metas_and_what_they_need(site):
    site.write_rules(RULES.replace("pills\\b", "nothing\\b"))
    assert rules_run(site) == {"FIRST": 4}
    site.write_rules(RULES.replace("pills\\b", "nothing\\b").replace("/!!/", "/!/"))
    assert rules_run(site) == {}


def test_zeroing_and_reviving_a_rule_changes_the_metas_above_it(site):
    site.add_lines("meta NOT_SECOND PILLS && !SECOND", "score SECOND 0")
    assert rules_run(site) == {}
    assert "NOT_SECOND" in site.gather().matrices[0].names
    site.add_lines("score SECOND 1")
    assert rules_run(site) == {"SECOND": 4}


def test_a_rule_below_a_zeroed_meta_still_counts(site):
    site.add_lines("meta OFF __LOW", "score OFF 0", "meta TOP PILLS && !OFF", "body __LOW /zzz/")
    rules_run(site)
    site.add_lines("body __LOW /!!/")
    rules_run(site)


def test_a_rule_that_uses_a_captured_tag_follows_the_rule_that_captures_it(site):
    site.add_lines("body __WORD /(?<WORD>pills)/", "body ECHO /cheap %{WORD}/")
    rules_run(site)
    site.add_lines("body __WORD /(?<WORD>cheap)/")
    rules_run(site)
    site.add_lines("body ECHO /%{WORD}!!/")
    rules_run(site)
    assert "ECHO" in site.gather().matrices[0].names


def test_a_changed_body_rule_sees_the_lines_as_freemail_leaves_them(site):
    site.load("FreeMail")
    site.add_lines("freemail_domains free.com", "header FREE eval:check_freemail_body()")
    site.file("spam", 5, body="write to <me@free.com> today")
    rules_run(site)
    site.add_lines("body BLANKED /write to +today/")
    rules_run(site)
    assert "BLANKED" in site.gather().matrices[0].names


def test_mail_scanned_under_different_rules_ends_up_in_one_matrix(site):
    site.add_lines("body AARDVARK /cheap/", "score SHOUTS 0")
    site.gather(Inputs(spam=(site.spam,)))
    site.add_lines("score SHOUTS 1")
    assert rules_run(site) == {}


def test_the_cache_does_not_grow_with_rule_changes_and_forgets_with_the_mail(site):
    for number in range(3):
        site.add_lines(f"body CHANGING /{number}/")
        keys = [mail.key for mail in site.gather().mail]
    with open_database(site.state) as database:

        def rows(table):
            return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

        assert (rows("hits"), rows("rule_lists")) == (4, 1)
        messages.forget(database, keys[:3])
        assert rows("hits") == 1
