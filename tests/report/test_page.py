"""The page's figures and wording, without a browser."""

import re
from dataclasses import replace

import numpy as np
import pytest

from spamtune.analyse.messages import heading_of
from spamtune.analyse.scores import MOST_CHANGES, changes
from spamtune.model import Errors, Guard, SiteRules, Tuning
from spamtune.output import percent
from spamtune.report import charts
from spamtune.report.page import effect, make_report
from tests.support.mail import message
from tests.support.report import TUNING, retune_results


def report(**changed):
    return make_report(**retune_results() | changed)


@pytest.mark.parametrize(
    ("lost", "missed", "words"),
    [
        (1, 4, "catch 6 more spam and lose 1 fewer good message"),
        (2, 4, "catch 6 more spam and lose no more good mail"),
        (5, 4, "catch 6 more spam but lose 3 more good messages"),
        (0, 11, "miss 1 more spam but lose 2 fewer good messages"),
        (3, 11, "miss 1 more spam and lose 1 more good message"),
        (0, 10, "catch as much spam and lose 2 fewer good messages"),
    ],
)
def test_the_effect_in_words(lost, missed, words):
    assert effect(Errors(50, 50, 2, 10), Errors(50, 50, lost, missed)) == words


def test_the_answer_comes_from_held_out_totals_alone():
    held_out = retune_results()["held_out"]
    perfect = replace(held_out, proposed=np.where(held_out.is_spam, 5.0, 4.999))
    answer = report(held_out=perfect).answer
    assert answer.proposed == Errors(60, 60, 0, 0)
    assert answer.live.false_negatives == (held_out.live[held_out.is_spam] < 5).sum() > 0
    assert answer.standing == "ready"


def test_tuned_live_scores_are_not_the_yardstick():
    held_out = retune_results()["held_out"]
    made = report(held_out=replace(held_out, live=np.where(held_out.is_spam, 9.0, 0.0)))
    assert made.answer.sentence.startswith("Against the stock scores, the new ones catch")
    assert b"flatters them" in made.html
    assert b"Stock: points per message" in made.html
    # The list is of what the proposal itself changes, whatever the held-out totals were.
    tally = re.compile(rb">(\d+)</span> (?:Good mail|Spam) ")
    assert tally.findall(made.html) == tally.findall(report().html) != []


def test_says_where_the_proposal_stands():
    results = retune_results()
    outcome, stock_rules = results["outcome"], results["site"].stock_rules
    failed = replace(outcome.trials[0], guards=(Guard("gain", False, "Too small."),))
    refused = replace(outcome, trials=(failed,), reason="The gain is too small.")
    cases = [
        ("applied", "spamtune rollback", {"site": SiteRules(stock_rules, TUNING)}),
        ("stale", "rules have changed", {"proposal": replace(results["proposal"], fingerprint="")}),
        ("refused", "The gain is too small.", {"proposal": None, "outcome": refused}),
        ("untuned", "labelled messages", dict.fromkeys(("proposal", "outcome", "held_out"))),
    ]
    for standing, words, changed in cases:
        made = report(**changed)
        assert made.answer.standing == standing
        assert words.encode() in made.html
        assert b"spamtune apply" not in made.html


def test_changed_verdicts_add_up_to_the_change_in_errors():
    results = retune_results(3000, 3000)
    answer = make_report(**results).answer
    kinds = changes(results["held_out"], None)
    lost, missed, rescued, caught = (kind.count for kind in kinds)
    assert lost - rescued == answer.proposed.false_positives - answer.live.false_positives
    assert missed - caught == answer.proposed.false_negatives - answer.live.false_negatives
    assert caught > len(kinds[3].messages) == MOST_CHANGES


def test_the_curve_is_the_best_that_a_threshold_can_do():
    held_out = retune_results()["held_out"]
    totals, is_spam = held_out.live, held_out.is_spam
    reachable = [
        ((totals[~is_spam] >= level).sum(), (totals[is_spam] < level).sum())
        for level in (*totals, np.inf)
    ]
    for lost, missed in charts._curve(is_spam, totals, 10)[::2]:
        assert missed == min(m for n, m in reachable if n <= lost)


def test_the_histogram_puts_a_total_at_the_threshold_on_the_flagged_side():
    held_out = retune_results()["held_out"]
    live, _ = charts.histograms(replace(held_out, live=np.where(held_out.is_spam, 4.999, 5.0)))
    assert {(bar.style, bar.title) for bar in live.bars} == {
        ("spam wrong", "4.5 to 5 points: 60 spam"),
        ("good wrong", "5 to 5.5 points: 60 good"),
    }


def test_redacting_leaves_out_all_that_names_people():
    private = (b"secret.sender", b"alice", b"bob")
    assert all(word in report().html for word in private)
    redacted = report(redact=True).html
    assert not any(word in redacted for word in private)
    assert b"<bdi>" not in redacted
    assert b"Mailbox 4" in redacted


def test_stays_small_on_much_mail_in_many_mailboxes():
    results = retune_results(40_000, 20_000)
    held_out, rng = results["held_out"], np.random.default_rng(0)
    results["held_out"] = replace(
        held_out,
        mailboxes=[f"/var/vmail/user{row % 5000}/Maildir" for row in range(60_000)],
        received=rng.integers(1, 2**31, 60_000),
        proposed=rng.normal(5, 5, 60_000),
    )
    assert len(make_report(**results).html) < 1_000_000


@pytest.mark.parametrize(("ham", "spam"), [(1, 0), (0, 1), (1, 1)])
def test_odd_mail_still_gives_a_page(ham, spam):
    results = retune_results(ham, spam)
    matrix = replace(results["matrix"], received=np.zeros(ham + spam, np.int64))
    site = SiteRules(results["site"].stock_rules, Tuning(0.0))
    html = make_report(site, matrix, None, None, None, ham_cost=9).html.decode()
    assert "no delivery dates" in html
    assert not re.search(r"\b(nan|inf|None)\b", html)


@pytest.mark.parametrize(
    ("field", "shown"),
    [
        ("=?utf-8?b?R3LDvMOfZQ==?=", "Grüße"),
        ("=?iso-8859-1?q?caf=E9?=\n and more", "café and more"),
        ("Grüße", "Grüße"),
        ("=?utf-8?q?a=1B[2Jb=0Ac=E2=80=AEd?=", "a\ufffd[2Jb c\ufffdd"),
        ("x" * 5000, "x" * 149 + "…"),
    ],
)
def test_subjects_are_decoded_and_plain(field, shown):
    assert heading_of(message(subject=field)) == ("Ann <ann@example.org>", shown)


@pytest.mark.parametrize("field", [b"(" * 3000, b"=?nonsense?q?=FF?=", b"\xff\xfe <", b"<>"])
def test_a_broken_sender_is_shown_as_it_is(field):
    heading = heading_of(b"From: %b\nSubject: Hello\n\n" % field)
    assert heading.sender.isprintable()
    assert heading.sender
    assert heading.subject == "Hello"


def test_a_share_never_rounds_to_none_or_all():
    shares = [0, 1e-6, 0.0012, 0.5, 0.99999, 1, None]
    assert list(map(percent, shares)) == ["0%", "<0.01%", "0.12%", "50.0%", ">99.9%", "100%", "-"]
