import os
import random
import resource
import signal
import time
from contextlib import suppress

import pytest

from spamtune.daemon.status import prometheus_text, read_status
from spamtune.mail import messages
from spamtune.mail.clean import clean
from spamtune.store.database import damaged_copies, open_database
from spamtune.store.results import load_outcome, load_proposal
from tests.support.service import message, running_daemon

KILLS = 50
PITCH = "special offer: cash cash cash"


def stored_labels(site):
    with open_database(site.state) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        mail = messages.current_mail(database)
        assert all(clean(messages.read_bytes(database, m.key)).key == m.key for m in mail)
    return {m.key: m.label.value for m in mail}


def file_mail(site, number, labels):
    for label in ("ham", "spam"):
        mail = message(number, spam=label == "spam", text=PITCH * (label == "spam"))
        site.file(label, f"{label}{number}", mail)
        labels[clean(mail).key] = label


def time_of(daemon, start, end):
    daemon.wait_for(start)
    started = time.monotonic()
    daemon.wait_for(end)
    return time.monotonic() - started


@pytest.mark.needs("spamassassin")
def test_fifty_kills_during_intake_and_retuning_lose_no_label(site):
    rng = random.Random(4)
    site.configure(score_set=0, daemon={"quiet_seconds": 0})
    site.add_lines("score OFFER 4\n")
    labels = {}
    for number in range(100):
        file_mail(site, number, labels)

    # An undisturbed run says how long each job lasts here, so that the kills fall inside them.
    with running_daemon(site) as daemon:
        phases = [lambda: daemon.children, lambda: "retuning" in daemon.log]
        lengths = [
            time_of(daemon, phases[0], lambda: "labelled mail" in daemon.log),
            time_of(daemon, phases[1], lambda: "retuned in" in daemon.log),
        ]

    for kill in range(KILLS):
        taken_in = stored_labels(site)
        for number in range(100 + kill * 4, 104 + kill * 4):
            file_mail(site, number, labels)
        # Mail that has been taken in may be deleted, or filed the other way, without loss.
        deleted, moved = rng.sample(sorted(site.ham.iterdir()), 2)
        if clean(deleted.read_bytes()).key in taken_in:
            deleted.unlink()
        if kill % 10 == 0 and (key := clean(moved.read_bytes()).key) in taken_in:
            moved.rename(site.spam / moved.name)
            labels[key] = "spam"
        with running_daemon(site) as daemon:
            daemon.wait_for(phases[kill % 2])
            time.sleep(rng.uniform(0, lengths[kill % 2]))
            for child in daemon.children:
                with suppress(ProcessLookupError):
                    os.killpg(child, signal.SIGKILL)
        assert stored_labels(site).keys() >= taken_in.keys()
        assert load_outcome(site.state)
        load_proposal(site.state)  # raises if it is damaged

    file_mail(site, 1000, labels)
    with running_daemon(site) as daemon:
        daemon.wait_for_line("retuned in")
    assert stored_labels(site) == labels
    outcome = load_outcome(site.state)
    assert outcome.ham + outcome.spam == len(labels)
    assert load_proposal(site.state), outcome.reason
    assert not damaged_copies(site.state)


def test_a_daemon_that_cannot_write_says_so_and_recovers(site):
    with running_daemon(site) as daemon:
        daemon.wait_for_line("labelled mail")
        usual = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        site.file("ham", 1, message(1))

        def is_failing():
            return "spamtune_daemon_failing 1" in prometheus_text(read_status(site.config), 9)

        daemon.wait_for(is_failing)
        assert "cannot write" in site.run("status").stdout.replace("\n", " ")
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, usual)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for(lambda: not is_failing())
