"""The chances of being sampled."""

import pytest

from spamtune.mail.harvest import Candidate, chances, lot
from spamtune.model import Label

OLD, NEW = Candidate("a", Label.HAM, 0, False), Candidate("a", Label.HAM, 36, False)
SPAM, REPORTED = Candidate("a", Label.SPAM, 36, False), Candidate("a", Label.SPAM, 0, True)
SMALL = Candidate("b", Label.HAM, 0, False)


def test_recent_rare_and_corrected_mail_comes_first():
    mail = [OLD] * 20_000 + [NEW] * 20_000 + [SPAM] * 400 + [REPORTED] * 300 + [SMALL] * 20
    chance = chances(mail, 2000)
    assert sum(chance[each] for each in mail) == pytest.approx(2000, abs=1)
    assert (chance[SPAM], chance[REPORTED], chance[SMALL]) == (1, 1, 0.5)
    assert chance[NEW] == pytest.approx(8 * chance[OLD])


def test_corrections_cannot_crowd_out_the_rest():
    chance = chances([NEW] * 5000 + [REPORTED] * 5000, 1000)
    assert (chance[NEW], chance[REPORTED]) == pytest.approx((0.12, 0.08), abs=0.001)


def test_reports_of_spam_take_no_room_from_good_mail():
    chance = chances([NEW] * 5000 + [SPAM] * 2000 + [REPORTED] * 400, 1000)
    assert (chance[NEW], chance[SPAM], chance[REPORTED]) == pytest.approx((0.1, 0.05, 1), abs=0.001)


def test_weights_give_back_the_number_of_messages():
    mail = [OLD] * 20_000 + [NEW] * 20_000
    chance = chances(mail, 8000)
    for kind in (OLD, NEW):
        drawn = sum(lot(str(n)) < chance[kind] for n, each in enumerate(mail) if each == kind)
        assert drawn / chance[kind] == pytest.approx(20_000, rel=0.1)
