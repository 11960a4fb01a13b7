"""Mailboxes as users leave them, and the corrections that a Junk button collects."""

from dataclasses import replace

import numpy as np
import pytest

from spamtune.config import Config
from spamtune.model import Basis, Label, SiteRules, Tuning
from spamtune.scoring.totals import margins
from spamtune.tune.guards import costs
from spamtune.tune.labels import is_weak, with_verdicts
from spamtune.tune.propose import Context, propose, weighed
from tests.support import study
from tests.support.evidence import from_columns, mail, site

SITE = site(use_bayes="0")
WORDY = SiteRules.untuned(study.stock_rules())


def as_left(matrix, on, reported, rescued):
    """Users move these shares of the filter's mistakes."""
    flagged = margins(matrix, on.stock_rules) >= 0
    is_noticed = np.random.default_rng(1).random(len(matrix)) < np.where(flagged, rescued, reported)
    moved = (flagged != matrix.is_spam) & is_noticed
    placed = np.full(len(matrix), Basis.PLACED, np.int8)
    return replace(matrix, is_spam=flagged != moved, flagged=flagged * 1.0, bases=placed)


@pytest.fixture(scope="module")
def wordy():
    truth = study.matrix(900, 600, telling_tokens=0.3)
    return replace(truth, words=truth.bayes_counts.tokens)


@pytest.mark.parametrize(("reported", "rescued", "share_left"), [(0.7, 0.3, 0.2), (0.4, 0, 0.5)])
def test_most_uncorrected_mistakes_are_found(wordy, reported, rescued, share_left):
    left = as_left(wordy, WORDY, reported, rescued)
    found = weighed(WORDY, {2: left})[2]
    assert (found.is_spam != wordy.is_spam).sum() < (
        left.is_spam != wordy.is_spam
    ).sum() * share_left


def test_a_persons_label_is_never_overruled(wordy):
    left = as_left(wordy, WORDY, 0.7, 0.3)
    unreported = np.flatnonzero(wordy.is_spam & ~left.is_spam)[:5]
    left.bases[unreported] = Basis.CONFIRMED
    is_sure = (left.bases == Basis.CONFIRMED) | (left.is_spam != left.flagged)
    found = weighed(WORDY, {2: left})[2]
    assert (found.is_spam == left.is_spam)[is_sure].all() and (found.beliefs[is_sure] == 1).all()


def test_reported_spam_stays_sure_once_the_live_scores_catch_it(wordy):
    left = as_left(wordy, WORDY, 0.7, 0.3)
    unrecorded = replace(left, flagged=np.full(len(left), np.nan))
    is_reported = left.is_spam & (left.flagged == 0)
    stricter = replace(WORDY, live=Tuning(required_score=1))
    assert (margins(left, WORDY.stock_rules, stricter.live)[is_reported] >= 0).any()
    found = weighed(stricter, {2: unrecorded})[2]
    assert found.is_spam[is_reported].all() and not is_weak(found)[is_reported].any()


def test_unreported_spam_is_neither_lost_good_mail_nor_taught_as_good(wordy):
    left = as_left(wordy, WORDY, 0.7, 0.3)
    decision = propose(WORDY, {2: left, 0: replace(left, score_set=0, bayes_counts=None)}, Config())
    unreported = set(wordy.keys[wordy.is_spam & ~left.is_spam])
    assert decision.reason is None and len(unreported) > 100
    assert decision.trials[0].proposed.false_positives < 5
    assert sum(decision.teach.get(key) is Label.HAM for key in unreported) < 3


def test_the_inbox_proves_a_rescue_only_where_flagged_mail_is_filed_apart():
    boxes = np.array(["files"] * 3 + ["tags"] * 3, object)
    matrix = from_columns([1, 1, 0, 1, 0, 0], {"PILLS": np.ones(6)})
    matrix = replace(matrix, mailboxes=boxes, bases=np.full(6, Basis.PLACED, np.int8))
    assert with_verdicts(matrix, np.ones(6, bool)).flagged.tolist() == [1, 1, 1, 1, 0, 0]


def test_the_plugins_other_records_complete_a_junk_buttons_corrections():
    everything = mail(2400, 1600)
    left = as_left(everything, SITE, 0.8, 0.5)
    moved = left.is_spam != left.flagged
    labelled = replace(left, bases=left.bases * 0).take(np.flatnonzero(moved & left.is_spam))
    keys = np.where(moved & left.is_spam, left.keys, "")
    traffic = replace(everything, is_spam=left.flagged == 1, keys=keys)
    assert "more good messages" in propose(SITE, {0: labelled}, Config()).reason

    decision = propose(SITE, {0: labelled}, Config(), Context(traffic={0: traffic}))
    later = mail(seed=1)
    before, after = (
        costs(later.is_spam, margins(later, SITE.stock_rules, tuning) >= 0, 9).sum()
        for tuning in (None, decision.tuning)
    )
    assert decision.reason is None and after < before * 0.6
