from math import inf

import pytest

from spamtune.config import Daemon
from spamtune.daemon.loop import LONGEST_BACK_OFF, SECONDS_TO_SETTLE, Schedule


@pytest.fixture
def schedule():
    schedule = Schedule(Daemon(quiet_seconds=100, longest_wait_seconds=1000), tuned="old")
    schedule.survey_ended(0, "old")
    return schedule


def test_with_nothing_new_it_only_polls(schedule):
    assert (schedule.next_retune, schedule.next_survey) == (inf, Daemon().poll_seconds)


def test_each_change_starts_the_quiet_spell_again(schedule):
    schedule.survey_ended(10, "a")
    schedule.survey_ended(60, "b")
    schedule.survey_ended(90, "b")
    assert schedule.next_retune == 160


def test_a_change_that_is_undone_needs_no_retune(schedule):
    schedule.survey_ended(10, "a")
    schedule.survey_ended(20, "old")
    assert schedule.next_retune == inf


def test_a_steady_trickle_cannot_put_a_retune_off_for_ever(schedule):
    for now in range(50, 2000, 50):
        schedule.survey_ended(now, f"work at {now}")
    assert schedule.next_retune == 1050


def test_mail_that_comes_during_a_retune_brings_another(schedule):
    schedule.survey_ended(10, "a")
    schedule.retune_started()
    schedule.survey_ended(120, "b")
    schedule.retune_ended("a")
    assert schedule.next_retune == 220


def test_a_retune_that_never_ended_is_still_owed_even_if_the_change_is_undone(schedule):
    schedule.survey_ended(10, "a")
    schedule.retune_started()
    schedule.survey_ended(120, "old")
    assert schedule.next_retune == 220


def test_failures_back_off_to_a_limit_whatever_mail_comes(schedule):
    now, pauses = 0, []
    for number in range(2000):
        schedule.retune_started()
        schedule.survey_ended(now, f"work {number}")
        schedule.retune_failed(now)
        pauses.append(schedule.next_retune - now)
        now = schedule.next_retune
    assert pauses[:3] == [100, 200, 400]
    assert pauses[-1] == LONGEST_BACK_OFF


def test_a_failed_survey_holds_a_retune_back_and_is_soon_tried_again(schedule):
    schedule.survey_ended(10, "a")
    for _ in range(3):
        schedule.survey_started()
        schedule.survey_ended(110, None)
    assert (schedule.next_retune, schedule.next_survey) == (inf, 130)


def test_busy_folders_are_surveyed_at_a_limited_rate(schedule):
    schedule.wake(1)
    assert schedule.next_survey == 10
    schedule.survey_started()
    schedule.survey_ended(11, "old")
    schedule.wake(50)
    schedule.wake(51)
    assert schedule.next_survey == 50 + SECONDS_TO_SETTLE
