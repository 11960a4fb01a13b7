"""An admin who types what the manual says, and answers yes."""

import json
import re
import textwrap

from tests.hosts.package import PROJECT

CONFIG = "/etc/spamtune/spamtune.yaml"


def examples(page, heading=""):
    """The code blocks of a page, or of one of its sections."""
    text = (PROJECT / "docs" / page).read_text()
    (section,) = re.findall(rf"(?ms)^## {heading}$.*?(?=^## |\Z)", text) if heading else [text]
    return [textwrap.dedent(code) for code in re.findall(r"(?ms)^ *```\w*\n(.*?)^ *```$", section)]


def type_in(guest, commands):
    """Returns what they print."""
    lines = commands.splitlines()
    return "".join(guest.run(f"cd {PROJECT}\n{line}", stdin="y\n") for line in lines)


def ask(guest, command):
    """What a command of spamtune's answers in JSON."""
    result = guest.attempt(f"spamtune {command} --json 2> /root/said")
    assert result.stdout.startswith("{"), guest.read("/root/said")
    return json.loads(result.stdout)
