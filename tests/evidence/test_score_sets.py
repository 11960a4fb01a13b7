import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from spamtune.config import Live
from spamtune.model import Inputs, SubruleMeta, Tuning
from spamtune.scoring.matrix import Origin
from spamtune.siteconf.block import render
from tests.support.logged import log_scan
from tests.support.scanning import ScanSite, hits_of
from tests.support.spamd import running_spamd

pytestmark = pytest.mark.needs("spamassassin")

SET_RULES = """
bayes_min_ham_num 1
bayes_min_spam_num 1
body   ONLY_0     /pills/
score  ONLY_0     1 0 0 0
body   ONLY_2     /pills/
score  ONLY_2     0 0 1 0
body   ONLY_NET   /pills/
score  ONLY_NET   0 1 0 1
meta   WITH_0     PILLS && ONLY_0
meta   WITHOUT_2  PILLS && !ONLY_2
meta   ABOVE      WITH_0 + WITHOUT_2 + __CHEAP > 2
meta   META_IN_2  PILLS
score  META_IN_2  0 0 1 0
meta   OVER_OFF   __CHEAP && !META_IN_2
header __LISTED   eval:check_rbl('set', 'bl.test.')
tflags __LISTED   net
header LISTED     eval:check_rbl_sub('set', '127.0.0.2')
tflags LISTED     net
score  LISTED     0 2 0 2
meta   UNLISTED   PILLS && !__LISTED
body   BAYES_99   eval:check_bayes('0.99', '1.00')
tflags BAYES_99   learn
score  BAYES_99   0 0 3 3
meta   SURE       BAYES_99 && PILLS
"""
BODIES = ("pills", "pills cheap", "cheap", "pills cheap cheap cheap")


@pytest.fixture
def site(site):
    site.add_lines(SET_RULES)
    site.paths = [
        site.file("spam" if number % 2 else "ham", number, body=body)
        for number, body in enumerate(BODIES)
    ]
    (site.root / "log").mkdir()
    site.configure(live=Live(logs=(str(site.root / "log"),)))
    return site


def record(site, number, **facts):
    stock_rules = site.gather().site.stock_rules
    before_labelling = time.time() - 3600
    mail = site.paths[number].read_bytes()
    log_scan(site.root / "log", mail, stock_rules, time=before_labelling, **facts)


def test_rules_that_are_off_in_one_local_set_and_the_metas_above_them(site):
    site.add_lines("score BAYES_99 0")
    matrices = site.gather(score_set=2).matrices
    in_0 = [hits for _, _, hits in site.second_opinion(site.paths)]
    site.sa_learn("--ham", site.ham)
    site.sa_learn("--spam", site.spam)
    in_2 = [hits for _, _, hits in site.second_opinion(site.paths)]
    assert in_0 != in_2
    assert (hits_of(matrices[0]), hits_of(matrices[2])) == (in_0, in_2)


def test_no_mail_gives_empty_matrices(tmp_path):
    gathered = ScanSite(tmp_path / "empty").gather(score_set="auto")
    assert ([*map(len, gathered.matrices.values())], gathered.mail) == ([0], [])


def test_network_rules_are_unknown_in_a_rescan(site):
    assert site.gather().matrices[0].unknown == {"__LISTED", "UNLISTED"}


def test_the_live_block_is_never_a_column_and_rescans_nothing(site):
    before = site.gather()
    rule = SubruleMeta(("__CHEAP",))
    tuning = Tuning(5.5, {"PILLS": (3.0, 2.0, 2.0, 2.0), rule.name: (1.0, 0, 0, 0)}, (rule,))
    site.add_lines(render(tuning, before.site.stock_rules))
    after = site.gather()
    assert (after.site.live, after.scanned) == (tuning, 0)
    assert after.site.stock_rules.fingerprint == before.site.stock_rules.fingerprint
    assert hits_of(after.matrices[0]) == hits_of(before.matrices[0])


@pytest.mark.parametrize(("wanted", "local_sets"), [("auto", [2, 0]), (1, [0])])
def test_without_recorded_hits_a_network_site_gets_the_local_sets_and_advice(
    site, wanted, local_sets
):
    gathered = site.gather(score_set=wanted)
    assert list(gathered.matrices) == local_sets
    assert "`spamtune init`" in gathered.missing


@pytest.mark.needs("spamd")
def test_a_spamd_with_local_tests_only_is_noticed():
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        site = ScanSite(Path(root))
        site.file("ham", 1)
        assert site.gather(score_set="auto").missing
        with running_spamd(site.site, rules_dir=site.rules):
            assert site.gather(score_set="auto").missing is None


def test_a_database_that_cannot_be_named_is_not_counted_on(site):
    site.local_cf.write_text(SET_RULES)
    record(site, 0, set=0)
    gathered = site.gather(score_set="auto")
    assert (list(gathered.matrices), gathered.missing) == ([0], None)
    assert "set bayes.user" in gathered.notes[-1]
    assert list(site.gather(score_set=2).matrices) == [2, 0]


def test_recorded_hits_join_todays_local_ones(site):
    listed = {"__LISTED": 1, "LISTED": 1, "ONLY_NET": 1, "BAYES_99": 1, "SHOUTS": 7}
    record(site, 0, bayes=0.2, hits={"ONLY_NET": 1})
    record(site, 1, bayes=0.995, hits=listed, dynamic={"TXREP": 0.75})
    site.add_lines("header NEWER eval:check_rbl('new', 'new.test.')", "tflags NEWER net")
    site.add_lines("meta SETTLED NEWER && SHOUTS", "meta OPEN PILLS && !NEWER")

    gathered = site.gather(score_set="auto")
    assert (list(gathered.matrices), gathered.missing) == ([3, 1], None)
    assert [mail.path for mail in gathered.mail] == list(map(str, site.paths[:2]))
    assert "Left out 2 messages with no hits recorded at delivery." in gathered.notes
    matrix, twin = gathered.matrices.values()
    both = {"PILLS": 1, "ONLY_NET": 1, "WITHOUT_2": 1}
    second = both | {"__CHEAP": 1, "__LISTED": 1, "LISTED": 1}
    assert hits_of(twin) == [both | {"UNLISTED": 1}, second]
    assert hits_of(matrix) == [both | {"UNLISTED": 1}, second | {"BAYES_99": 1, "SURE": 1}]
    assert matrix.unknown == twin.unknown == {"NEWER", "OPEN"}
    assert matrix.origins.tolist() == [Origin.PLUGIN] * 2
    assert (matrix.offsets.tolist(), matrix.bayes.tolist()) == ([0, 0.75], [0.2, 0.995])
    assert matrix.bayes_counts is None
    assert np.isnan(twin.bayes).all()


def test_bayes_is_modelled_only_where_it_was_not_recorded(site):
    for number in range(4):
        record(site, number, set=3 if number == 3 else 1, bayes=0.123 if number == 3 else None)
    matrix = site.gather(score_set=3).matrices[3]
    assert matrix.bayes_counts.recorded.tolist() == [False, False, False, True]
    assert matrix.bayes[3] == 0.123


def test_the_twin_of_logs_drops_bayes_and_knows_what_it_cannot_tell(site):
    lines = {
        "ham": "PILLS,ONLY_2,META_IN_2,__CHEAP,UNLISTED",
        "spam": "PILLS,ONLY_2,META_IN_2,__CHEAP,UNLISTED,BAYES_99,SURE",
    }
    for label, hits in lines.items():
        (site.root / f"{label}.log").write_text(f".  1 /{label} {hits} time=1700000000,set=2\n")
    logs = Inputs(ham_logs=(site.root / "ham.log",), spam_logs=(site.root / "spam.log",))
    matrices = site.gather(logs, score_set="auto").matrices
    assert list(matrices) == [2, 0]
    assert hits_of(matrices[0]) == [{"PILLS": 1, "__CHEAP": 1, "UNLISTED": 1, "WITHOUT_2": 1}] * 2
    assert {"ONLY_0", "WITH_0", "ABOVE"} <= matrices[0].unknown
    assert not {"PILLS", "SURE", "WITHOUT_2"} & matrices[0].unknown
