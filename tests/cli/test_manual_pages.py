"""What the Debian package is made from."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from tools.manual_pages import pages

PROJECT = Path(__file__).parents[2]


@pytest.mark.needs("man")
@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("man1/spamtune.1", ["spamtune-apply(1)", "EXIT STATUS"]),
        ("man1/spamtune-init.1", ["--no-mailboxes", "--spam '/var/vmail/*/*/.Junk'"]),
        ("man5/spamtune.yaml.5", ["scan.cluster", "retention_days", "Default: 180."]),
    ],
)
def test_a_manual_page_shows_the_help_as_it_was_written(page, words):
    line = ["man", "--warnings", "--local-file", "-"]
    shown = subprocess.run(line, input=pages()[page], capture_output=True, text=True, check=True)
    assert not shown.stderr
    assert all(word in " ".join(shown.stdout.split()) for word in words)


def test_the_package_has_the_programs_version():
    version = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["version"]
    assert re.match(r"spamtune \((.*?)\)", (PROJECT / "debian/changelog").read_text())[1] == version
