import base64
import json
import os
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from spamtune.errors import SpamtuneError
from spamtune.spamassassin.hosts import processes
from tests.support.scanning import RULES, wait_until, wait_until_gone

pytestmark = pytest.mark.needs("spamassassin")


@pytest.fixture
def site(site):
    site.add_probe("PROBE")
    return site


def fill(site, count, **subjects):
    special = {number: subject.replace("_", " ") for subject, number in subjects.items()}
    for number in range(count):
        site.file("ham", number, subject=special.get(number), body=f"pills {number}")


def has_run(site, subject):
    return [pid for pid, _, seen in site.runs() if seen == subject]


def descendants(pid):
    children = [process.pid for process in processes() if process.parent == pid]
    return children + [grandchild for child in children for grandchild in descendants(child)]


def test_a_message_that_hangs_is_reported_and_left_out_never_logged_as_a_miss(site):
    fill(site, 3, spin=1)
    result = site.scan("--json", timeout=3)
    assert json.loads(result.stdout)["failed"] == [
        {"path": str(site.ham / "1"), "reason": "SpamAssassin took more than 3 s"}
    ]
    assert f"Left out 1 message that could not be scanned, such as {site.ham}/1" in result.stderr
    assert [line.split()[2:4] for line in site.logs()[0].splitlines()] == [
        [str(site.ham / name), "PILLS,PROBE"] for name in "02"
    ]
    wait_until_gone(has_run(site, "spin"))


def test_a_message_that_kills_its_helper_twice_is_left_out_and_tried_again_next_time(site):
    fill(site, 3, die=0)
    for attempts in (2, 4):
        gathered = site.gather()
        assert list(gathered.failed) == [str(site.ham / "0")]
        assert len(gathered.mail) == len(gathered.matrices[0]) == 2
        assert len(has_run(site, "die")) == attempts


def test_one_death_costs_nothing(site):
    fill(site, 3, die_once=1)
    gathered = site.gather()
    assert (len(gathered.mail), gathered.failed, gathered.notes) == (3, {}, [])


def test_a_helper_that_cannot_start_ends_the_run_with_its_last_words(site):
    (site.site / "Broken.pm").write_text('warn "out of cheese\\n"; kill KILL => $$;')
    site.add_lines("loadplugin Broken Broken.pm")
    with pytest.raises(SpamtuneError, match="SpamAssassin died: out of cheese"):
        site.gather()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_no_process_outlives_a_killed_scan(site, how):
    fill(site, 40, spin=20)
    with site.start_scan("--jobs=2", timeout=4) as scan:
        wait_until(lambda: has_run(site, "spin"))
        family = descendants(scan.pid)
        scan.send_signal(how)
        assert len(family) >= 3
        wait_until_gone(family)
        assert "Traceback" not in scan.stderr.read()


def test_a_killed_scan_resumes(site):
    fill(site, 24, wait=3, spin=20)

    def saved():
        with closing(sqlite3.connect(site.state / "spamtune.db")) as database:
            return database.execute("SELECT count(*) FROM hits").fetchone()[0]

    with site.start_scan("--jobs=1", timeout=8) as scan:
        wait_until(lambda: has_run(site, "wait"))
        time.sleep(1.1)  # results are saved once a second
        (site.root / "go").touch()
        spinning = wait_until(lambda: has_run(site, "spin"))
        scan.kill()
    (site.ham / "20").unlink()
    kept = saved()
    summary = json.loads(site.scan("--json").stdout)
    assert kept > 0
    assert (summary["cached"], summary["scanned"]) == (kept, 23 - kept)
    wait_until_gone(spinning)


@pytest.mark.parametrize("restart", [{}, {"die_once": 2}], ids=["same helper", "new helper"])
def test_a_rule_update_in_mid_scan_gives_the_new_rules_hits_throughout(site, restart):
    fill(site, 4, wait=1, **restart)
    with site.start_scan("--jobs=1") as scan:
        wait_until(lambda: has_run(site, "wait"))
        site.write_rules(RULES.replace("pills\\b/", "potions\\b/") + "body NEW /pills/\n")
        (site.root / "go").touch()
        assert scan.wait() == 0, scan.stderr.read()
    assert [line.split()[3] for line in site.logs()[0].splitlines()] == ["NEW,PROBE"] * 4


@pytest.mark.parametrize("engine", ["native", "spamassassin"])
def test_no_message_takes_a_process_past_a_gigabyte(site, engine):
    fill(site, 2)
    head = b"From: a@example.org\nSubject: Blank\nContent-Transfer-Encoding: base64\n\n"
    (site.ham / "large").write_bytes(head + base64.encodebytes(b"a\n" * 14_000_000))
    with site.start_scan("--jobs=1", engine=engine) as scan:
        _, scan.returncode, usage = os.wait4(scan.pid, 0)
    assert scan.returncode == 0
    assert usage.ru_maxrss * 1024 < 10**9
    assert {str(site.ham / name) for name in "01"} <= set(site.logs()[0].split())
