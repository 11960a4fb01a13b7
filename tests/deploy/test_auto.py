"""`apply --auto`, as the timer runs it."""

import time

import pytest

from spamtune.model import Drift, Errors
from spamtune.store.results import save_drift
from tests.support.small_site import TUNED

pytestmark = pytest.mark.needs("spamassassin")
SECOND = {"OFFER": (1.5, 0.6, 0.7, 0.8)}


def auto(site, hours_from_now=0):
    now = time.time() + hours_from_now * 3600
    script = f"import time, spamtune.cli as c; time.time = lambda: {now}; c.main()"
    return site.run("apply", "--auto", python=("-c", script)).stdout


def report_lost_mail(site, entry, lost):
    live, previous = Errors(100, 100, lost, 0), Errors(100, 100, 0, 0)
    save_drift(site.state, Drift(entry, live, previous, live, previous))


def test_it_applies_at_most_once_in_the_interval(site):
    assert "No proposal" in auto(site)
    site.propose()
    assert "as change 1" in auto(site)
    site.propose(SECOND)
    assert "waiting" in auto(site, 71)
    assert site.read().live.scores == TUNED
    assert "as change 2" in auto(site, 73)


def test_a_failure_is_not_retried_every_hour(site):
    site.configure(apply={"reload_command": "false"})
    site.propose()
    site.run("apply", "--auto", status=1)
    assert "waiting" in auto(site, 1)


def test_a_stale_proposal_is_no_failure(site):
    site.propose()
    site.append("score OFFER 3\n")
    assert "waiting for the next" in auto(site)


def test_a_change_dated_far_ahead_does_not_stop_it_for_good(site):
    site.propose()
    auto(site, 100_000)
    site.propose(SECOND)
    assert "as change 2" in auto(site)


def test_harm_is_undone_at_once_and_those_scores_are_not_tried_again(site):
    original = site.local_cf.read_bytes()
    site.propose()
    auto(site)
    for entry, lost in ((1, 1), (7, 10)):
        report_lost_mail(site, entry, lost)
        assert "Undid" not in auto(site)
    report_lost_mail(site, 1, 10)
    assert "Undid change 1" in auto(site)
    site.propose(created=2000)
    assert "rolled back" in auto(site, 1000)
    assert site.local_cf.read_bytes() == original


def test_the_admins_own_apply_is_not_undone(site):
    site.propose()
    site.run("apply", "--yes")
    report_lost_mail(site, 1, 10)
    auto(site)
    assert site.read().live.scores == TUNED
