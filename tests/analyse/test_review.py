import json
from dataclasses import replace

import numpy as np
import pytest

from spamtune.analyse.review import chance_wrong, doubt, held_out_totals
from spamtune.model import Proposal, Tuning
from spamtune.siteconf.site import read_site
from spamtune.store.results import save_proposal
from tests.support import service, study
from tests.support.logged import log_scan
from tests.support.mail import key, message, put
from tests.support.report import HOSTILE, SHOWN

needs_spamassassin = pytest.mark.needs("spamassassin")

SPAM = message(1, subject=HOSTILE, body="pills offer winner word1x word3x word5x word7x word9x\n")
HAM = message(2, subject="Agenda", body="minutes word0x word2x word4x word6x word8x\n")


def doubts(matrix):
    totals = held_out_totals(matrix, study.stock_rules(), np.zeros(len(matrix), bool))
    return doubt(totals, matrix.is_spam, 5.0)


def test_flipped_labels_come_first():
    matrix = study.matrix(500, 500, telling_tokens=0.3)
    flipped = np.arange(1000) % 100 == 0
    order = np.argsort(-doubts(replace(matrix, is_spam=matrix.is_spam ^ flipped)))
    assert flipped[order[:15]].sum() == 10


def test_near_duplicates_do_not_vouch_for_each_other():
    matrix = study.matrix(200, 200, telling_tokens=0.3)
    copies = matrix.take([*range(1, 400), *[0] * 8])
    is_copy = np.arange(len(copies)) >= 399
    assert doubts(replace(copies, is_spam=copies.is_spam ^ is_copy))[is_copy].min() > 0.9


def test_a_lone_spammy_message_is_not_called_spam_for_sure_unless_much_is_misfiled():
    totals = np.r_[np.linspace(-5, 3, 499), 12, np.linspace(7, 30, 500)]
    matrix = replace(study.matrix(500, 500), is_spam=np.arange(1000) >= 500)
    assert (
        doubt(totals, matrix.is_spam, 5)[499] > 0.999 > 0.6 > chance_wrong(matrix, totals, 5)[499]
    )
    misfiled = replace(matrix, is_spam=matrix.is_spam & (np.arange(1000) % 20 > 0))
    assert chance_wrong(misfiled, totals, 5)[499] > 0.8


@pytest.fixture
def site(tmp_path):
    site = study.study_site(tmp_path)
    put(tmp_path / "bob/ham/misfiled", SPAM)
    put(tmp_path / "bob/spam/misfiled", HAM)
    return site


def listed(site):
    return [suspect["key"] for suspect in site.json("review", *site.mail)["suspects"]]


def folders(site):
    return {path: path.read_bytes() for path in site.root.glob("*/*am/*")}


@needs_spamassassin
def test_a_decision_lasts_and_leaves_the_folders_alone(site):
    before = folders(site)
    assert {key(SPAM), key(HAM)} <= set(listed(site)[:4])
    text = site.run("review", *site.mail).stdout
    assert f"Subject: {SHOWN}" in text
    assert "\x1b" not in text
    site.run(
        "review", "--mark-spam", key(SPAM)[:12], "--mark-spam", site.root / "bob/spam/misfiled"
    )
    assert not {key(SPAM), key(HAM)} & set(listed(site))
    counts = site.json("rules", *site.mail)
    assert (counts["ham"], counts["spam"]) == (study.HAM, study.SPAM + 2)
    site.run("review", "--undo", key(SPAM))
    assert key(SPAM) in listed(site)[:4]
    assert folders(site) == before


@needs_spamassassin
def test_the_dialogue_saves_each_answer_until_input_ends(site):
    first, skipped, third, fourth = listed(site)[:4]
    result = site.run("review", *site.mail, "-i", input="v\nwhat?\ns\n\nHAM\n")
    assert "word" in result.stdout
    assert "1 as spam, 1 as ham" in result.stdout
    assert [site.json("explain", each)["label"] for each in (first, third)] == ["spam", "ham"]
    assert {skipped, fourth} <= set(listed(site))


@needs_spamassassin
def test_a_slip_in_one_decision_saves_none(site):
    listed(site)
    site.run("review", "--mark-spam", key(SPAM), "--mark-spam", "feedfeedfeed", status=2)
    site.run("review", "--mark-spam", key(SPAM), "--mark-ham", key(SPAM), status=2)
    assert site.json("review", *site.mail)["decided"] == 0


@needs_spamassassin
def test_logs_are_reviewed_but_not_changed(site):
    assert not site.json("review", *site.logs, "--limit=3")["can_decide"]
    assert "other log" in site.run("review", *site.logs, "-i", status=2).stderr


@needs_spamassassin
def test_lists_unlabelled_live_mail_that_the_proposal_would_newly_flag():
    with service.mail_site() as site:
        stock_rules = read_site(site.config).stock_rules
        site.file("ham", 0, service.message(0))
        hits = [{"OFFER": 1, "RCVD_IN_BL": 1}, {"OFFER": 1}, {"OFFER": 4}]
        for number, each in enumerate(hits, 1):
            log_scan(site.log, service.message(number), stock_rules, hits=each)
        tuning = Tuning(5.0, {"RCVD_IN_BL": (0, 4.0, 0, 4.0)})
        save_proposal(site.state, Proposal(tuning, stock_rules.fingerprint, (3,), 0))
        (flagged,) = json.loads(site.run("review", "--json").stdout)["newly_flagged"]
        assert "newly flag 1 live message" in site.run("review").stdout
    assert (flagged["live"], flagged["proposed"], flagged["raised_by"]) == (4, 5.5, ["RCVD_IN_BL"])
