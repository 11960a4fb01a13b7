"""Fail, interrupt and kill apply at every step that touches the site directory."""

import json
import os
import signal
import subprocess
from itertools import count

import pytest

from spamtune.deploy import history, transaction
from spamtune.files import TEMPORARY_SUFFIX
from spamtune.mail.intake import take_in
from spamtune.model import Inputs
from spamtune.siteconf.block import BEGIN
from spamtune.store.database import open_database
from tests.support.mail import put
from tests.support.small_site import mail

pytestmark = pytest.mark.needs("spamassassin")

# Runs the real command, with a fault at the given step: a write, a sync, or a program started.
FAULTY = """
import errno, os, signal, sys
from spamtune.cli import main

site, fault, left = {site!r}, {fault!r}, {step}

def is_step(event, arguments):
    if event == "subprocess.Popen":
        return os.path.exists(site + "/spamtune-history/pending.json")
    if event == "open" and not arguments[2] & (os.O_CREAT | os.O_DIRECTORY):
        return False
    changes = ("open", "os.rename", "os.link", "os.mkdir")
    return event in changes and str(arguments[0]).startswith(site)

def hook(event, arguments):
    global left
    if is_step(event, arguments) and (left := left - 1) == 0:
        print("FAULT", event, file=sys.stderr, flush=True)
        if fault == "full":
            raise OSError(errno.ENOSPC, "No space left on device")
        os.kill(os.getpid(), getattr(signal, fault))

sys.addaudithook(hook)
main()
"""


def runs_with_faults(site, command, fault):
    for step in count(1):
        script = FAULTY.format(site=str(site.site), fault=fault, step=step)
        result = site.run(command, "--yes", status=None, python=("-c", script))
        if "FAULT" not in result.stderr:
            assert result.returncode == 0 and step > 12
            return
        yield result


@pytest.fixture
def loaded(site):
    """The file as the scanner last loaded it."""
    copy = site.root / "loaded"
    copy.write_bytes(site.local_cf.read_bytes())
    site.configure(apply={"reload_command": f"cp {site.local_cf} {copy}"})
    site.propose()
    return copy


def leftovers(site):
    return [*site.site.rglob(f"*{TEMPORARY_SUFFIX}"), *site.site.rglob("pending.json")]


@pytest.mark.parametrize("fault", ["full", "SIGTERM"])
def test_a_failure_at_any_step_ends_with_the_old_file_or_a_finished_change(site, loaded, fault):
    old = site.local_cf.read_bytes()
    for result in runs_with_faults(site, "apply", fault):
        assert not leftovers(site), result.stderr
        assert loaded.read_bytes() == site.local_cf.read_bytes(), result.stderr
        if history.in_force(history.entries(site.config)):
            assert BEGIN in site.local_cf.read_text()
            site.run("rollback", "--yes")
        else:
            assert result.returncode == 1
        assert site.local_cf.read_bytes() == old, result.stderr


def test_a_kill_at_any_step_leaves_a_whole_file_and_the_next_run_cleans_up(site, loaded):
    old, seen = site.local_cf.read_bytes(), set()
    for result in runs_with_faults(site, "apply", "SIGKILL"):
        assert result.returncode == -signal.SIGKILL
        seen.add(site.local_cf.read_bytes())
        assert [path.name for path in site.site.glob("*.cf")] == ["local.cf"]
        site.run("rollback", "--yes", status=None)
        assert site.local_cf.read_bytes() == loaded.read_bytes() == old, result.stderr
        assert not leftovers(site)
    assert seen == {old, site.local_cf.read_bytes()}


def test_apply_after_a_kill_finishes_the_job(site):
    site.propose()
    site.configure(apply={"reload_command": "kill -KILL $PPID"})
    site.run("apply", "--yes", status=-signal.SIGKILL)
    assert "cut short" in site.run("history").stderr
    site.configure()
    assert "cut short" in site.run("apply", "--yes").stderr
    assert [entry.before for entry in history.entries(site.config)] == [None]
    assert site.local_cf.read_text().count(BEGIN) == 1


def test_rollback_after_a_kill_undoes_only_the_unfinished_apply(site):
    site.propose()
    site.run("apply", "--yes")
    first = site.local_cf.read_bytes()
    site.propose({"OFFER": (1.5, 0.6, 0.7, 0.8)})
    site.configure(apply={"reload_command": "kill -KILL $PPID"})
    site.run("apply", "--yes", status=-signal.SIGKILL)
    site.append("# written after the crash\n")
    site.configure()
    site.run("rollback", "--yes")
    assert site.local_cf.read_bytes() == first + b"# written after the crash\n"


@pytest.mark.parametrize(
    ("command", "complaint"),
    [("echo no such unit; false", "no such unit"), ("sleep 60", "did not reload in 1 seconds")],
)
def test_a_failed_reload_puts_the_old_file_back(site, command, complaint):
    old = site.local_cf.read_bytes()
    only_for_the_new = f"if grep -q PILLS {site.local_cf}; then {command}; fi"
    site.configure(apply={"reload_command": only_for_the_new, "reload_seconds": 1})
    site.propose()
    failure = site.run("apply", "--yes", status=1).stderr
    assert complaint in failure and "is as it was, and reloaded" in failure
    assert site.local_cf.read_bytes() == old
    assert history.entries(site.config) == []


def test_a_lost_terminal_puts_the_old_file_back(site):
    old = site.local_cf.read_bytes()
    site.propose()
    site.configure(apply={"reload_command": f"! grep -q PILLS {site.local_cf} || kill -HUP $PPID"})
    by_default = "import signal as s, spamtune.cli as c; s.signal(s.SIGHUP, s.SIG_DFL); c.main()"
    assert "interrupted" in site.run("apply", "--yes", status=1, python=("-c", by_default)).stderr
    assert site.local_cf.read_bytes() == old


def test_a_second_command_is_turned_away(site):
    site.propose()
    with transaction.exclusive(site.config, reload=False):
        for command in ("apply", "rollback"):
            assert "another spamtune" in site.run(command, "--yes", status=1).stderr
    site.run("apply", "--yes")


@pytest.mark.parametrize(
    ("file", "complaint"),
    [("site/local.cf", "edited meanwhile"), ("rules/10_rules.cf", "rules changed during")],
)
def test_an_edit_or_rule_update_while_the_admin_thinks_is_noticed(site, file, complaint):
    site.propose()
    script = (
        "import click, spamtune.cli as c;"
        f"click.confirm = lambda *a, **k: open({str(site.root / file)!r}, 'a')"
        ".write('body NEW /new/\\n'); c.main()"
    )
    assert complaint in site.run("apply", status=1, python=("-c", script)).stderr
    assert "body NEW" in (site.root / file).read_text()
    assert BEGIN not in site.local_cf.read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small file system")
def test_a_disk_that_fills_during_the_reload_still_gets_the_old_file_back(site):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    site.configure(apply={"reload_command": f"cat /dev/zero > {site.site}/filler"})
    site.propose()
    script = f"""
import os, sys
command = [sys.executable, "-m", "spamtune", *sys.argv[1:]]
os.execvp("unshare", ["unshare", "--mount", "sh", "-c", '''cd {site.root}; cp -a site copy
mount -t tmpfs -o size=128k tmpfs site && cp -a copy/. site && "$@"
cmp site/local.cf copy/local.cf && echo same''', "sh", *command])
"""
    result = site.run("apply", "--yes", python=("-c", script))
    assert "No space left" in result.stderr and "is as it was" in result.stderr
    assert result.stdout.endswith("same\n")


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[:30],
    "altered": lambda data: data.replace(b"admin", b"ADMIN"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("has_digest", [True, False])
def test_a_damaged_checkpoint_is_never_restored(site, damage, has_digest):
    old = site.local_cf.read_bytes()
    site.propose()
    site.run("apply", "--yes")
    new, checkpoint = site.local_cf.read_bytes(), history.checkpoint_path(site.config, 1)
    if not has_digest:  # as in format 1
        path = history.entry_path(site.config, 1)
        path.write_text(json.dumps(json.loads(path.read_text()) | {"digest_before": None}))
    checkpoint.write_bytes(DAMAGE[damage](old))
    assert "is damaged" in site.run("rollback", "--yes", status=1).stderr
    assert site.local_cf.read_bytes() == new
    checkpoint.write_bytes(old)
    site.run("rollback", "--yes")
    assert site.local_cf.read_bytes() == old


@pytest.fixture
def teaching(site):
    for number in range(4):
        put(site.root / "ham" / str(number), mail(f"hello {number}", number))
    with open_database(site.state) as database:
        intake = take_in(database, site.config, Inputs((site.root / "ham",)))
    site.propose(teach={each.key: each.label for each in intake.mail})


@pytest.mark.parametrize("full", ["spamtune-history/.", ".local.cf", "..local.cf"])
def test_a_full_disk_stops_apply_before_bayes_learns_or_else_that_is_said(site, teaching, full):
    script = FAULTY.format(site=f"{site.site}/{full}", fault="full", step=1)
    script = script.replace('"os.rename", "os.link", "os.mkdir"', '"only"')
    failure = site.run("apply", "--yes", status=1, python=("-c", script)).stderr
    assert "No space left" in failure and "is as it was" in failure
    is_last_step = full == ".local.cf"  # the room was there, and has gone since
    assert bool(list(site.bayes.iterdir())) == is_last_step
    assert ("Bayes has learned 4 new messages" in failure) == is_last_step
    assert not leftovers(site)
