"""Terminal lists whose entries have a line of figures, and words below it."""

import shutil
from collections.abc import Sequence

from spamtune.report.headings import shortened
from spamtune.terminal import say
from spamtune.text import plain

_NAME_WIDTH = 31
_FIGURES_WIDTH = 48


def print_figures(name: str, figures: Sequence[str], below: Sequence[str] = ()) -> None:
    """Six figures fit in 80 columns. A name too long to stand beside them gets its own line."""
    name = plain(name)
    width = min(10, _FIGURES_WIDTH // len(figures))
    cells = "".join(f" {figure}".rjust(width) for figure in figures)
    if len(name) > _NAME_WIDTH:
        print(name)
        name = ""
    print(f"{name:<{_NAME_WIDTH}}{cells}".rstrip())
    for line in filter(None, below):
        say(line, indent=2)


def print_clipped(text: str, *, indent: int) -> None:
    """One line that fits the terminal, however wide its characters are."""
    from rich.cells import cell_len, set_cell_size

    room = shutil.get_terminal_size().columns - indent
    text = shortened(text, 1000)
    print(" " * indent + (text if cell_len(text) <= room else set_cell_size(text, room - 1) + "…"))
