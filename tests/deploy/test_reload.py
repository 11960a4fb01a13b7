"""A real spamd picks up the scores, and no other service is touched."""

import json
import os
import random
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from string import ascii_lowercase

import pytest

from spamtune.deploy.handover import is_allowed
from spamtune.spamassassin import hosts
from tests.support.small_site import mail, small_site
from tests.support.spamd import free_port, running_spamd

pytestmark = pytest.mark.needs("spamassassin", "spamd", "spamc")
SPAM = mail("buy pills")


def unit(name, pid, command="/usr/sbin/spamd $OPTIONS", state="active"):
    start = f"{{ path=/usr/sbin/x ; argv[]={command} ; ignore_errors=no }}"
    return f"MainPID={pid}\nExecStart={start}\nId={name}\nActiveState={state}\n\n"


def restarts(server):
    return server.log.read_text().count("hit by SIGHUP")


def write_labelled_mail(site):
    rng = random.Random(1)
    for number in range(600):
        label = ("ham", "spam")[number % 2]
        words = " ".join("".join(rng.choices(ascii_lowercase, k=7)) for _ in range(40))
        received = (
            f"Received: from a.example by mx.example.org; {number // 24 + 1} Jan 2024 "
            f"{number % 24:02}:00:00 +0000\n"
        )
        body = f"{words} {'an offer of pills' if label == 'spam' else 'the minutes'}"
        (site.root / label).mkdir(exist_ok=True)
        (site.root / label / f"{number}.eml").write_bytes(mail(body, number, received))


def test_tune_and_apply_make_spamd_flag_a_spam_and_rollback_undoes_it(site):
    write_labelled_mail(site)
    spam = mail("an offer of pills")
    original = site.local_cf.read_bytes()
    with running_spamd(site.site, rules_dir=site.rules) as server:
        assert not server.check(spam).is_spam
        site.run("tune", "--ham", site.root / "ham", "--spam", site.root / "spam", "--score-set=0")
        assert f"process {server.process.pid}" in site.run("apply", "--yes").stdout
        assert server.check(spam).is_spam
        assert not server.check(mail("the minutes")).is_spam
        site.run("rollback", "--yes")
        assert site.local_cf.read_bytes() == original
        assert server.check(spam).score == 2.5


@contextmanager
def streams_of_spam(*options):
    """Yields a list of what each message came back as."""
    line = ["spamc", "-F", os.devnull, *options]
    results, over = [], threading.Event()

    def stream():
        while not over.wait(0.05):
            results.append(subprocess.run(line, input=SPAM, capture_output=True).stdout)

    with ThreadPoolExecutor(3) as clients:
        for _ in range(3):
            clients.submit(stream)
        try:
            yield results
        finally:
            over.set()


SLOW_PLUGIN = """package Slow;
use parent 'Mail::SpamAssassin::Plugin';
sub check_start { select undef, undef, undef, 0.05; 1 }
1;
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may hold another process's sockets")
@pytest.mark.parametrize("over", ["TCP", "a UNIX socket"])
def test_no_mail_passes_unscanned_while_spamd_reloads(site, over):
    (site.site / "Slow.pm").write_text(SLOW_PLUGIN)
    (site.site / "slow.cf").write_text("loadplugin Slow Slow.pm\n")
    site.propose()
    path = site.bayes / "spamd.sock"
    with running_spamd(site.site, f"--socketpath={path}", rules_dir=site.rules) as server:
        tcp = ["-d", "127.0.0.1", "-p", str(server.port)]
        with streams_of_spam(*(tcp if over == "TCP" else ["-U", path])) as results:
            site.run("apply", "--yes")
        assert server.check(SPAM).score == 5.5
    scores = {re.search(rb"score=([\d.]+)|$", result)[1] for result in results}
    assert scores - {b"5.5"} == {b"2.0"}
    assert sorted(site.bayes.glob("*.sock*")) == [path]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may hold another process's sockets")
def test_spamd_goes_on_if_spamtune_is_killed_while_it_is_paused(site):
    site.configure(apply={"reload_command": "kill -9 $PPID"})
    site.propose()
    with running_spamd(site.site, rules_dir=site.rules) as server:
        site.run("apply", "--yes", status=-signal.SIGKILL)
        assert server.check(SPAM).score == 2.0


@pytest.mark.parametrize(
    ("address", "is_let_in"),
    [("10.1.2.3", True), ("10.1.9.9", False), ("10.10.2.3", False), ("2001:db8::7", True)],
)
def test_only_clients_that_spamd_allows_are_relayed_from_other_hosts(address, is_let_in):
    allowed = ["!10.1.9.0/24", "10.1.", "[2001:db8::]/32", "192.0.2.1"]
    assert is_allowed(address, allowed) == is_let_in


def test_only_the_spamd_of_this_site_is_reloaded(site):
    with (
        small_site() as other,
        running_spamd(other.site, rules_dir=other.rules) as bystander,
        running_spamd(site.site, rules_dir=site.rules) as server,
    ):
        (site.bin / "units").write_text(
            unit("spamd.service", bystander.process.pid) + unit("amavis.service", 0, "amavisd")
        )
        connections = bystander.log.read_text().count("connection from")
        site.propose()
        site.run("apply", "--yes")
        assert server.check(SPAM).score == 5.5
        assert (restarts(server), restarts(bystander), site.systemctl_calls()) == (1, 0, [])
        assert bystander.log.read_text().count("connection from") == connections
        site.run("rollback", "--yes", "--no-reload")
        assert restarts(server) == 1


def test_a_unit_is_reloaded_through_systemctl_once_under_all_its_names(site):
    with running_spamd(site.site, rules_dir=site.rules) as server:
        idle = unit("spampd.service", 0, f"x --siteconfigpath={site.site}", "inactive")
        (site.bin / "units").write_text(unit("spamd.service", server.process.pid) * 2 + idle)
        (site.bin / "action").write_text(f"kill -HUP {server.process.pid}\n")
        site.propose()
        assert site.json("apply", "--dry-run")["would_reload"] == ["spamd.service"]
        assert site.json("apply", "--yes")["reloaded"] == ["spamd.service"]
        assert site.systemctl_calls() == ["try-reload-or-restart spamd.service"]
        assert (server.check(SPAM).score, restarts(server)) == (5.5, 1)


def test_a_reload_that_spamd_never_notices_is_a_failure(site):
    site.configure(apply={"reload_command": "true", "reload_seconds": 1})
    original = site.local_cf.read_bytes()
    site.propose()
    with running_spamd(site.site, rules_dir=site.rules):
        assert "old configuration" in site.run("apply", "--yes", status=1).stderr
    assert site.local_cf.read_bytes() == original


def test_a_unit_that_does_not_come_back_is_a_failure(site):
    site.configure(apply={"reload_seconds": 1})
    (site.bin / "units").write_text(unit("amavis.service", 0, f"x --siteconfigpath={site.site}"))
    (site.bin / "action").write_text(f"rm -f {site.bin}/units\n")
    site.propose()
    failure = site.run("apply", "--yes", status=1).stderr
    assert "journalctl -u amavis.service" in failure and "check that mail is being" in failure
    verbs = [call.removesuffix(" amavis.service") for call in site.systemctl_calls()]
    assert verbs == ["try-restart", "reset-failed", "restart"]


def test_a_configured_probe_must_answer(site):
    probe = f"127.0.0.1:{free_port()}"
    site.configure(apply={"reload_command": "true", "probe": probe, "reload_seconds": 1})
    site.propose()
    assert "does not answer" in site.run("apply", "--yes", status=1).stderr
    assert site.read().live.scores == {}


def test_the_machines_reload_command_is_not_run_for_another_site(site):
    site.propose()
    settings = json.loads(site.config_file.read_text())
    marker = site.root / "reloaded"
    site.configure(**settings | {"site_dir": "bin", "apply": {"reload_command": f"touch {marker}"}})
    as_default = (
        "import pathlib, spamtune.cli as c, spamtune.config_file as load;"
        f"load.DEFAULT_PATH = pathlib.Path({str(site.config_file)!r}); c.main()"
    )
    done = site.run("apply", "--yes", "--site-dir", site.site, python=("-c", as_default))
    assert "Applied" in done.stdout and not marker.exists()


def test_a_socket_is_probed_too(site):
    path = site.bayes / "spamd.sock"
    assert not hosts.answers(str(path))
    with running_spamd(site.site, f"--socketpath={path}", rules_dir=site.rules):
        assert hosts.answers(str(path))


@pytest.mark.parametrize(
    ("line", "address"),
    [
        ("--create-prefs --max-children 5 --helper-home-dir", ("localhost", "783")),
        ("-c -m5 -H -p 7830", ("localhost", "7830")),
        ("-i -A 10.0.0.0/8", ("localhost", "783")),
        ("--listen=0.0.0.0:1783", ("127.0.0.1", "1783")),
        ("-i [::1]:1783 -i 10.0.0.1", ("::1", "1783")),
        ("-i ::1 --port=784", ("::1", "784")),
        ("-i ssl:*:784 --socketpath /run/spamd.sock", "/run/spamd.sock"),
        ("--ssl", None),
    ],
)
def test_the_address_is_read_from_spamds_options(line, address):
    assert hosts.parse_options(line.split()).address == address
