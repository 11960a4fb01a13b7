"""The daemon as a process. With so little mail, each retune ends quickly with no proposal."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from spamtune.mail import messages
from spamtune.model import Label, Tuning
from spamtune.siteconf.block import render
from spamtune.siteconf.site import read_site
from spamtune.store.database import open_database
from spamtune.store.results import load_daemon_state
from tests.support.dovecot import PASSWORD, running_dovecot
from tests.support.mailboxes import delivered, file_in, move
from tests.support.service import PATIENCE, message, running_daemon, wait_for

pytestmark = pytest.mark.needs("spamassassin")

RETUNED = "retuned in"


def has_mail(daemon, ham, spam):
    daemon.wait_for(
        lambda: daemon.log.rpartition("labelled mail: ")[2].startswith(f"{ham} ham, {spam} spam")
    )


def wait_until_idle(site, daemon):
    def is_idle():
        state = load_daemon_state(site.state)
        return state.tuned and state.next_retune is None and not daemon.children

    daemon.wait_for(is_idle)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def stalled_retune(site, daemon):
    """The pid of a retune that can get no further than its config file, which is now a pipe."""
    daemon.wait_for_line("started")
    site.config_file.unlink()
    os.mkfifo(site.config_file)
    daemon.wait_for_line("retuning")
    return daemon.wait_for(lambda: next(filter(is_retune, daemon.children), None))


def is_retune(pid):
    try:
        return b"\0tune\0" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def test_mail_is_followed_through_copies_renames_and_vanishing_folders(site):
    site.configure(daemon={"quiet_seconds": 3})
    for name in ("new", "cur", "tmp"):
        (site.ham / name).mkdir()
    with running_daemon(site) as daemon:
        has_mail(daemon, 0, 0)
        (site.ham / "tmp/1").write_bytes(message(1))
        (site.ham / "tmp/1").rename(site.ham / "new/1")
        site.file("spam", "slow", message(2)[:-100])
        has_mail(daemon, 1, 1)
        (site.ham / "new/1").rename(site.ham / "cur/1:2,S")
        with (site.spam / "slow").open("ab") as file:
            file.write(message(2)[-100:])
        site.file("spam", "other", message(3))
        has_mail(daemon, 1, 2)
        shutil.rmtree(site.spam)
        daemon.wait_for_line("does not exist")
        site.spam.mkdir()
        daemon.wait_for(lambda: not load_daemon_state(site.state).notes)
        (site.ham / "cur/1:2,S").rename(site.spam / "moved")
        has_mail(daemon, 0, 3)
        assert daemon.stop() == 0
    with open_database(site.state) as database:
        stored = {messages.read_bytes(database, m.key) for m in messages.current_mail(database)}
    assert stored == {message(1), message(2), message(3)}


def test_polling_finds_what_no_event_tells_of(site):
    site.configure(folders={"spam": [f"{site.root}/users/*/.Junk"]}, daemon={"poll_seconds": 1})
    (site.root / "users/ann").mkdir(parents=True)
    with running_daemon(site) as daemon:
        wait_until_idle(site, daemon)
        (site.root / "users/ann/.Junk/cur").mkdir(parents=True)
        (site.root / "users/ann/.Junk/cur/1").write_bytes(message(1))
        has_mail(daemon, 0, 1)


@pytest.mark.needs("dovecot", "openssl")
def test_mailboxes_are_watched_on_disk_and_polled_over_imap(site):
    password = site.root / "password"
    password.touch(0o600)
    password.write_text(PASSWORD)
    local = file_in(site.root / "bob", "", 1)
    with running_dovecot(["ann"]) as server, server.as_user("ann") as client:
        client.append("INBOX", delivered(2), ["\\Seen"])
        mailboxes = [f"imaps://ann@localhost:{server.tls_port}", str(site.root / "bob")]
        imap = {"password_file": str(password), "ca_file": str(server.ca_file)}
        site.configure(folders={"mailboxes": mailboxes, "imap": imap})
        with running_daemon(site) as daemon:
            has_mail(daemon, 2, 0)
            client.select_folder("INBOX")
            client.move([1], "Sothach")
            move(local, site.root / "bob", ".Junk")
            has_mail(daemon, 0, 2)
            daemon.wait_for_line(RETUNED)
            assert PASSWORD not in daemon.log


def test_one_retune_follows_each_real_change_and_none_follows_our_own_block(site):
    for number in range(5):
        site.file("ham", number, message(number))
    with running_daemon(site) as daemon:
        daemon.wait_for_line(RETUNED)
        wait_until_idle(site, daemon)
        tuned = load_daemon_state(site.state).tuned
        assert "more" in site.status()["reason"]

        text = render(Tuning(5, {"OFFER": (2, 2, 2, 2)}), read_site(site.config).stock_rules)
        site.add_lines("# a comment\n" + text)
        assert read_site(site.config).live.scores
        site.file("spam", "empty", b"")  # its note shows that a survey has seen the block
        daemon.wait_for_line("Skipped")
        wait_until_idle(site, daemon)
        assert load_daemon_state(site.state).tuned == tuned

        (site.rules / "update.cf").write_text("body NEW /new/\n")
        daemon.wait_for_line(RETUNED, times=2)
        assert daemon.stop() == 0
        assert daemon.log.count("retuning") == 2


def test_a_label_changed_by_another_process_brings_a_retune(site):
    site.configure(daemon={"poll_seconds": 2})
    site.file("ham", "one", message(1))
    with running_daemon(site) as daemon:
        daemon.wait_for_line(RETUNED)
        with open_database(site.state) as database:
            messages.relabel(database, messages.current_mail(database)[0].key, Label.SPAM)
        has_mail(daemon, 0, 1)
        daemon.wait_for_line(RETUNED, times=2)


def test_a_restart_finishes_pending_work_and_repeats_none(site):
    site.file("ham", "one", message(1))
    with running_daemon(site) as daemon:
        retune = stalled_retune(site, daemon)
    wait_for(lambda: not is_alive(retune))  # a killed daemon takes its children along
    site.config_file.unlink()
    site.configure()
    with running_daemon(site) as daemon:
        daemon.wait_for_line(RETUNED)
        wait_until_idle(site, daemon)
    with running_daemon(site) as daemon:
        has_mail(daemon, 1, 0)
        wait_until_idle(site, daemon)
        assert daemon.stop() == 0
        assert "retuning" not in daemon.log


def test_stopping_cancels_a_retune(site):
    with running_daemon(site) as daemon:
        retune = stalled_retune(site, daemon)
        assert daemon.stop() == 0
        assert not is_alive(retune)
    assert load_daemon_state(site.state).tuned == ""


def test_a_retune_that_is_killed_harms_nothing(site):
    with running_daemon(site) as daemon:
        os.kill(stalled_retune(site, daemon), signal.SIGKILL)
        daemon.wait_for_line("ended by a signal")
        site.file("ham", "one", message(1))
        has_mail(daemon, 1, 0)


def test_a_failing_retune_is_explained_and_mending_the_rules_ends_it(site):
    site.file("ham", "one", message(1))
    (site.site / "broken.cf").write_text("score OFFER many\n")
    with running_daemon(site) as daemon:
        daemon.wait_for(lambda: load_daemon_state(site.state).retune_failure)
        status = site.status()
        assert "fails lint" in status["reason"]
        assert status["messages"]["ham"] == 1
        (site.site / "broken.cf").write_text("score OFFER 2\n")
        daemon.wait_for_line(RETUNED)
        daemon.wait_for(lambda: not load_daemon_state(site.state).retune_failure)


def test_sighup_takes_a_good_config_and_survives_a_bad_one(site):
    (site.root / "more").mkdir()
    site.file("more", "one", message(1))
    with running_daemon(site) as daemon:
        has_mail(daemon, 0, 0)
        site.config_file.write_text("fodlers: {}\n")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_line("keeping the old config")
        site.file("spam", "two", message(2))
        has_mail(daemon, 0, 1)
        site.configure(folders={"ham": [str(site.more)]})
        daemon.process.send_signal(signal.SIGHUP)
        has_mail(daemon, 1, 1)


def test_systemd_hears_ready_status_watchdog_and_stopping(site):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(site.root / "notify"))
        systemd.settimeout(PATIENCE)

        def hear(text):
            while text not in systemd.recv(4096).decode():
                pass

        env = {"NOTIFY_SOCKET": str(site.root / "notify"), "WATCHDOG_USEC": "600000"}
        with running_daemon(site, env=env) as daemon:
            for text in ("READY=1", "STATUS=retuning", "WATCHDOG=1", "WATCHDOG=1"):
                hear(text)
            daemon.process.send_signal(signal.SIGHUP)
            hear("RELOADING=1")
            hear("READY=1")
            daemon.process.terminate()
            hear("STOPPING=1")
            assert daemon.process.wait(PATIENCE) == 0


def test_one_daemon_runs_on_a_state_directory_and_stays_light(site):
    with running_daemon(site) as daemon:
        daemon.wait_for_line(RETUNED)
        assert "already running" in site.run("daemon", status=1).stderr
        assert site.status()["daemon"]["running"]
        assert "numpy" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
    assert not site.status()["daemon"]["running"]


def test_without_folders_it_says_what_to_set(spamtune):
    assert "folders.ham" in spamtune("daemon", status=2).stderr
