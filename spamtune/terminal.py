"""Results on standard output. All text passes through `plain`, and none is read as markup."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from spamtune.text import plain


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


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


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
