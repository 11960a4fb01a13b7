import os
import shutil
import sys
from pathlib import Path

import pytest

from spamtune.files import shipped_directory
from spamtune.model import Inputs
from tests.support.dns import dns_server
from tests.support.scanning import hits_of

pytestmark = pytest.mark.needs("spamassassin")


@pytest.fixture
def site(site):
    site.file("ham", 1, body="cheap")
    site.file("spam", 2, body="cheap cheap cheap pills!! !!")
    return site


def snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("engine", ["spamassassin", "auto", "native"])
def test_logs_have_a_line_for_each_distinct_message_and_can_be_read_back(site, engine):
    shutil.copy(site.spam / "2", site.spam / "copy")
    assert "1 ham and 1 spam: 2 scanned" in site.scan(engine=engine).stdout
    ham, spam = (log.splitlines() for log in site.logs())
    assert [line.split()[:3] for line in ham] == [[".", "0", str(site.ham / "1")]]
    assert [(words[0], words[1], words[3]) for words in map(str.split, spam)] == [
        ("Y", "6", "PILLS,SHOUTS(2),VERY_CHEAP,__CHEAP(3)")
    ]
    logs = Inputs(ham_logs=(site.root / "ham.log",), spam_logs=(site.root / "spam.log",))
    assert hits_of(site.gather(logs).matrices[0]) == hits_of(site.gather().matrices[0])


def test_the_stock_rules_hit_as_in_the_plain_library(site, site_dir):
    shutil.copytree(site_dir, site.site, dirs_exist_ok=True)
    site.rules = Path("/usr/share/spamassassin")
    site.configure(scan={"rules_dir": site.rules})
    html = '<html><font color="#fff">FREE viagra $1,000,000</font><a href="http://1.2.3.4/">x</a>'
    site.file("spam", 3, headers="Content-Type: text/html\n", body=html, author="w1@gmail.com")
    gathered = site.gather()
    expected = site.second_opinion(mail.path for mail in gathered.mail)
    assert hits_of(gathered.matrices[0]) == [hits for _, _, hits in expected]
    assert len(expected[-1][2]) > 30


def test_a_tag_is_fixed_by_the_first_mail_however_many_helpers_there_are(site):
    site.add_lines(r"header __WHO Subject =~ /(?<WHO>\w+)$/", r"body NAMED /dear %{WHO}\b/")
    paths = [site.file("ham", n, subject=f"to u{n % 5}", body=f"dear u{n % 5}") for n in range(40)]
    (site.spam / "2").unlink()
    site.configure(scan={"jobs": 3})
    expected = ["NAMED" in hits for _, _, hits in site.second_opinion(paths)]
    assert ["NAMED" in hits for hits in hits_of(site.gather().matrices[0])] == expected
    assert any(expected)


def test_auto_reuses_spamassassins_hits_but_no_engine_those_of_a_less_checked_one(site):
    def scanned(engine):
        site.configure(scan={"engine": engine})
        return site.gather().scanned

    engines = ("native", "native", "auto", "spamassassin", "auto", "native")
    assert [scanned(engine) for engine in engines] == [2, 0, 2, 2, 0, 0]


def test_a_scan_leaves_production_and_the_network_alone(site):
    site.load("TxRep", "AWL", "AutoLearnThreshold", "Shortcircuit")
    for file in shipped_directory("sa_rules").iterdir():
        shutil.copy(file, site.site)
    site.sa_learn("--ham", site.ham)
    site.sa_learn("--spam", site.spam)
    with dns_server({}) as dns:
        site.add_lines(
            dns.spamassassin_config,
            f"spamtune_log_dir {site.bayes}",
            f"auto_welcomelist_path {site.bayes}/reputation",
            "use_txrep 1\nuse_auto_welcomelist 1\nbayes_min_ham_num 1\nbayes_min_spam_num 1",
            "header TXREP eval:check_senders_reputation()",
            "header AWL eval:check_from_in_auto_welcomelist()",
            "body BAYES_ANY eval:check_bayes('0.00', '1.00')\ntflags BAYES_ANY learn",
            "header LISTED eval:check_rbl('set', 'bl.test.')",
            "priority PILLS -500\nshortcircuit PILLS on",
        )
        before = snapshot(site.bayes)
        site.scan("--score-set=2")
        assert not dns.queries
    assert snapshot(site.bayes) == before
    assert site.logs()[1].split()[3] == "PILLS,SHOUTS(2),VERY_CHEAP,__CHEAP(3)"


def test_a_configuration_that_fails_lint_is_not_scanned(site):
    site.add_lines("body BROKEN /(/")
    assert "fails lint: config: invalid regexp for BROKEN" in site.scan(status=1).stderr
    assert not (site.root / "ham.log").exists()


def test_a_log_is_never_written_over_mail_or_the_other_log(site):
    before = snapshot(site.ham)
    for options, cause in (
        (["--ham", site.ham / "1", "--ham-log", site.ham / "1"], "spamtune reads"),
        (["--ham-log", site.root / "spam.log"], "must be different files"),
        (["--ham-log", site.root / "absent/ham.log"], "cannot write"),
    ):
        assert cause in site.scan(*options, status=2).stderr
    assert snapshot(site.ham) == before


def test_without_spamassassin_the_rules_directory_is_enough_for_the_native_engine(site):
    env = os.environ | {"PATH": str(Path(sys.executable).parent)}
    assert "SpamAssassin is not installed" in site.scan(env=env, status=1).stderr
    site.scan(env=env, engine="auto")
    assert site.logs()[1].split()[3] == "PILLS,SHOUTS(2),VERY_CHEAP,__CHEAP(3)"


def test_empty_folders_are_an_error(site):
    for path in (site.ham / "1", site.spam / "2"):
        path.unlink()
    assert "found no mail" in site.scan(status=1).stderr
