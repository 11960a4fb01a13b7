"""What reaches the terminal: safe text, figures, tables and progress."""

import json
import logging
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

log = logging.getLogger(__name__)


# --- Make other people's text safe to show.


def plain(text: str) -> str:
    """One printable line: no terminal escapes, line breaks, direction marks or stray bytes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def spreadsheet_cell(value: object) -> object:
    """Keep a spreadsheet from running text as a formula. Numbers pass unchanged."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


# --- Results on standard output. All text passes through `plain`, and none is read as markup.


def say(text: str = "", *, indent: int = 0, hang: int = 0) -> None:
    """Print a paragraph, wrapped to the terminal or to 80 columns. `hang` indents later lines."""
    margin = " " * indent
    width = min(shutil.get_terminal_size().columns, 100)
    lines = textwrap.wrap(
        plain(text),
        width - indent,
        subsequent_indent=" " * hang,
        break_long_words=False,
        break_on_hyphens=False,
    )
    print("\n".join(margin + line for line in lines))


has_printed_json = ContextVar("has_printed_json", default=False)


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))
    has_printed_json.set(True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
    """`align` has a letter for each column: l left, r right, w left and wrapped to fit."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading, letter in zip(headings, align, strict=True):
        table.add_column(
            Text(heading),
            justify="right" if letter == "r" else "left",
            no_wrap=letter != "w",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(plain(str(cell))) for cell in row))
    console = Console(file=sys.stdout)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


# --- Progress for long steps: a bar on a terminal, an occasional log line anywhere else.

Item = TypeVar("Item")

SECONDS_BETWEEN_LINES = 10

_is_hidden = ContextVar("is_hidden", default=False)


@contextmanager
def hidden() -> Iterator[None]:
    """Show no progress for work that is itself one step of something longer."""
    token = _is_hidden.set(True)
    try:
        yield
    finally:
        _is_hidden.reset(token)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    if _is_hidden.get():
        yield from items
        return
    if sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        yield from progress.track(items, description, total, console=console, transient=True)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %s", description, f"{done:,} of {total:,}" if total else f"{done:,}")


# --- Numbers as the terminal and the page show them.

SET_NAMES = ("local tests", "with network tests", "with Bayes", "with network tests and Bayes")


def percent(share: float | None) -> str:
    """A share never looks like none or all unless it is."""
    if share is None:
        return "-"
    if 0 < share < 0.0001:
        return "<0.01%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.{0 if share in (0, 1) else 2 if share < 0.01 else 1}%}"


def points(score: float | None) -> str:
    return "-" if score is None else f"{score + 0.0:.3f}"


def day(seconds: int) -> str:
    """In UTC, like the weeks; empty where the time is unknown."""
    is_known = 0 < seconds < 2**37
    return time.strftime("%Y-%m-%d", time.gmtime(seconds)) if is_known else ""


def figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
