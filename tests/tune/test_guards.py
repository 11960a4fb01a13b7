from dataclasses import replace

import numpy as np
import pytest

from spamtune.model import SiteRules, Tuning
from spamtune.scoring.matrix import HeldOut
from spamtune.scoring.metrics import interval
from spamtune.tune import guards
from spamtune.tune.labels import label_belief
from tests.support.evidence import from_columns, mail, site

BOLD = Tuning(5, {"PILLS": (5.5, 1, 1, 1)})


def held_out(*kinds):
    """Each kind is (how many, is spam, stock total, proposed total)."""
    is_spam, stock, proposed = np.repeat([k[1:] for k in kinds], [k[0] for k in kinds], axis=0).T
    return HeldOut([], [], is_spam > 0, np.zeros(0), stock, stock, proposed, 5, 5, 5)


def beats(*kinds, duplicates=None):
    judged = held_out(*kinds)
    groups = np.arange(len(judged.stock)) if duplicates is None else duplicates
    return guards.beats_stock(judged, groups, 9, label_belief(judged.is_spam, judged.stock))


def test_wilson_interval():
    assert interval(5, 100) == pytest.approx((0.0215, 0.1118), abs=1e-4)


def test_it_says_how_much_more_mail_is_needed():
    guard = guards.enough_mail(mail(ham=49, spam=20))
    assert not guard.passed
    assert "label 1 more good message and 30 more spams" in guard.detail
    assert guards.enough_mail(mail(ham=50, spam=50)).passed


def test_much_spam_needs_more_good_mail():
    assert "label 40 more good messages" in guards.enough_mail(mail(ham=60, spam=500)).detail
    assert guards.enough_mail(mail(ham=200, spam=5000)).passed


def test_copies_of_one_campaign_are_not_enough_mail():
    matrix = mail()
    copies = replace(matrix, duplicates=np.where(matrix.is_spam, -1, matrix.duplicates))
    assert "19 more spams unlike the others" in guards.enough_mail(copies).detail


def test_a_gain_must_be_beyond_chance():
    assert beats((500, 0, 0, 0), (40, 1, 2, 8)).passed
    assert "could be chance" in beats((500, 0, 0, 0), (2, 1, 2, 8)).detail
    assert "nothing better" in beats((500, 0, 0, 0), (5, 0, 0, 8), (40, 1, 2, 8)).detail


def test_one_campaign_caught_is_one_observation():
    kinds = (500, 0, 0, 0), (1, 0, 0, 8), (40, 1, 2, 8)
    assert beats(*kinds).passed
    assert not beats(*kinds, duplicates=np.minimum(np.arange(541), 501)).passed


def test_a_few_good_messages_speak_for_many():
    assert not beats((20, 0, 0, 0), (1, 0, 0, 8), (40, 1, 2, 8), (400, 1, 9, 9)).passed


def test_letting_misfiled_spam_through_is_no_gain():
    sure = [(1, 1, total, total) for total in np.linspace(6, 30, 400)]
    misfiled = [(1, 0, total, 0) for total in np.linspace(6, 30, 30)]
    assert not beats((900, 0, 0, 0), *sure, *misfiled, (60, 1, 6, 0)).passed


def test_clean_labels_are_believed():
    totals = np.r_[np.linspace(-3, 6, 300), np.linspace(2, 30, 300)]
    assert (label_belief(np.arange(600) >= 300, totals) == 1).all()


def test_max_fp_rate_is_a_hard_limit():
    judged = held_out((998, 0, 0, 0), (2, 0, 6, 6), (100, 1, 2, 8))
    assert guards.good_mail_kept(judged, 9, 0.002).passed
    assert not guards.good_mail_kept(judged, 9, 0.001).passed


def test_lost_good_mail_must_be_paid_for():
    judged = held_out((2, 0, 0, 6), (17, 1, 2, 8))
    assert [guards.good_mail_kept(judged, cost, None).passed for cost in (8, 9)] == [True, False]


def test_outside_thresholds_and_reject_levels():
    judged = held_out((1, 0, 6, 11), (5, 1, 7, 5.5))
    assert [g.passed for g in guards.holds_at(judged, [5, 4, 6.31], 9)] == [True, False]
    assert [g.passed for g in guards.none_rejected(judged, [10, 15])] == [False, True]


@pytest.mark.parametrize(("pills", "passes"), [(10, True), (150, False)])
def test_traffic_that_the_labels_do_not_explain_is_refused(pills, passes):
    hits = np.arange(2000) < np.array([[pills], [0], [0]])
    hits[1:, -20:] = True
    traffic = from_columns(
        np.zeros(2000), dict(zip(("PILLS", "TABLE", "PICTURE"), hits, strict=True))
    )
    traffic = replace(traffic, keys=np.full(2000, "", dtype=object))
    labelled = mail(PILLS=(0, 0.3), TABLE=(0, 0.8), PICTURE=(0, 0.8))
    assert guards.live_traffic(traffic, labelled, site(), BOLD).passed is passes


def test_scores_that_are_nearly_live_are_not_worth_a_reload():
    tuned = SiteRules(site().stock_rules, BOLD)
    assert guards.worth_a_reload(mail(), site(), BOLD).passed
    assert not guards.worth_a_reload(mail(), tuned, Tuning(5, {"PILLS": (5.6, 1, 1, 1)})).passed


def test_auto_learning_uses_the_set_without_bayes():
    matrix = from_columns([1], {"PILLS": [1], "BAYES_00": [1]}, score_set=2)
    assert not guards.auto_learning(matrix, site(), Tuning(5, {"PILLS": (0.05, 3, 3, 3)})).passed
    assert guards.auto_learning(matrix, site(), Tuning(5, {"PILLS": (3, 3, 0.05, 3)})).passed
