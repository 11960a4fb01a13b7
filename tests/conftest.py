import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import settings

collect_ignore = ["hosts"]  # these boot guests: make test-hosts

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command sets it
os.environ["PATH"] += os.pathsep + "/usr/sbin"  # spamd
os.environ["SPAMTUNE_CONFIG"] = os.devnull  # never this machine's own


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for program in marker.args:
            if not shutil.which(program):
                stop = pytest.fail if os.environ.get("CI") else pytest.skip
                stop(f"{program} is not installed")


@pytest.fixture(autouse=True)
def _without_earlier_threads(monkeypatch):
    """Beside another thread, workers are spawned and not forked, and so miss a test's patches."""
    earlier = set(threading.enumerate())
    monkeypatch.setattr(
        threading, "active_count", lambda: 1 + len(set(threading.enumerate()) - earlier)
    )


@pytest.fixture
def site_dir(tmp_path):
    """A private copy of the installed site configuration, with its own Bayes database."""
    site = tmp_path / "site"
    site.mkdir()
    for pre in Path("/etc/spamassassin").glob("*.pre"):
        shutil.copy(pre, site)
    (tmp_path / "bayes").mkdir()
    (site / "local.cf").write_text(f"bayes_path {tmp_path}/bayes/bayes\ndns_available no\n")
    return site


@pytest.fixture
def spamtune(tmp_path):
    """Run the real command with a private state directory, and check its exit status."""

    def run(command, *arguments, status=0, **options):
        line = [sys.executable, "-m", "spamtune", command, "--state-dir", tmp_path / "state"]
        result = subprocess.run(
            [str(word) for word in (*line, *arguments)], capture_output=True, text=True, **options
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert status is None or result.returncode == status, result.stdout + result.stderr
        return result

    return run
