"""Write docs/commands.md and docs/config.md from the help texts and the config's declarations.

python -m tools.reference
"""

import inspect
import json
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import Field, fields, is_dataclass
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import click

from spamtune.cli import spamtune
from spamtune.config import Config
from spamtune.config_file import DEFAULT_PATH
from spamtune.errors import NoProposalError, SpamtuneError, UsageError
from spamtune.files import write_atomically
from spamtune.model import Location

DOCS = Path(__file__).parents[1] / "docs"
_GENERATED = "<!-- Made from the code by `python -m tools.reference`. Edit the code instead. -->"
_TYPES = {bool: "true or false", int: "whole number", float: "number", str: "string", Path: "path"}
_TYPES[Location] = "location"
_FAILURES = (SpamtuneError, UsageError, NoProposalError)
EXIT_STATUSES = [("0", "Done."), *((str(error.exit_status), error.__doc__) for error in _FAILURES)]
ABOUT_CONFIG = (
    "spamtune reads the YAML file named by `--config`, else by `$SPAMTUNE_CONFIG`, else\n"
    f"`{DEFAULT_PATH}`, which `spamtune init` writes. Every key is optional. An unknown\n"
    "or repeated key is an error, and an option on the command line wins over the file."
)


def pages() -> dict[str, str]:
    return {
        name: "\n\n".join([_GENERATED, *blocks]) + "\n"
        for name, blocks in (("commands.md", _commands()), ("config.md", _config()))
    }


def _commands() -> Iterator[str]:
    root = click.Context(spamtune, info_name="spamtune")
    commands = {name: spamtune.get_command(root, name) for name in spamtune.list_commands(root)}
    options = {name: options_of(command, root) for name, command in commands.items()}
    first, *others = options.values()
    common = [option for option in first if all(option[0] in dict(each) for each in others)]
    yield "# Commands"
    yield _table(
        ("Command", "Job"),
        ((f"[`{n}`](#{n})", command.get_short_help_str(200)) for n, command in commands.items()),
    )
    yield "Results go to standard output, and progress and logs to standard error."
    yield "With `--json`, a run that fails without a result prints `error` and `exit_status`."
    yield (
        "An output option replaces spamtune's own earlier output, another file only with "
        "`--force`, and never a file that spamtune reads."
    )
    yield _table(("Exit status", "Meaning"), EXIT_STATUSES)
    yield "Every command takes these options after its name, and `--help`:"
    yield _table(("Option", "Meaning"), common)
    for name, command in commands.items():
        usage = " ".join(command.collect_usage_pieces(click.Context(command, root, name)))
        yield f"## {name}"
        yield f"`spamtune {name} {usage}`"
        yield from map(_paragraph, inspect.cleandoc(command.help).split("\n\n"))
        if own := [option for option in options[name] if option not in common]:
            yield _table(("Option", "Meaning"), own)


def options_of(command: click.Command, root: click.Context) -> list[tuple[str, str]]:
    return [
        (f"`{record[0]}`", param.help + " Repeatable." * param.multiple)
        for param in command.params
        if isinstance(param, click.Option) and (record := param.get_help_record(root))
    ]


def _paragraph(text: str) -> str:
    """Click keeps the lines of a paragraph that starts with a backspace."""
    if not text.startswith("\b"):
        return textwrap.fill(text, 100, break_on_hyphens=False)
    text = text.removeprefix("\b\n")
    language = "sh" if text.startswith("Examples:\n") else "text"
    return f"```{language}\n" + textwrap.dedent(text.removeprefix("Examples:\n")) + "\n```"


def _config() -> Iterator[str]:
    yield from ("# Configuration", ABOUT_CONFIG)
    for name, about, keys in sections(Config):
        if name:
            yield from (f"## {name}", about)
        yield _table(("Key", "Value", "Default", "Meaning"), keys)


def sections(
    settings: type, name: str = "", about: str = ""
) -> Iterator[tuple[str, str, list[tuple[str, str, str, str]]]]:
    """Each one's dotted name, its description and its keys; the top level comes first."""
    hints = get_type_hints(settings)
    keys = [field for field in fields(settings) if not is_dataclass(field.default)]
    rows = [
        (f"`{k.name}`", _kind(hints[k.name]) + _range(k), _default(k), k.metadata["about"])
        for k in keys
    ]
    yield name, about, rows
    for section in fields(settings):
        if section not in keys:
            inner = f"{name}.{section.name}".lstrip(".")
            yield from sections(type(section.default), inner, section.metadata["about"])


def _kind(hint: Any) -> str:
    if hint in _TYPES:
        return _TYPES[hint]
    if get_origin(hint) is Literal:
        return ", ".join(f"`{value}`" for value in get_args(hint))
    if get_origin(hint) is tuple:
        return f"list of {_kind(get_args(hint)[0])}s"
    return " or ".join(_kind(each) for each in get_args(hint) if each is not NoneType)


def _range(key: Field[Any]) -> str:
    least, most = key.metadata["least"], key.metadata["most"]
    return (f" from {least:,}" if least is not None else "") + (f" to {most:,}" if most else "")


def _default(key: Field[Any]) -> str:
    if key.default in (None, ()):
        return ""
    return "`" + json.dumps(key.default, default=str).replace('"', "") + "`"


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (headings, ("---",) * len(headings), *rows)
    return "\n".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |" for line in lines
    )


if __name__ == "__main__":
    for name, text in pages().items():
        write_atomically(DOCS / name, text.encode(), mode=0o644)
