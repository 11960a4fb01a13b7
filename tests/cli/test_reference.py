"""What holds for every command, and the pages that are made from them."""

import json
import os
import re
import shlex
import subprocess
import sys

import click
import pytest

from spamtune.cli import spamtune as root
from tools.reference import DOCS, pages

CONTEXT = click.Context(root, info_name="spamtune", terminal_width=78)
NAMES = root.list_commands(CONTEXT)
HEAVY = {"numpy", "scipy", "rich", "jinja2", "matplotlib", "sklearn", "mailparser"}


@pytest.mark.parametrize("name", ["commands.md", "config.md"])
def test_the_reference_is_up_to_date(name):
    assert (DOCS / name).read_text() == pages()[name], "run: python -m tools.reference"


@pytest.mark.parametrize("name", NAMES)
def test_help_fits_80_columns_and_its_examples_parse(name):
    command = root.get_command(CONTEXT, name)
    text = command.get_help(click.Context(command, CONTEXT, name))
    assert max(map(len, text.splitlines())) <= 80
    for option in ("--json", "--config", "--state-dir", "--site-dir"):
        assert option in text
    examples = command.help.partition("Examples:")[2].replace("\\\n", "")
    lines = re.findall(rf"spamtune {name}\b([^|&<>#)\n]*)", examples)
    assert lines
    for line in lines:
        command.make_context(name, shlex.split(line), CONTEXT)


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "spamtune", "--help"]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert not HEAVY & set(re.findall(r"\| +(\w+)", imports))
    assert "spamtune.model" not in imports  # its many dataclasses take a sixth of the time


@pytest.mark.needs("bash")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("spamtune re", ["report", "review"]),
        ("spamtune report --red", ["--redact"]),
        ("spamtune rules --sort s", ["spam", "share", "score"]),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(spamtune completion bash)"
        COMP_WORDS=({typed}); COMP_CWORD={len(typed.split()) - 1}
        $(complete -p spamtune | sed 's/.*-F \\([^ ]*\\).*/\\1/') spamtune
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    output = subprocess.check_output(
        ["bash", "-c", script], text=True, env=os.environ | {"PATH": path}
    )
    assert output.split() == offered


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_their_own_script(spamtune, shell):
    script = json.loads(spamtune("completion", shell, "--json").stdout)["script"]
    assert f"_SPAMTUNE_COMPLETE={shell}_complete" in script
