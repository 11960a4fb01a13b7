"""Notices: each kind goes out once, with figures and a command, and with nobody else's text."""

import email
import os
from dataclasses import replace

import pytest

from spamtune.config import Config, Notices
from spamtune.daemon.notices import FAILING_SECONDS, send_news
from spamtune.deploy import history
from spamtune.errors import SpamtuneError
from spamtune.model import DaemonState, Drift, Errors, Label, Outcome, Proposal, Trial, Tuning
from spamtune.store import results
from spamtune.store.codec import encode
from spamtune.store.results import save_proposal
from spamtune.store.state import daemon_lock

NOW = 1_800_000_000
TUNING = Tuning(5, {"PILLS": (3, 3, 3, 3)})
GOOD, BAD = Errors(200, 100, 0, 7), Errors(200, 100, 9, 41)


@pytest.fixture
def config(tmp_path, monkeypatch):
    """With a sendmail that keeps what it is given."""
    for name in ("bin", "sent", "site/spamtune-history"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "bin/sendmail").write_text(
        f'#!/bin/sh\ncd {tmp_path}/sent && {{ echo "X-Arguments: $*"; cat; }} > $(ls | wc -l)\n'
    )
    (tmp_path / "bin/sendmail").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "notices"))
    return Config(site_dir=tmp_path / "site", state_dir=tmp_path / "state")


@pytest.fixture
def running(config):
    with daemon_lock(config.state_dir):
        yield


def news(config, now=NOW):
    """Each new message as one line."""
    send_news(config, now)
    lines = []
    for path in sorted((config.state_dir.parent / "sent").iterdir()):
        message = email.message_from_bytes(path.read_bytes())
        assert message["X-Arguments"].endswith("-- root") and message["Auto-Submitted"]
        lines.append(" ".join(f"{message['Subject']} {message.get_payload()}".split()))
        path.unlink()
    return lines


def propose(config, created=NOW, live=BAD, **traits):
    trial = Trial(1, stock=BAD, live=live, proposed=GOOD, front=(), guards=())
    outcome = Outcome(created, "auto", 9, 200, 100, (trial,), None, ("From: a stranger",))
    results.save_outcome(config.state_dir, outcome)
    save_proposal(config.state_dir, Proposal(TUNING, "rules", (1,), created, **traits))


def record(config, number, **traits):
    entry = history.Entry(number, "apply", NOW, "local.cf", None, TUNING, True, "", NOW)
    history.entry_path(config, number).write_bytes(encode(replace(entry, **traits)))


def test_a_waiting_proposal_is_news_once_until_the_admin_acts(config, running):
    assert news(config) == []
    propose(config)
    (notice,) = news(config)
    assert "lose 0 of 200 good messages and miss 7 of 100 spams" in notice
    assert "old ones lose 9 and miss 41" in notice and notice.endswith("sudo spamtune apply")
    assert "stranger" not in notice
    propose(config, NOW + 1)
    assert news(config) == []
    record(config, 1, proposal_created=NOW + 1)
    assert news(config) == []
    propose(config, NOW + 2)
    assert len(news(config)) == 1


def test_tuned_live_scores_are_not_the_only_yardstick(config, running):
    propose(config, live=Errors(200, 100, 0, 2))
    (notice,) = news(config)
    assert "flatters them. The stock scores lose 9 and miss 41." in notice


def test_a_proposal_without_figures_is_news_too_and_teaching_is_named(config, running):
    save_proposal(config.state_dir, Proposal(TUNING, "rules", (), NOW, {"ab": Label.HAM}))
    (notice,) = news(config)
    assert "scores for 1 rule." in notice and "teaches Bayes 1 message, which cannot" in notice


def test_scores_that_the_site_does_not_use_are_no_news(config, running):
    propose(config, is_local_only=True)
    assert news(config) == []


def test_an_automatic_apply_its_harm_and_its_rollback(config, running):
    propose(config)
    record(config, 1, automatic=True)
    (notice,) = news(config)
    assert "was applied" in notice and "miss 7 of 100" in notice
    results.save_drift(config.state_dir, Drift(1, BAD, GOOD, BAD, Errors(200, 100, 0, 0)))
    (notice,) = news(config)
    assert "lose 9 of 200" in notice and notice.endswith("sudo spamtune rollback")
    record(config, 2, action="rollback", undoes=1, after=None, automatic=True)
    (notice,) = news(config)
    assert "undid change 1" in notice
    assert news(config) == []


def test_a_daemon_that_keeps_failing_is_reported_without_its_words(config, running):
    def fail(reason):
        results.save_daemon_state(config.state_dir, DaemonState(retune_failure=reason))

    fail("Subject: private")
    assert news(config) == []
    fail(None)
    assert news(config, NOW + FAILING_SECONDS) == []
    fail("Subject: private")
    assert news(config, NOW + 2 * FAILING_SECONDS) == []
    (notice,) = news(config, NOW + 3 * FAILING_SECONDS)
    assert "is failing" in notice and "private" not in notice
    assert news(config, NOW + 99 * FAILING_SECONDS) == []


def test_a_daemon_that_a_bad_config_keeps_down_is_reported(config, spamtune, tmp_path):
    assert news(config, 1000) == []
    (tmp_path / "bad.yaml").write_text("no_such_key: 1\n")
    assert "no_such_key" in spamtune("notify", "--config", tmp_path / "bad.yaml", status=2).stderr
    assert "the daemon is down" in (tmp_path / "sent/0").read_text()


def test_a_notice_that_sendmail_refuses_is_sent_later(config, running, tmp_path):
    propose(config)
    assert news(replace(config, notices=Notices(to=()))) == []
    (tmp_path / "sent").rmdir()
    with pytest.raises(SpamtuneError, match="did not take the notice"):
        send_news(config, NOW)
    (tmp_path / "sent").mkdir()
    assert len(news(config)) == 1
