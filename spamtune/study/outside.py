"""Tables from outside spamtune, and a filter's verdicts in one."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from spamtune.errors import UsageError
from spamtune.scoring.matrix import Floats

# --- The rows of a table that a person or a spreadsheet saved.

LARGEST_FILE = 100_000_000
_SAMPLE_ROWS = 200

Rows = list[tuple[int, list[str]]]  # each with its line number


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise UsageError(f"{path} is over {LARGEST_FILE // 10**6} MB; check the path")
    if b"\0" in data:
        raise UsageError(f"{path} has NUL bytes, as workbooks and UTF-16 do; save it as CSV UTF-8")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: not UTF-8; save the file as CSV UTF-8") from error


def split_rows(path: Path, text: str) -> Rows:
    lines = text.splitlines()[:_SAMPLE_ROWS]
    separator = max("\t;|,", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UsageError(
            f"{path}:{reader.line_num}: not CSV ({error}); check its quotes"
        ) from error


# --- An outside filter's verdicts, from a table with a row for each message.

_SPAM_WORDS = ("spam", "junk", "junk email", "bulk", "phishing", "virus", "yes", "y", "true", "1")
_HAM_WORDS = ("ham", "inbox", "good", "clean", "not spam", "nonspam", "no", "n", "false", "0")
MARGINS = {**dict.fromkeys(_SPAM_WORDS, 1.0), **dict.fromkeys(_HAM_WORDS, -1.0)}
_VERDICT_HEADINGS = ("verdict", "prediction", "predicted", "result")
_AMBIGUOUS = -1
_DEEPEST_PATH = 32


def read_verdicts(path: Path, names: Sequence[Iterable[str]]) -> Floats:
    """For each message, given what it may be called: 1 for spam, -1 for ham, NaN for no verdict.

    The columns are found by what they hold, so headings, titles and other columns do no harm.
    """
    index = _Index(names)
    rows = split_rows(path, read_text(path))
    name_column = _name_column(path, rows, index)
    named = [(line, cells, index.find(cells, name_column)) for line, cells in rows]
    known = [(line, cells, row) for line, cells, row in named if row is not None]
    headings = [cells for line, cells in rows if line < known[0][0]]
    column = _verdict_column(path, headings, [cells for _, cells, _ in known], name_column)
    margins = np.full(len(names), np.nan)
    for line, cells, row in known:
        if not (word := _word(cells, column)):
            continue
        if row == _AMBIGUOUS:
            problem = f"several messages are called {cells[name_column]!r}; give its whole path"
        elif word not in MARGINS:
            problem = f"the verdict is {cells[column][:40]!r} but must be spam, ham or empty"
        elif margins[row] == -MARGINS[word]:
            problem = f"{cells[name_column]!r} has another verdict further up; keep one"
        else:
            margins[row] = MARGINS[word]
            continue
        raise UsageError(f"{path}:{line}: {problem}")
    if np.isnan(margins).all():
        raise UsageError(f"{path} has no verdict on any of this mail; fill in spam or ham")
    return margins


class _Index:
    """Finds a message by one of its names, or by a longer or shorter form of its path."""

    def __init__(self, names: Sequence[Iterable[str]]) -> None:
        self.whole: dict[str, int] = {}
        self.endings: dict[str, int] = {}
        for row, own in enumerate(names):
            forms = [endings for name in own if (endings := _endings(name))]
            for name in {endings[0] for endings in forms}:
                self.whole[name] = _AMBIGUOUS if name in self.whole else row
            for name in {ending for endings in forms for ending in endings}:
                self.endings[name] = _AMBIGUOUS if name in self.endings else row

    def find(self, cells: list[str], column: int) -> int | None:
        forms = _endings(cells[column]) if column < len(cells) else []
        if forms and forms[0] in self.endings:
            return self.whole.get(forms[0], self.endings[forms[0]])
        return next((self.whole[form] for form in forms if form in self.whole), None)


def _endings(name: str) -> list[str]:
    """The longest first."""
    parts = [part for part in re.split(r"[/\\]", name.strip("<>")) if part.strip(".")]
    return ["/".join(parts[start:]) for start in range(len(parts))[:_DEEPEST_PATH]]


def _name_column(path: Path, rows: Rows, index: _Index) -> int:
    found: dict[int, set[int]] = {}
    for _, cells in rows:
        for column in range(len(cells)):
            if (row := index.find(cells, column)) is not None:
                found.setdefault(column, set()).add(row)
    if not found:
        raise UsageError(
            f"{path} names none of this mail; give each message's path, file name or Message-ID "
            "and then its verdict, with a comma between them"
        )
    return max(found, key=lambda column: len(found[column]))


def _verdict_column(
    path: Path, headings: list[list[str]], rows: list[list[str]], name_column: int
) -> int:
    for cells in reversed(headings):
        titled = [c for c in range(len(cells)) if _word(cells, c) in _VERDICT_HEADINGS]
        if len(titled) == 1 and len(cells) > max(name_column, 1):
            return titled[0]
    columns = [
        column
        for column in range(max(map(len, rows)))
        if column != name_column and _holds_verdicts([_word(cells, column) for cells in rows])
    ]
    if len(columns) != 1:
        how_many = "several columns hold" if columns else "no column holds"
        raise UsageError(f"{path}: {how_many} spam or ham; head the filter's column `verdict`")
    return columns[0]


def _holds_verdicts(words: list[str]) -> bool:
    return 2 * sum(word in MARGINS for word in words) > sum(map(bool, words))


def _word(cells: list[str], column: int) -> str:
    cell = unicodedata.normalize("NFKC", cells[column]) if column < len(cells) else ""
    return " ".join(cell.lower().removesuffix(".").split())
