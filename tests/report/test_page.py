"""The page's figures and wording, without a browser."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from spamtune.analyse.messages import heading_of
from spamtune.analyse.scores import MOST_CHANGES, changes
from spamtune.config import Config
from spamtune.evidence.gather import Evidence
from spamtune.model import Basis, Errors, Label, Mail, SiteRules, Tuning
from spamtune.output import percent
from spamtune.report import charts
from spamtune.report.answer import effect
from tests.support.mail import message
from tests.support.report import TUNING, UNTUNED, refused, report_on, retune_results


def report(**changed):
    return report_on(**retune_results() | changed)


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
    cases = [
        ("applied", "spamtune rollback", {"site": SiteRules(stock_rules, TUNING)}),
        ("stale", "rules have changed", {"proposal": replace(results["proposal"], fingerprint="")}),
        ("refused", "The gain is too small.", refused(outcome)),
        ("untuned", "labelled messages", UNTUNED),
    ]
    for standing, words, changed in cases:
        made = report(**changed)
        assert made.answer.standing == standing
        assert words.encode() in made.html
        assert b"spamtune apply" not in made.html


def test_teaching_alone_waits_until_bayes_is_taught_though_no_score_changes():
    results = retune_results()
    outcome, stock = results["outcome"], results["site"].live
    results["proposal"] = replace(results["proposal"], tuning=stock, teach={"key": Label.HAM})
    results["outcome"] = replace(outcome, trials=(replace(outcome.trials[0], front=()),))
    waiting, done = (report_on(**results, is_taught=each).answer for each in (False, True))
    assert (waiting.standing, done.standing) == ("ready", "applied")
    assert waiting.sentence.startswith("With Bayes taught, the same scores catch")
    assert waiting.risks[0].startswith("Applying it teaches Bayes 1 message, for good")


def test_a_proposal_that_only_carries_changes_forward_claims_no_gain():
    results = retune_results()
    made = report(
        proposal=replace(results["proposal"], score_sets=()),
        outcome=replace(results["outcome"], trials=()),
        held_out=None,
    )
    assert (made.answer.standing, made.answer.proposed) == ("ready", None)
    assert "only brings the live scores in line" in made.answer.sentence


@pytest.mark.parametrize(
    ("shares", "has_network", "words"),
    [
        ({2: 1.0}, False, None),
        ({}, False, None),
        ({3: 0.8, 2: 0.2}, True, "80% of this site's mail is scanned in score set 3"),
        ({}, True, "this site seems to run score set 3"),
    ],
)
def test_warns_if_the_site_runs_another_score_set(shares, has_network, words):
    results = retune_results()
    production = SimpleNamespace(shares=shares, runs_network_tests=has_network, config=Config())
    evidence = replace(
        Evidence.of_matrix(results["site"], results["matrix"]), production=production
    )
    warnings = [risk for risk in report(evidence=evidence).answer.risks if "score set" in risk]
    assert [words in warning for warning in warnings] == [True] * bool(words)


def test_mail_that_nobody_reported_is_never_listed_as_lost_good_mail():
    results = retune_results()
    matrix, held_out = results["matrix"], results["held_out"]
    # All of it lay in an inbox, and the tuner overruled the label of the spam.
    keys = np.array([f"key{row}" for row in range(len(matrix))], object)
    matrix = replace(matrix, keys=keys, bases=np.int8(Basis.PLACED), flagged=0.0)
    mail = [Mail(key, Label.HAM, "", "", 0, 0, "", b"", Basis.PLACED) for key in keys]
    evidence = replace(Evidence.of_matrix(results["site"], matrix), labelled=mail)
    zero = np.zeros(len(keys))
    held_out = replace(held_out, keys=list(keys), stock=zero, live=zero, proposed=zero + 9)
    made = report(matrix=matrix, evidence=evidence, held_out=held_out)
    counts = re.findall(r">(\d+)</span> ([A-Z][^<]+)<", made.html.decode())
    assert {title: int(count) for count, title in counts if count != "0"} == {
        "Newly flagged: good mail, or spam nobody reported": 60,
        "Spam newly caught": 60,
    }
    assert made.html.count(b"Nobody reported it, but it looks like spam") == 60
    assert "about 60 more spam" in made.answer.sentence
    assert any("estimates: 120 labels" in risk for risk in made.answer.risks)


def test_weeks_without_spam_are_marked_and_undated_mail_is_accounted_for():
    held_out = retune_results()["held_out"]
    made = report(held_out=replace(held_out, received=np.where(held_out.is_spam, 0, 10**9)))
    missed = made.answer.proposed.false_negatives
    assert b"Week of 2001-09-03: no spam" in made.html
    left_out = f"60 messages with no date, with 0 good messages lost and {missed} spam missed"
    assert left_out.encode() in made.html


def test_changed_verdicts_add_up_to_the_change_in_errors():
    results = retune_results(3000, 3000)
    answer = report_on(**results).answer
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
    assert len(report_on(**results).html) < 1_000_000


@pytest.mark.parametrize(("ham", "spam"), [(1, 0), (0, 1), (1, 1)])
def test_odd_mail_still_gives_a_page(ham, spam):
    results = retune_results(ham, spam)
    matrix = replace(results["matrix"], received=np.zeros(ham + spam, np.int64))
    site = SiteRules(results["site"].stock_rules, Tuning(0.0))
    html = report_on(site=site, matrix=matrix, **UNTUNED).html.decode()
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
