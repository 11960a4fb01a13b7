"""Live traffic, shadow scores, drift, and what `status` makes of them."""

import json
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from spamtune.daemon.status import read_status
from spamtune.delivery.production import observe
from spamtune.delivery.recorded import Verdict
from spamtune.delivery.traffic import recent_traffic, shadow
from spamtune.deploy import drift, history
from spamtune.evidence.gather import Evidence
from spamtune.model import (
    BayesBand,
    DaemonState,
    Drift,
    Errors,
    Label,
    Mail,
    Outcome,
    Proposal,
    Shadow,
    SiteRules,
    SubruleMeta,
    Tuning,
)
from spamtune.scoring.totals import totals
from spamtune.siteconf.block import render
from spamtune.store import results
from spamtune.store.database import open_database
from spamtune.store.results import save_outcome, save_proposal
from spamtune.store.state import daemon_lock
from tests.support.logged import STOCK_RULES, evidence, log_scan, rule, rule_set
from tests.support.service import message

STRICT = Tuning(5, {"RCVD_IN_BL": (0, 2.5, 0, 5)})
PROPOSAL = Proposal(STRICT, STOCK_RULES.fingerprint, (3,), created=1000)


def live_traffic(site, stock_rules=STOCK_RULES):
    evidence(site)
    with open_database(site.state) as database:
        return recent_traffic(database, stock_rules, 3)


def note_in_history(site, number, action="apply", **changes):
    entry = history.Entry(number, action, 2000, "local.cf", None, STRICT, True, "", 1000)
    history.directory(site.config).mkdir(exist_ok=True)
    if action == "apply":
        site.add_lines(render(STRICT, STOCK_RULES))
    document = history.entry_to_json(replace(entry, **changes))
    history.entry_path(site.config, number).write_text(json.dumps(document))


def update_drift(site, matrix, mail):
    found = Evidence.of_matrix(SiteRules(STOCK_RULES, STRICT), matrix)
    unknown = {message.key: Verdict(None, 0, None) for message in mail}
    drift.update_drift(site.config, replace(found, labelled=mail, verdicts=unknown))


def test_traffic_has_the_complete_scans_of_one_set(site):
    assert live_traffic(site) is None
    hits = {"RCVD_IN_BL": 1, "A": 2, "AWL": 1, "SPAMTUNE_X": 1}
    log_scan(site.log, message(1), hits=hits, score=9, dynamic={"AWL": -0.25}, bayes=0.5)
    log_scan(site.log, message(2))
    log_scan(site.log, message(3), set=1)
    log_scan(site.log, message(4), complete=False)
    site.file("ham", "two", message(2))
    matrix = live_traffic(site, rule_set(rule("NEW")))
    assert totals(matrix, STOCK_RULES).tolist() == [4.25, 0]
    assert matrix.is_spam.tolist() == [True, False]
    assert [bool(key) for key in matrix.keys] == [False, True]
    assert np.array_equal(matrix.bayes, [0.5, np.nan], equal_nan=True)
    assert matrix.unknown == {"NEW"}


def test_shadow_scores_include_generated_rules(site):
    log_scan(site.log, message(1), hits={"RCVD_IN_BL": 1, "__LISTED": 1})
    log_scan(site.log, message(2), hits={"A": 5}, bayes=0.1)
    log_scan(site.log, message(3), hits={"A": 6})
    log_scan(site.log, message(4))
    live_traffic(site)
    generated = (SubruleMeta(("__LISTED",)), BayesBand(0, 0.2))
    scores = {generated[0].name: (0, 0, 0, 2.5), generated[1].name: (0, 0, 0, -1)}
    proposal = replace(PROPOSAL, tuning=Tuning(5, scores, generated))
    with open_database(site.state) as database:
        production = observe(database, site.config, SiteRules.untuned(STOCK_RULES))
        found = shadow(database, production, proposal, 7)
    assert found == Shadow(1000, 7, scans=4, flagged=2, newly_flagged=1, newly_delivered=1)


@pytest.mark.parametrize(("distinct", "is_harm"), [(True, True), (False, False)])
def test_drift_counts_mail_labelled_since_the_apply(site, distinct, is_harm):
    for number in range(6):
        log_scan(site.log, message(number), hits={"RCVD_IN_BL": 1})
    labels = [Label.HAM] * 5 + [Label.SPAM]
    mail = [
        Mail(str(row), label, "", "", None, 1999 if row == 0 else 2001, "", b"")
        for row, label in enumerate(labels)
    ]
    matrix = replace(
        live_traffic(site),
        keys=np.array([m.key for m in mail], dtype=object),
        is_spam=np.array([m.label is Label.SPAM for m in mail]),
        duplicates=np.arange(6) if distinct else np.array([0, 0, 0, 0, 0, 1]),
    )
    note_in_history(site, 1)
    update_drift(site, matrix, mail)
    found = site.status()["drift"]
    assert Errors(**found["live"]) == Errors(4, 1, false_positives=4, false_negatives=0)
    assert Errors(**found["previous"]) == Errors(4, 1, false_positives=0, false_negatives=1)
    assert found["harm"] == is_harm
    assert ("spamtune rollback" in site.run("status").stdout) == is_harm
    metrics = site.run("status", "--prometheus").stdout.splitlines()
    assert 'spamtune_drift_errors{scores="live",kind="false_positive"} 4' in metrics

    note_in_history(site, 2, "rollback", undoes=1)
    assert read_status(site.config).drift is None


def test_drift_with_no_new_mail_is_no_harm(site):
    log_scan(site.log, message(1))
    note_in_history(site, 1)
    update_drift(site, live_traffic(site), [])
    assert "No mail labelled since" in site.run("status").stdout
    assert not results.load_drift(site.state).shows_harm(9)


@pytest.mark.parametrize(
    ("worse", "better", "is_harm"),
    [
        ((2, 0), (0, 0), False),
        ((3, 0), (0, 0), True),
        ((3, 0), (0, 30), False),
        ((9, 0), (7, 0), False),
        ((0, 10), (0, 0), False),
        ((0, 20), (0, 0), True),
    ],
)
def test_harm_must_be_beyond_chance_and_worth_a_rollback(worse, better, is_harm):
    only_live, only_previous = Errors(99, 99, *worse), Errors(99, 99, *better)
    assert Drift(1, only_live, only_previous, only_live, only_previous).shows_harm(9) == is_harm


def test_status_of_a_new_site_creates_nothing_and_loads_no_numpy(site):
    line = [sys.executable, "-X", "importtime", *site.command("status", "--json")[1:]]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    status = json.loads(result.stdout)
    assert (status["messages"], status["proposal"]) == ({"ham": 0, "spam": 0}, None)
    assert "no labelled mail" in status["reason"] and "not running" in status["reason"]
    assert "numpy" not in result.stderr
    assert not list(site.state.iterdir())


def test_status_follows_a_proposal_through_its_life(site):
    def reason():
        status = read_status(site.config)
        assert (status.proposal is None) == bool(status.reason)
        return status.reason

    site.file("ham", "one", message(1))
    evidence(site)
    assert "not been tuned" in reason()
    save_outcome(site.state, Outcome(900, "auto", 9, 1, 0, (), "add 50 more spams"))
    assert "Add 50 more spams." in reason()
    save_proposal(site.state, PROPOSAL)
    assert reason() is None
    with daemon_lock(site.state):
        results.save_daemon_state(site.state, DaemonState(fingerprint="newer", is_retuning=True))
        assert reason().startswith("The rules have changed") and "is running" in reason()
    note_in_history(site, 1)
    assert "was applied on" in reason()
    note_in_history(site, 2, "rollback", undoes=1, after=None, proposal_created=None)
    assert "rolled back" in reason()
    (site.state / "proposal.json").write_text("{")
    assert "not a usable proposal" in reason()


def test_status_shows_others_text_harmlessly_and_fits_the_terminal(site):
    state = DaemonState(retune_failure="no \x1b[2J room " * 9, notes=("Skipped \x1b]0;x\n.",))
    results.save_daemon_state(site.state, replace(state, next_retune=int(time.time())))
    with daemon_lock(site.state):
        text = site.run("status").stdout
        metrics = site.run("status", "--prometheus").stdout
    assert "the last retune failed" in text and "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert "spamtune_daemon_failing 1\n" in metrics and "room" not in metrics


@pytest.mark.parametrize("damage", ["", "[]", '{"entry": 1, "live": {"ham": 1e999}}'])
def test_damaged_files_count_as_none(site, damage):
    for name in (results.DAEMON_NAME, results.DRIFT_NAME, results.SHADOW_NAME):
        (site.state / name).write_text(damage)
    assert results.load_daemon_state(site.state) == DaemonState()
    assert (results.load_drift(site.state), results.load_shadow(site.state)) == (None, None)
