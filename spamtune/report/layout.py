"""Terminal lists whose entries have a line of figures, and words below it."""

import shutil
from collections.abc import Sequence

from spamtune.report.headings import shortened
from spamtune.terminal import say
from spamtune.text import plain

_LINE_WIDTH = 79
_FIGURE_WIDTH = 8
_LONGEST_NAME = 44


def print_figures(name: str, figures: Sequence[str], below: Sequence[str] = ()) -> None:
    """Up to six figures. A name too long to stand beside them gets its own line."""
    name = plain(name)
    width = _FIGURE_WIDTH if len(figures) > 3 else _FIGURE_WIDTH + 2
    room = min(_LONGEST_NAME, _LINE_WIDTH - width * len(figures))
    if len(name) > room:
        print(name)
        name = ""
    print(name.ljust(room) + "".join(f" {figure}".rjust(width) for figure in figures))
    for line in filter(None, below):
        say(line, indent=2)


def print_clipped(text: str, *, indent: int) -> None:
    """One line that fits the terminal, however wide its characters are."""
    from rich.cells import cell_len, set_cell_size

    room = shutil.get_terminal_size().columns - indent
    text = shortened(text, 1000)
    print(" " * indent + (text if cell_len(text) <= room else set_cell_size(text, room - 1) + "…"))
