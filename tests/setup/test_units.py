"""The units are valid and tight, and still let mail and records through."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from spamtune.files import shipped_directory
from spamtune.spamassassin.learning import BACKUP_SOCKET

SHIPPED = shipped_directory("systemd")
SPAMD_UNIT = Path("/lib/systemd/system/spamd.service")
pytestmark = pytest.mark.needs("systemd-analyze")


def analyze(*arguments):
    result = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    assert result.returncode == 0 and "spamtune" not in result.stderr, result.stderr
    return result.stdout


def check_units(directory):
    analyze(
        "verify",
        *directory.glob("*.service"),
        *directory.glob("*.timer"),
        *directory.glob("*.socket"),
    )
    rating = analyze("security", "--offline=true", directory / "spamtune.service")
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", rating)[1]) <= 2.0


def test_the_shipped_units():
    check_units(SHIPPED)


def test_the_installed_units_at_their_most_open(root, init):
    (root / "etc/spamtune").mkdir()
    (root / "etc/spamtune/spamtune.yaml").write_text(
        "folders: {ham: /home/a, spam: /tmp/b}\nstate_dir: /srv/s t\nnetwork: {enabled: true}\n"
    )
    init("--yes")
    check_units(root / "etc/systemd/system")


def test_bayes_in_redis_leaves_the_daemon_without_a_network(root, init):
    (root / "etc/spamassassin/local.cf").write_text("bayes_store_module X::Redis\n")
    init("--yes")
    units = root / "etc/systemd/system"
    assert "PrivateNetwork=yes" in (units / "spamtune.service").read_text()
    assert f"ListenStream={BACKUP_SOCKET}\n" in (units / "spamtune-bayes.socket").read_text()


def run_confined(root, unit, user, script):
    """Run `script` in `root`, with the mounts and umask that systemd.exec(5) gives the unit."""
    settings = dict(line.split("=", 1) for line in re.findall(r"(?m)^\w+=.*", unit.read_text()))
    assert not settings.keys() & {"ReadOnlyPaths", "InaccessiblePaths", "TemporaryFileSystem"}
    protected = {"strict": ".", "full": "etc"}[settings["ProtectSystem"]]
    mounts = [f"mount --bind -o ro {root}/{protected} {root}/{protected}"]
    if name := settings.get("StateDirectory"):
        state = f"{root}/var/lib/{name}"
        mounts += [f"mount --bind {state} {state}", f"mount -o remount,bind,rw {state}"]
    account = re.search(rf"(?m)^{user}:x:(\d+):(\d+)", (root / "etc/passwd").read_text())
    become = f"setpriv --reuid={account[1]} --regid={account[2]} --clear-groups"
    steps = [*mounts, f"cd {root}", f"umask {settings.get('UMask', '0022')}", f'{become} "$@"']
    line = ["unshare", "--mount", "sh", "-ec", ";".join(steps), "sh", "sh", "-ec", script]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.mark.needs("spamassassin", "spamd", "systemd-sysusers", "systemd-tmpfiles", "setpriv")
@pytest.mark.parametrize("scanner", ["root", "amavis"])
def test_mail_and_the_plugins_records_reach_the_confined_daemon(site, root, init, scanner):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root and mount namespaces")
    if scanner == "amavis":
        (root / "etc/amavisd.conf").write_text("$daemon_user = 'amavis';\n")
    init("--yes")
    (root / "var/lib/spamtune/ham/1.eml").write_text("Subject: labelled\n\npills\n")
    (root / "etc/spamassassin/local.cf").write_text(f"spamtune_log_dir {root}/var/spool/spamtune\n")
    (site.site / "init.pre").rename(root / "etc/spamassassin/init.pre")
    scan = run_confined(
        root,
        SPAMD_UNIT,
        scanner,
        f"printf 'Subject: x\\n\\npills\\n' | spamassassin -Lx -p /dev/null -C {site.rules} "
        f"--cf='use_bayes 0' --siteconfigpath={root}/etc/spamassassin",
    )
    assert "tests=PILLS" in scan.stdout, scan.stderr

    def daemon(script):
        return run_confined(root, root / "etc/systemd/system/spamtune.service", "spamtune", script)

    read = daemon(
        "cat etc/spamtune/spamtune.yaml etc/spamassassin/* var/lib/spamtune/ham/* "
        "var/spool/spamtune/*; touch var/lib/spamtune/spamtune.db"
    )
    assert read.returncode == 0, read.stderr
    assert "labelled" in read.stdout and '"hits":{"PILLS":1}' in read.stdout
    (root / "etc/spamassassin").chmod(0o777)
    assert "Read-only file system" in daemon("touch etc/spamassassin/x.cf").stderr
