"""The Debian package, built once, and sites that it can be installed on."""

import fcntl
import subprocess
import tomllib
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

PROJECT = Path(__file__).parents[2]
DIST = PROJECT / "dist"
INSTALL = f"apt-get install -y -qq {DIST}/spamtune_*.deb"
_SOURCES = ("spamtune", "sa_rules", "systemd", "debian", "tools", "requirements.lock")
_LAST_RELEASE = "59f756a"  # 0.1.0


@cache
def built():
    """Its path. It is built again if a source is newer."""
    with (PROJECT / "Makefile").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run side by side
        found = list(DIST.glob("spamtune_*.deb"))
        newer = ["find", *_SOURCES, "pyproject.toml", "-type", "f", "!", "-name", "*.pyc", "-newer"]
        if not found or subprocess.check_output([*newer, found[0]], cwd=PROJECT):
            subprocess.run(["make", "deb"], cwd=PROJECT, check=True, umask=0o022)
    (package,) = DIST.glob("spamtune_*.deb")
    return package


@contextmanager
def ready_for_it(site, shared=()):
    """The site, booted, where INSTALL works. A guest has no mirror, so the dependencies are in."""
    depends = subprocess.check_output(["dpkg-deb", "--field", built(), "Depends"], text=True)
    script = f"apt-get satisfy -y -qq --no-install-recommends '{depends.strip()}'"
    with replace(site, image=site.image.then(script)).booted(shared=[DIST, *shared]) as guest:
        yield guest


def released_clone(directory):
    """Unpack the last release's source there."""
    archive = subprocess.check_output(["git", "archive", _LAST_RELEASE], cwd=PROJECT)
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)


def fetch_wheels(clone, directory):
    """All that `pip install .` needs in that clone on Debian 12, as a guest reaches no index."""
    project = tomllib.loads((clone / "pyproject.toml").read_text())
    wanted = project["build-system"]["requires"] + project["project"]["dependencies"]
    options = ["--quiet", f"--constraint={clone}/requirements.lock", *wanted]
    # Some libraries come only as source, and this Python may not be the guest's.
    pip = ["/usr/bin/python3", "-m", "pip"]
    subprocess.run([*pip, "wheel", f"--wheel-dir={directory}", *options], check=True)
    options += ["--python-version=3.11", "--only-binary=:all:", f"--find-links={directory}"]
    subprocess.run([*pip, "download", f"--dest={directory}", *options], check=True)
