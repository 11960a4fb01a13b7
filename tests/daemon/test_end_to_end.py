"""From delivery to a changed verdict: a real spamd, a blocklist on loopback, and the daemon."""

import os
import pwd
import shutil
import stat
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

import spamtune
from spamtune.daemon.status import read_status
from spamtune.store.results import load_daemon_state, load_outcome, load_proposal
from tests.support.service import HOST, message, running_daemon
from tests.support.spamd import running_spamd

pytestmark = pytest.mark.needs("spamassassin", "spamd", "spamc", "sa-learn")

MESSAGES = 150  # of each label
NEW_SPAM = message(1000, spam=True, text="special offer")
NEW_HAM = message(1000, text="special offer")


def anyone_can_reach(path):
    return all(part.stat().st_mode & stat.S_IXOTH for part in (path, *path.parents))


def unprivileged(site):
    """Options that start the daemon as an account that is neither root nor the scanner's."""
    if os.geteuid() != 0:
        return {}
    account = pwd.getpwnam("daemon")
    shutil.chown(site.state, account.pw_uid, account.pw_gid)
    shutil.chown(site.log, group=account.pw_gid)
    site.log.chmod(0o2750)
    pythons = (sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}")
    usable = [p for p in pythons if os.path.exists(p) and anyone_can_reach(Path(p).resolve())]
    if not usable:
        pytest.skip("other users cannot run this version of Python")
    libraries = []
    for source in (Path(spamtune.__file__).parent.parent, Path(sysconfig.get_path("purelib"))):
        if not anyone_can_reach(source):
            hidden = shutil.ignore_patterns(".venv", ".git")
            source = shutil.copytree(source, site.root / f"code{len(libraries)}", ignore=hidden)
        libraries.append(str(source))
    return {
        "python": usable[0],
        "env": {"PYTHONPATH": os.pathsep.join(libraries), "HOME": str(site.state)},
        "user": account.pw_uid,
        "group": account.pw_gid,
        "extra_groups": [],
        "cwd": site.root,
    }


def start_bayes(site):
    """Enough for score set 3, from mail that teaches it nothing about the labels."""
    for label, first in (("ham", 2000), ("spam", 3000)):
        folder = site.root / f"learned {label}"
        folder.mkdir()
        for number in range(first, first + 10):
            (folder / str(number)).write_bytes(message(number))
        options = [f"--siteconfigpath={site.site}", f"--configpath={site.rules}", "-p", os.devnull]
        line = ["sa-learn", "-L", *options, f"--{label}", folder]
        env = os.environ | {"SPAMTUNE_RESCAN": "1"}
        subprocess.run(line, check=True, capture_output=True, env=env)


def deliver(site, spamd, numbers, strip, when=None):
    """Returns how many spams were missed."""
    missed = 0
    for number in numbers:
        for label in ("ham", "spam"):
            mail = message(number, spam=label == "spam", delivered=when)
            delivered = spamd.deliver(mail)
            site.file(label, number, mail if strip else delivered)
            missed += label == "spam" and b"X-Spam-Status: No" in delivered
    return missed


def wait_for_retune(site, daemon, messages):
    def is_done():
        outcome, state = load_outcome(site.state), load_daemon_state(site.state)
        is_idle = state.activity == "watching"
        return outcome and outcome.ham + outcome.spam == messages and is_idle

    daemon.wait_for(is_done)


def next_proposal(site, daemon, unlike=None):
    def proposal():
        found = load_proposal(site.state)
        return found if found and found.fingerprint != unlike else None

    return daemon.wait_for(proposal)


@pytest.mark.parametrize("source", ["plug-in", "headers"])
def test_a_blocklist_hit_at_delivery_becomes_a_changed_verdict(networked, source):
    site, has_plugin = networked, source == "plug-in"
    if has_plugin:
        site.install_plugin()
    else:
        site.configure(live={"trusted_hosts": [HOST]})
    options = unprivileged(site)
    start_bayes(site)
    with (
        running_spamd(site.site, rules_dir=site.rules, network=True) as spamd,
        running_daemon(site, **options) as daemon,
    ):
        assert Path(f"/proc/{daemon.process.pid}").stat().st_uid != 0
        deliver(site, spamd, range(MESSAGES), strip=has_plugin)
        wait_for_retune(site, daemon, 2 * MESSAGES)
        status = site.status()
        assert status["proposal"], status["reason"]
        proposal = next_proposal(site, daemon)
        assert 3 in proposal.score_sets
        assert proposal.tuning.scores["RCVD_IN_BL"][3] > 2.5
        if has_plugin:
            daemon.wait_for(lambda: read_status(site.config).shadow)
            shadow = site.status()["proposal"]["shadow"]
            assert (shadow["scans"], shadow["flagged"]) == (2 * MESSAGES, 0)
            assert MESSAGES * 0.8 < shadow["newly_flagged"] <= MESSAGES

        before = spamd.check(NEW_SPAM)
        assert "RCVD_IN_BL" in before.hits and not before.is_spam
        site.run("apply", "--yes")
        assert spamd.check(NEW_SPAM).is_spam
        assert not spamd.check(NEW_HAM).is_spam
        assert "was applied" in site.status()["reason"]

        later = range(MESSAGES, MESSAGES + 10)
        missed = deliver(site, spamd, later, strip=has_plugin, when=time.time() + 1)
        wait_for_retune(site, daemon, 2 * MESSAGES + 20)
        drift = site.status()["drift"]
        assert drift["previous"]["false_negatives"] == 10
        assert drift["live"]["false_negatives"] == missed <= 3

        (site.rules / "update.cf").write_text("body PLEA /special offer/\nscore PLEA -2\n")
        assert "PLEA" in next_proposal(site, daemon, unlike=proposal.fingerprint).tuning.scores
        assert daemon.stop() == 0
