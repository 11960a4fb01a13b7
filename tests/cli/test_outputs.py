"""What every command does with its outputs, its empty arguments and its failures."""

import json
import os
import signal
import stat
import subprocess
import sys
from itertools import count

import pytest

from tests.support.mail import mbox, message, put
from tests.support.service import wait_for
from tests.support.small_site import small_site

pytestmark = pytest.mark.needs("spamassassin")

MASS_CHECK = b"Y  7 /their/spam/1 PILLS time=1700000000,scantime=0,format=f,reuse=no,set=0\n"
QUICK_STUDY = ("--algorithms=logistic", "--runs=1", "--folds=2")
WRITERS = [
    ("scan", "--ham-log"),
    ("scan", "--spam-log"),
    ("tune", "--output"),
    ("prune", "--output"),
    ("report", "--output"),
    ("demo", "--output"),
]
SECRETS = ("eve-secret", "Secret plan", "secret-folder", "secret-letter")


@pytest.fixture
def site():
    with small_site() as made:
        yield made


@pytest.fixture
def mail(site):
    """Options that name mail in which every address, subject and path is among SECRETS."""
    for number in range(120):
        label, body = ("spam", "pills offer") if number % 2 else ("ham", "minutes")
        data = message(number, subject=f"Secret plan {number}", author=f"a@eve-secret{number}.org")
        name = f"{label}/secret-folder/secret-letter{number}"
        put(site.root / name, data + f"{body}\n".encode())
    return ("--ham", site.root / "ham/secret-folder", "--spam", site.root / "spam/secret-folder")


@pytest.mark.parametrize(("command", "option"), WRITERS)
def test_no_output_replaces_a_foreign_file_or_an_input(site, command, option):
    theirs = put(site.root / "theirs", MASS_CHECK)
    assert "--force" in site.run(command, option, theirs, status=2).stderr
    (site.root / "link").symlink_to(site.local_cf)
    for path in (site.local_cf, site.config_file, site.root / "link"):
        before = path.read_bytes()
        site.run(command, option, path, "--force", status=2)
        assert path.read_bytes() == before
    assert theirs.read_bytes() == MASS_CHECK


@pytest.mark.parametrize("given", ["good/box", "good", "go*", "configured", "remembered"])
def test_not_even_force_replaces_the_mail_that_is_read(site, given):
    box = put(site.root / "good/box", content := mbox([message(1), message(2)]))
    options = ["--ham", site.root / given]
    if given == "configured":
        options = site.configure(folders={"ham": ["good"]}) or []
    elif given == "remembered":
        options = site.run("scan", "--ham", box.parent) and []
    failure = site.run("scan", *options, "--ham-log", box, "--force", status=2).stderr
    assert "spamtune reads" in failure
    assert box.read_bytes() == content


@pytest.mark.parametrize(
    ("command", "option", "name"),
    [("scan", "--ham-log", "a.log"), ("scan", "--ham-log", "a.gz"), ("report", "-o", "a.html")],
)
def test_force_replaces_a_foreign_file_and_its_own_needs_none(site, command, option, name):
    put(site.root / "ham/1", message(1))
    put(site.root / "spam/1", message(2))
    output = put(site.root / name, MASS_CHECK)
    line = (command, "--ham", site.root / "ham", "--spam", site.root / "spam", option, output)
    site.run(*line, "--force")
    assert output.read_bytes() != MASS_CHECK
    site.run(*line, "--state-dir", site.root / "another")


def test_a_study_is_private_and_replaces_only_its_own_files(site, mail):
    theirs = put(site.root / "study/summary.csv", b"name,salary\n")
    line = ("compare", *mail, *QUICK_STUDY, "--output", theirs.parent)
    assert "--force" in site.run(*line, status=2).stderr
    assert theirs.read_bytes() == b"name,salary\n"
    site.run(*line, "--force")
    assert {stat.S_IMODE(path.stat().st_mode) for path in theirs.parent.iterdir()} == {0o600}
    site.run(*line)


def test_a_redacted_report_names_nobody_through_the_sites_rules(site, mail):
    rule = "body BOSS /minutes/\ndescribe BOSS From Eve Secret\ndescribe PILLS By eve@secret.org\n"
    (site.site / "eve-secret@example.org.cf").write_text(rule)
    site.run("report", *mail, "--redact", "-o", site.root / "page.html")
    page = (site.root / "page.html").read_text()
    assert "BOSS" in page
    assert "secret" not in page.lower()


@pytest.mark.parametrize(
    "line",
    ["scan --ham", "tune --spam", "tune --mailbox", "tune --ham-log", "report -o", "explain"],
)
def test_an_empty_word_is_not_the_working_directory(site, line):
    put(site.root / "here/1", message(1))
    assert "empty" in site.run(*line.split(), "", cwd=site.root / "here", status=2).stderr


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("tune --ham absent", 2),
        ("tune --no-such-option", 2),
        ("tune --jobs 0", 2),
        ("tune", 3),
        ("scan", 1),
        ("apply --yes", 3),
        ("rollback", 1),
        ("forget", 2),
        ("daemon", 2),
        ("status --config absent", 2),
    ],
)
def test_a_failure_prints_one_json_document(site, line, status):
    answer = site.json(*line.split(), status=status)
    assert answer.get("error") or answer["reason"]
    assert answer.get("exit_status", status) == status


# --- Nothing private outlives `forget --all`.

# Runs the real command, and kills it just before its Nth change to a file.
KILLED = """
import os, signal, sys
from spamtune.cli import main
left = {step}

def hook(event, arguments):
    global left
    if event in ("os.rename", "os.remove") and {name!r} in str(arguments):
        if (left := left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(hook)
main()
"""


def killed(site, *line, step=1, name=""):
    script = KILLED.format(step=step, name=name)
    return site.run(*line, status=None, python=("-c", script)).returncode == -signal.SIGKILL


def traces(*directories):
    spellings = [word.encode(code) for word in SECRETS for code in ("ascii", "utf-32-le")]
    files = (path for directory in directories for path in directory.rglob("*") if path.is_file())
    return [path.name for path in files if any(map(path.read_bytes().__contains__, spellings))]


def test_forget_all_leaves_no_trace_in_any_file_wherever_it_is_killed(site, mail):
    out = put(site.root / "out/mine.txt", b"Mine").parent
    mail = (*mail, "--mailbox", site.root / "ham")
    site.run("scan", *mail, "--ham-log", out / "ham.log", "--spam-log", out / "spam.log")
    site.run("tune", *mail, "--fair-sample", status=None)
    site.run("compare", *mail, *QUICK_STUDY, "--output", out / "study")
    for path in (out / "page.html", site.state / "other.html"):
        site.run("report", "-o", path)
    assert killed(site, "report", "-o", out / "half.html", name="half.html")
    assert killed(site, "report", name="report.html")
    put(site.state / "daemon.json", json.dumps({"notes": ["Skipped secret-letter1"]}).encode())
    put(site.state / "spamtune.db.damaged-1", (site.state / "spamtune.db").read_bytes())
    assert {"spamtune.db", "ham.log", "results.json", "page.html"} <= {*traces(site.state, out)}
    before = {path: path.read_bytes() for d in (site.state, out) for path in d.rglob("*.*")}
    for step in count(1, 3):
        for path, data in before.items():
            path.write_bytes(data)
        was_killed = killed(site, "forget", "--all", "--yes", step=step)
        if was_killed:
            site.run("forget", "--all", "--yes")
        assert traces(site.state, out) == []
        if not was_killed:
            break
    assert step > 7
    assert (out / "mine.txt").read_bytes() == b"Mine"


@pytest.mark.parametrize("end", [signal.SIGHUP, signal.SIGKILL])
def test_mail_given_to_a_rival_does_not_stay_behind(site, mail, monkeypatch, end):
    scratch, started = site.root / "tmp", site.root / "started"
    scratch.mkdir()
    put(site.bin / "bogofilter", b"#!/bin/sh\ntouch %b\nsleep 60\n" % bytes(started)).chmod(0o755)
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("PATH", f"{site.bin}:{os.environ['PATH']}")
    by_default = "import signal as s, spamtune.cli as c; s.signal(s.SIGHUP, s.SIG_DFL); c.main()"
    line = [sys.executable, "-c", by_default, "compare", "--config", site.config_file, *mail]
    line += ["--algorithms=", "--rivals=bogofilter", "--folds=2"]
    with subprocess.Popen(line, start_new_session=True) as process:
        try:
            wait_for(lambda: started.exists() or process.poll() is not None)
            assert traces(scratch)
        finally:
            os.killpg(process.pid, end)
    if end == signal.SIGKILL:
        site.run("forget", "--all", "--yes")
    assert traces(scratch) == []
