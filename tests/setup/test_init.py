"""`spamtune init`, on a host in a directory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from spamtune.config_file import load_config
from spamtune.store.database import open_database
from tests.support.small_site import mail
from tests.support.spamd import running_spamd

CONFIG = "etc/spamtune/spamtune.yaml"
UNIT = "etc/systemd/system/spamtune.service"
ACCOUNT_FILES = ("passwd", "group", "shadow", "gshadow", ".pwd.lock")


def snapshot(root):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns)
        for path in root.rglob("*")
        if path.name.rstrip("-") not in ACCOUNT_FILES
    }


def test_it_installs_config_folders_units_and_plugin(root, init):
    result = init("--yes")
    assert result["scanner"] == "spamd" and set(result["files"].values()) == {"create"}
    assert {"10_spamtune.cf", "Spamtune.pm"} < {p.name for p in root.glob("etc/spamassassin/*")}
    for name in result["files"]:
        path = root / name.lstrip("/")
        assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o644, 0o755)
    config = load_config(root / CONFIG)
    assert all((root / folder.relative_to("/")).is_dir() for folder in config.folders.patterns)
    assert f"\nExecStart={Path(sys.executable).parent}/" in (root / UNIT).read_text()
    assert not list(root.rglob("*.wants"))


def test_it_only_shows_until_it_is_told_to_go_ahead(root, init):
    before = snapshot(root)
    assert f"/{CONFIG}" in init("--dry-run")["files"]
    assert "--yes" in init(status=1)
    assert snapshot(root) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.needs("systemd-sysusers", "systemd-tmpfiles")
def test_the_daemon_gets_the_store_that_root_made_before_init(root, init):
    state = root / "var/lib/spamtune"
    with open_database(state):
        pass
    init("--yes")
    assert (state / "spamtune.db").stat().st_uid == state.stat().st_uid != 0


def test_a_second_run_changes_nothing(root, init):
    init("--yes")
    before = snapshot(root)
    assert set(init()["files"].values()) == {"unchanged"}
    assert snapshot(root) == before


def test_undo_leaves_the_host_as_it_was(root, init):
    before = snapshot(root)
    init("--yes")
    init("--undo", "--yes")
    assert snapshot(root) == before
    assert init("--undo", "--yes")["files"] == {}


def test_the_admins_edits_and_mail_survive_init_and_undo(root, init):
    init("--yes")
    kept = [root / name for name in (UNIT, CONFIG, "var/lib/spamtune/ham/1.eml")]
    for path in kept:
        with path.open("a") as file:
            file.write("# mine\n")
    assert init("--yes")["files"][f"/{UNIT}"] == "keep yours"
    assert "Kept /var/lib/spamtune, which holds your data." in init("--undo", "--yes")["notes"]
    assert all(path.read_text().endswith("# mine\n") for path in kept)
    assert not (root / "etc/spamassassin/10_spamtune.cf").exists()


def test_the_units_follow_the_config(root, init):
    init("--yes")
    assert "\nPrivateNetwork=yes\n" in (root / UNIT).read_text()
    (root / CONFIG).write_text(
        "folders: {ham: '/home/*/Maildir'}\nstate_dir: /srv/spam tune\nnetwork: {enabled: true}\n"
    )
    assert init("--yes")["files"][f"/{UNIT}"] == "update"
    unit = (root / UNIT).read_text().splitlines()
    assert {"ProtectHome=read-only", 'ReadWritePaths="/srv/spam tune"'} < set(unit)
    assert "RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6" in unit
    assert not [line for line in unit if line.startswith(("PrivateNet", "IPAddr", "StateDir"))]
    assert (root / "srv/spam tune/ham").is_dir()


def test_given_paths_reach_the_config_and_the_units(root, init):
    spam = "/var/vmail/*/#odd: name/.Junk"
    init("--yes", "--config", root / "etc/other.yaml", "--spam", spam)
    assert load_config(root / "etc/other.yaml").folders.spam == (Path(spam),)
    assert " daemon --config /etc/other.yaml\n" in (root / UNIT).read_text()
    assert "never overwrites" in init("--config", "/etc/other.yaml", "--spam", "/x", status=2)


@pytest.mark.parametrize("path", ["/srv/%h", "/srv/a\nExecStartPre=/bin/sh", "/srv/$HOME"])
def test_a_path_that_systemd_would_misread_is_refused(root, init, path):
    assert "misread" in init("--yes", "--state-dir", path, status=2)
    assert not (root / CONFIG).exists()


def test_nothing_is_written_outside_the_root(root, init, tmp_path):
    (root / "etc/systemd").symlink_to(tmp_path)
    assert "leads out of" in init("--yes", status=1)
    assert not list(tmp_path.iterdir())


def test_an_empty_root_will_do(root, init):
    init("--yes", "--root", root / "new")
    assert (root / "new/var/lib/spamtune/spam").is_dir() and (root / "new" / UNIT).exists()


# Root's own /etc, /var and /run, as throwaway copies that only this process tree sees.
ON_A_COPY_OF_THIS_HOST = """
import os, sys
mounts = '''cd {0}; mkdir -p etc var work1 work2
mount -t overlay -o lowerdir=/etc,upperdir=etc,workdir=work1 overlay /etc || exit 77
mount -t overlay -o lowerdir=/var,upperdir=var,workdir=work2 overlay /var || exit 77
mount -t tmpfs tmpfs /run; mkdir -p /run/systemd/system; exec "$@"'''
anywhere = "import spamtune.cli as c, spamtune.setup.init as s; s.own_code = list; c.main()"
command = [sys.executable, "-c", anywhere, *sys.argv[1:]]
os.execvp("unshare", ["unshare", "--mount", "sh", "-ec", mounts, "sh", *command])
"""


@pytest.mark.needs("spamassassin", "spamd", "spamc", "systemd-sysusers", "systemd-tmpfiles")
def test_on_the_running_system_it_starts_the_daemon_and_reloads_the_scanner(site):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root and mount namespaces")
    site.configure(state_dir="/var/lib/spamtune")
    python = ("-c", ON_A_COPY_OF_THIS_HOST.format(site.root))
    if site.run("init", "--dry-run", python=python, status=None).returncode == 77:
        pytest.skip("needs overlay mounts")
    site.append(f"ifplugin Mail::SpamAssassin::Plugin::Spamtune\nspamtune_log_dir {site.bayes}\n")
    assert "fails lint" in site.run("init", "--yes", python=python, status=1).stderr
    assert not (site.site / "10_spamtune.cf").exists() and site.systemctl_calls() == []
    site.append("endif\n")
    with running_spamd(site.site, rules_dir=site.rules) as server:
        assert "Reloaded spamd" in site.run("init", "--yes", python=python).stdout
        server.deliver(mail("pills"))
        assert any(b'"PILLS":1' in log.read_bytes() for log in site.bayes.glob("hits-*"))
        site.run("init", "--undo", "--yes", python=python)
    assert site.systemctl_calls() == [
        "daemon-reload",
        "enable spamtune.service",
        "restart spamtune.service",
        "disable --now spamtune-apply.timer spamtune.service",
        "daemon-reload",
    ]
    assert "\nspamtune:" in (site.root / "etc/passwd").read_text()
    assert sorted(path.name for path in site.site.iterdir()) == ["init.pre", "local.cf"]
