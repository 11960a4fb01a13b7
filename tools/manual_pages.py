"""Write the manual pages from the help texts and the config's declarations.

python -m tools.manual_pages DIRECTORY
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from pathlib import Path

import click

from spamtune.cli import spamtune
from spamtune.config import Config
from spamtune.config_file import DEFAULT_PATH
from tools import reference

_CHANGELOG = Path(__file__).parents[1] / "debian/changelog"
_MANUAL = "/usr/share/doc/spamtune"


def pages() -> dict[str, str]:
    """By path, such as man1/spamtune.1."""
    root = click.Context(spamtune, info_name="spamtune")
    commands = {name: spamtune.get_command(root, name) for name in spamtune.list_commands(root)}
    overview = [
        ".SH COMMANDS",
        *_items((f"spamtune-{n}(1)", c.get_short_help_str(200)) for n, c in commands.items()),
        '.SH "EXIT STATUS"',
        *_items(reference.EXIT_STATUSES),
    ]
    bodies = {("spamtune", 1): [*_command(root), *overview], ("spamtune.yaml", 5): _config()}
    for name, command in commands.items():
        bodies[f"spamtune-{name}", 1] = _command(click.Context(command, root, name))
    date = parsedate_to_datetime(re.search(r">  (.*)", _CHANGELOG.read_text())[1]).date()
    return {
        f"man{section}/{name}.{section}": "\n".join(
            [
                f'.TH {name.upper()} {section} {date} "spamtune {version("spamtune")}"',
                ".ad l",
                ".nh",
                *body,
                '.SH "SEE ALSO"',
                _roff(f"spamtune(1), spamtune.yaml(5), and the manual in {_MANUAL}.\n"),
            ]
        )
        for (name, section), body in bodies.items()
    }


def _command(context: click.Context) -> Iterator[str]:
    command, path = context.command, context.command_path
    yield from (".SH NAME", _roff(f"{path.replace(' ', '-')} - {command.get_short_help_str(200)}"))
    yield from (
        ".SH SYNOPSIS",
        _roff(" ".join([f"`{path}`", *command.collect_usage_pieces(context)])),
    )
    yield ".SH DESCRIPTION"
    for text in inspect.cleandoc(command.help).split("\n\n"):
        if text.startswith("\b\nExamples:\n"):
            examples = textwrap.dedent(text.removeprefix("\b\nExamples:\n"))
            yield from (".SH EXAMPLES", ".nf", _roff(examples), ".fi")
        elif text.startswith("\b"):
            yield from (".PP", ".nf", _roff(text.removeprefix("\b\n")), ".fi")
        else:
            yield from (".PP", _roff(text))
    yield ".SH OPTIONS"
    yield from _items(reference.options_of(command, context))


def _config() -> Iterator[str]:
    yield from (".SH NAME", _roff("spamtune.yaml - spamtune's settings"))
    yield from (".SH SYNOPSIS", _roff(str(DEFAULT_PATH)))
    yield from (".SH DESCRIPTION", _roff(reference.ABOUT_CONFIG))
    for section, about, keys in reference.sections(Config):
        yield from (f".SS {section}", _roff(about)) if section else (".SH KEYS",)
        yield from _items(
            (name, f"{meaning} Value: {kind}." + f" Default: {default}." * bool(default))
            for name, kind, default, meaning in keys
        )


def _items(rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, meaning in rows:
        yield from (".TP", _roff(f"`{term.strip('`')}`"), _roff(meaning))


def _roff(text: str) -> str:
    """Backquotes make bold type. Nothing else in the text is markup."""
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("~", r"\(ti")
    return re.sub(r"(?m)^\.", r"\\&.", re.sub(r"`([^`]*)`", r"\\fB\1\\fP", text))


if __name__ == "__main__":
    for name, text in pages().items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
