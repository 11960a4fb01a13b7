"""The Debian package, built once, and sites that it can be installed on."""

import subprocess
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

PROJECT = Path(__file__).parents[2]
DIST = PROJECT / "dist"
INSTALL = f"apt-get install -y -qq {DIST}/spamtune_*.deb"
_SOURCES = ("spamtune", "sa_rules", "systemd", "debian", "tools", "requirements.lock")


@cache
def built():
    """Its path. It is built again if a source is newer."""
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
