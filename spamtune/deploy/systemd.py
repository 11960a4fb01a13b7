"""Ask systemd about units."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

_SECONDS_TO_ANSWER = 30


@dataclass(frozen=True)
class Unit:
    name: str
    pid: int
    command: tuple[str, ...]  # as configured, with variables unexpanded


def active_units(names: Sequence[str]) -> list[Unit]:
    """The running ones, each once under its own name. None on a machine without systemd."""
    if not shutil.which("systemctl"):
        return []
    line = ["systemctl", "show", "--property=Id,ActiveState,MainPID,ExecStart", *names]
    try:
        shown = subprocess.run(
            line, capture_output=True, text=True, errors="replace", timeout=_SECONDS_TO_ANSWER
        ).stdout
    except subprocess.TimeoutExpired:
        return []
    units = {}
    for paragraph in shown.split("\n\n"):
        facts = dict(row.partition("=")[::2] for row in paragraph.splitlines())
        if facts.get("ActiveState") in ("active", "reloading"):
            command = facts.get("ExecStart", "").partition("argv[]=")[2].partition(" ;")[0]
            pid = int(facts.get("MainPID", 0))
            units[facts["Id"]] = Unit(facts["Id"], pid, tuple(command.split()))
    return list(units.values())
