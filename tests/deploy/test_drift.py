"""Drift, from the verdicts that mail was really given."""

import json
from dataclasses import replace

import pytest

from spamtune.config import Config
from spamtune.delivery.recorded import Verdict
from spamtune.delivery.records import parse_record
from spamtune.delivery.traffic import as_matrix
from spamtune.deploy import history
from spamtune.deploy.drift import update_drift
from spamtune.evidence.gather import Evidence
from spamtune.model import Basis, Label, Mail, SiteRules, Tuning
from spamtune.store.results import load_drift
from tests.support.logged import STOCK_RULES, record
from tests.support.service import message

LIVE = Tuning(5, {"RCVD_IN_BL": (0, 5, 0, 5), "A": (0.1,) * 4})
APPLIED, BEFORE, AFTER = 2000, 1500, 2500
NEWLY_FLAGGED, NEWLY_PASSED, ALWAYS_PASSED = {"RCVD_IN_BL": 1}, {"A": 5}, {"B": 1}
HAM, SPAM = Label


@pytest.mark.parametrize(
    ("label", "basis", "hits", "verdict", "wrong"),
    [
        (HAM, Basis.SORTED, NEWLY_FLAGGED, Verdict(True, AFTER, None), (1, 0)),
        (HAM, Basis.SORTED, NEWLY_FLAGGED, Verdict(None, AFTER, None), (1, 0)),
        (HAM, Basis.SORTED, NEWLY_FLAGGED, Verdict(False, BEFORE, None), (1, 0)),
        (HAM, Basis.SORTED, NEWLY_FLAGGED, Verdict(False, AFTER, None), (0, 0)),
        (HAM, Basis.SORTED, NEWLY_FLAGGED, Verdict(None, AFTER, 6.31), (0, 0)),
        (HAM, Basis.SORTED, ALWAYS_PASSED, Verdict(True, AFTER, None), (1, 1)),
        (HAM, Basis.SORTED, None, Verdict(True, AFTER, None), (1, 1)),
        (HAM, Basis.PLACED, NEWLY_FLAGGED, Verdict(True, AFTER, None), (1, 0)),
        (SPAM, Basis.PLACED, NEWLY_PASSED, Verdict(False, AFTER, None), (1, 0)),
        (SPAM, Basis.CONFIRMED, NEWLY_FLAGGED, Verdict(True, AFTER, None), (0, 1)),
        (SPAM, Basis.PLACED, NEWLY_FLAGGED, Verdict(True, AFTER, None), (0, 0)),
        (HAM, Basis.PLACED, NEWLY_PASSED, Verdict(False, AFTER, None), (0, 0)),
        (HAM, Basis.PLACED, NEWLY_FLAGGED, Verdict(False, BEFORE, None), (0, 0)),
    ],
    ids=[
        "lost",
        "no verdict is known",
        "delivered before the apply",
        "the real verdict wins",
        "the host's threshold",
        "flagged for a cause that neither explains",
        "short-circuited, so in no matrix",
        "rescued from Junk",
        "moved to Junk",
        "confirmed spam",
        "left in Junk",
        "left in the inbox",
        "left where the previous scores put it",
    ],
)
def test_errors_of_the_live_and_the_previous_scores(tmp_path, label, basis, hits, verdict, wrong):
    config = Config(site_dir=tmp_path, state_dir=tmp_path)
    entry = history.Entry(1, "apply", APPLIED, "local.cf", None, LIVE, True, "", 1000)
    history.directory(config).mkdir()
    history.entry_path(config, 1).write_text(json.dumps(history.entry_to_json(entry)))
    matrix = as_matrix([parse_record(record(message(1), hits=hits or {}))], STOCK_RULES, 1, None)
    matrix.keys[0], matrix.thresholds[0] = "key" if hits else "another", verdict.threshold
    mail = Mail("key", label, "", "", None, AFTER, "", b"", basis)
    evidence = Evidence.of_matrix(SiteRules(STOCK_RULES, LIVE), matrix)

    update_drift(config, replace(evidence, labelled=[mail], verdicts={"key": verdict}))
    drift = load_drift(tmp_path)
    assert drift.live.ham + drift.live.spam == 1
    assert (drift.live.cost(1), drift.previous.cost(1)) == wrong
    assert (drift.only_live.cost(1), drift.only_previous.cost(1)) == (
        wrong == (1, 0),
        wrong == (0, 1),
    )
