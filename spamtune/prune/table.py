"""Read a feature table."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import zip_longest
from pathlib import Path

import arff
import numpy as np

from spamtune.errors import UsageError
from spamtune.output import counted
from spamtune.prune.selection import MOST_FEATURES, MOST_ROWS, Features, sample
from spamtune.scoring.matrix import Floats
from spamtune.study.outside import MARGINS, Rows, read_text, split_rows

# --- A table's numbers, written with a decimal point or with a decimal comma.

_MISSING = frozenset({"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_SWITCHES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def folded(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).replace("\u2212", "-").lower().split())


def is_missing(cell: str) -> bool:
    return cell in _MISSING


def number(cell: str, mark: str) -> float | None:
    """The value of a folded cell, given the decimal mark; NaN if it is missing."""
    if is_missing(cell):
        return float("nan")
    digits = cell.removesuffix("%").rstrip()
    if not _FORMS[mark].fullmatch(digits):
        return _SWITCHES.get(cell)
    value = float(re.sub(rf"[^-+\de{mark}]", "", digits).replace(mark, "."))
    return value / 100 if cell.endswith("%") else value


def is_number(cell: str) -> bool:
    return not is_missing(cell) and any(number(cell, mark) is not None for mark in _FORMS)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the first telling cell has. None if only the likes of 1,234 have a comma."""
    has_comma = False
    for cell in cells:
        marks = [mark for mark in _FORMS if number(cell, mark) is not None]
        if len(marks) == 1:
            return marks[0]
        has_comma |= bool(marks) and "," in cell
    return None if has_comma else "."


# --- Weka's ARFF, dense or sparse, as the rows that the same table has in CSV.

_STARTS_AS_ARFF = re.compile(r"^\s*@(relation|attribute)\s", re.IGNORECASE | re.MULTILINE)
_ARFF_KEYWORDS = ("@relation", "@attribute", "@data")  # the library skips a misspelt one
_MOST_CELLS = 50_000_000  # a small sparse file can stand for a huge table
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# What Weka takes and liac-arff does not: each pattern, and what to put in its place.
_WEKA_ONLY = (
    (re.compile(rf"""^((?:[^%'"]++|{_QUOTED})*+)%.*"""), r"\1"),  # a comment
    (re.compile(r",\s*\{[\d.]+\}$"), ""),  # a row's weight
    (re.compile(r"(?i)^@relation\s.*"), "@relation any"),
    (re.compile(rf"(?i)^@attribute\s+({_QUOTED}|[^\s{{]+)\s*"), r"@attribute \1 "),
    (re.compile(rf"(?i)^(@attribute (?:{_QUOTED}|[^\s'\"]+)) date\b.*"), r"\1 string"),
)
_ARFF_PROBLEMS: dict[type, str] = {
    arff.BadDataFormat: "the values do not match the attributes; give one for each, or ? for a gap",
    arff.BadNominalValue: "a value is not in its attribute's list; mend it, or add it there",
    arff.BadNumericalValue: "a numeric attribute's value is no number; mend it, or write ?",
    arff.BadAttributeName: "two attributes have this name; rename one",
}


def is_arff(text: str) -> bool:
    return _STARTS_AS_ARFF.search(text) is not None


def read_arff(path: Path, text: str) -> tuple[list[str], Rows]:
    """The attributes' names, and the rows."""
    at = 0

    def lines() -> Iterator[str]:
        nonlocal at
        for line in text.splitlines():
            at += 1
            for pattern, plain in _WEKA_ONLY:
                line = pattern.sub(plain, line.strip())
            if line.startswith("@") and not line.lower().startswith(_ARFF_KEYWORDS):
                raise UsageError(f"{path}:{at}: expected `@attribute NAME TYPE` or `@data`")
            yield line

    rows: Rows = []
    try:
        table = arff.load(lines(), return_type=arff.DENSE_GEN)
        for values in table["data"]:
            rows.append((at, ["?" if value is None else str(value) for value in values]))
            if len(rows) * len(values) > _MOST_CELLS:
                raise UsageError(f"{path} has over {_MOST_CELLS:,} values; give a sample of it")
    except (arff.ArffException, ValueError) as error:
        problem = _ARFF_PROBLEMS.get(type(error), "not ARFF; check it against the lines above it")
        raise UsageError(f"{path}:{at}: {problem}") from error
    return [name for name, _ in table["attributes"]], rows


# --- A feature table in CSV or ARFF: a row for each example, and a column that says which are spam.

_LABELS = MARGINS | dict.fromkeys(("normal", "non-spam", "legitimate", "-1"), -1.0)
_UNDECIDED = frozenset({"undecided", "borderline", "unknown"})
_LABEL_WORDS = frozenset({"class", "label", "target"})
_LABEL_HEADING = re.compile("|".join([*_LABEL_WORDS, "y", "(is.?)?spam"]))
# WEBSPAM's `assessmentscore` is the judges' vote, from which its label is made.
_NO_FEATURE = re.compile(r"#?((host|row|message).?)?id|#|index|unnamed: 0||assessmentscore")
_MOST_CATEGORIES = 20
_LARGEST_VALUE = 1e100


@dataclass(frozen=True)
class _Column:
    name: str
    cells: Sequence[str]  # folded
    lines: Sequence[int]

    @cached_property
    def distinct(self) -> list[str]:
        return [cell for cell in dict.fromkeys(self.cells) if not is_missing(cell)]

    def error(self, path: Path, cell: str, problem: str) -> UsageError:
        line = self.lines[self.cells.index(cell)]
        return UsageError(f"{path}:{line}: {self.name} is {cell[:40]!r}, {problem}")


def read_table(
    path: Path, label: str | None, ignored: Sequence[str], seed: int
) -> tuple[Features, list[str]]:
    """The features, and notes on what was left out."""
    text = read_text(path)
    table = read_arff(path, text) if is_arff(text) else _find_table(path, split_rows(path, text))
    columns = _columns(path, *table)
    labels = _named(path, columns, label) if label else _label_column(path, columns)
    unwanted = [labels, *(_named(path, columns, name) for name in ignored)]
    margins = _margins(path, labels)
    labelled = np.flatnonzero(margins)
    rows = sample(labelled, MOST_ROWS, seed)
    columns = [column for column in columns if all(column is not other for other in unwanted)]
    mark = decimal_mark(cell for column in columns for cell in column.distinct)
    found = [(column, list(_features(path, column, mark))) for column in columns]
    features = [feature for _, own in found for feature in own]
    if not 0 < len(features) <= MOST_FEATURES:
        raise UsageError(f"{path} has {len(features):,} features; give 1 to {MOST_FEATURES:,}")

    notes = []
    if unused := [column.name or "one without a heading" for column, own in found if not own]:
        notes.append(f"Left out the columns that are no features: {', '.join(unused)}.")
    if unlabelled := len(margins) - len(labelled):
        notes.append(f"Left out {counted(unlabelled, 'row')} with no label.")
    if len(rows) < len(labelled):
        notes.append(f"Took {len(rows):,} of the {len(labelled):,} rows at random.")
    values = np.column_stack([values[rows] for _, values in features])
    names = tuple(name for name, _ in features)
    return Features(names, values, margins[rows] > 0, np.arange(len(rows))), notes


def _find_table(path: Path, rows: Rows) -> tuple[list[str], Rows]:
    """Titles, units, notes, empty rows and repeated headings are passed over."""
    clear = next((cells for _, cells in rows if sum(map(bool, cells)) > 1 and _is_data(cells)), [])
    if not clear:
        raise UsageError(
            f"{path} has no rows of numbers with a label; give a CSV or ARFF table that has a "
            "column of spam and ham, or of 1 and 0"
        )
    filled = [row for row in rows if sum(map(bool, row[1])) > 1 or _is_bare_label(row[1], clear)]
    start = [cells for _, cells in filled].index(clear)
    while start and _is_like(filled[start - 1][1], clear, is_top=start == 1):
        start -= 1
    width = _width(clear)
    above = (cells for _, cells in filled[:start] if _is_headings(cells, width))
    headings = max(above, key=lambda cells: len(set(cells) - {""}), default=[])
    if not headings:  # the last cells of `clear` may be gaps
        width = max(_width(cells) for _, cells in filled[start:] if len(cells) == len(clear))
    body = [(line, cells) for line, cells in filled[start:] if cells != headings]
    return headings + [f"column {n + 1}" for n in range(len(headings), width)], body


def _width(cells: list[str]) -> int:
    return max(n for n, cell in enumerate(cells, 1) if cell)


def _is_like(cells: list[str], row: list[str], *, is_top: bool) -> bool:
    """Whether this is a row too, with gaps or a slip: it has numbers and labels where `row` has."""
    words = [folded(cell) for cell in cells]
    fits = [
        is_number(word) if is_number(known) else bool(_margin(word)) or word in _UNDECIDED
        for word, known in zip(words, map(folded, row), strict=False)
        if not is_missing(word) and (is_number(known) or _margin(known))
    ]
    if all(fits):
        return bool(fits) or all(map(is_missing, words))
    may_be_headings = not _LABEL_WORDS.isdisjoint(words) or (
        is_top and not any(map(_margin, words))
    )
    return 2 * sum(fits) > len(fits) and not may_be_headings


def _is_bare_label(cells: list[str], row: list[str]) -> bool:
    """A row that is all gaps but for its label."""
    return len(cells) == len(row) and any(
        _margin(folded(cell)) and _margin(folded(known))
        for cell, known in zip(cells, row, strict=True)
    )


def _is_data(cells: list[str]) -> bool:
    words = [folded(cell) for cell in cells]
    is_labelled = any(map(_margin, words)) and _LABEL_WORDS.isdisjoint(words)
    return is_labelled and sum(map(is_number, words)) >= (1 if len(words) < 4 else 2)


def _is_headings(cells: list[str], width: int) -> bool:
    words = [folded(cell) for cell in cells if cell]
    names = len(words) - sum(map(is_number, words))
    return 2 * names > width or (len(cells) >= width and not _LABEL_WORDS.isdisjoint(words))


def _columns(path: Path, headings: list[str], body: Rows) -> list[_Column]:
    """Those that hold anything."""
    width = len(headings)
    if width > 2 * MOST_FEATURES:
        raise UsageError(f"{path} has {width:,} columns; give up to {MOST_FEATURES:,} features")
    for line, cells in body:
        if any(headings[len(cells) :]) or any(cells[width:]):
            raise UsageError(
                f"{path}:{line}: {len(cells)} values for {width} columns; mend or delete the row"
            )
    lines, fold = [line for line, _ in body], cache(folded)
    down = zip_longest(*(cells for _, cells in body), fillvalue="")
    columns = [
        _Column(name, list(map(fold, cells)), lines)
        for name, cells in zip(headings, down, strict=False)
    ]
    if not (columns := [column for column in columns if column.distinct]):
        raise UsageError(f"{path} has no rows below its headings; check that it is whole")
    return columns


def _named(path: Path, columns: Sequence[_Column], name: str) -> _Column:
    for column in columns:
        if folded(column.name) == folded(name):
            return column
    some = ", ".join(column.name for column in columns[-5:])
    raise UsageError(f"{path} has no column {name!r}; its last columns are {some}")


def _label_column(path: Path, columns: Sequence[_Column]) -> _Column:
    possible = [
        c for c in columns if 2 * sum(map(bool, map(cache(_margin), c.cells))) > len(c.cells)
    ]
    worded = [column for column in possible if "spam" in column.distinct]
    titled = [column for column in possible if _LABEL_HEADING.fullmatch(folded(column.name))]
    last = [c for c in possible if c is columns[-1] and all(map(_margin, c.distinct))]
    for found in (worded, titled, last):
        if len(found) == 1:
            return found[0]
        if found:
            break
    raise UsageError(f"{path}: cannot tell which column says spam or ham; name it with --label")


def _margin(cell: str) -> float:
    return _LABELS.get(re.sub(r"[.,]0*$", "", cell).removeprefix("+"), 0.0)


def _margins(path: Path, labels: _Column) -> Floats:
    for cell in labels.distinct:
        if not _margin(cell) and cell not in _UNDECIDED:
            raise labels.error(path, cell, "but must be spam or ham, 1 or 0, or empty")
    return np.array([_margin(cell) for cell in labels.cells])


def _features(path: Path, column: _Column, mark: str | None) -> Iterator[tuple[str, Floats]]:
    """One for a column of numbers, one for each of a few categories, and none for free text."""
    if _NO_FEATURE.fullmatch(folded(column.name)) or len(set(column.cells)) == 1:
        return
    values = {cell: number(cell, mark or ".") for cell in dict.fromkeys(column.cells)}
    words = {cell for cell, value in values.items() if value is None and not is_number(cell)}
    is_word = [cell in words for cell in column.cells if not is_missing(cell)]
    if 2 * sum(is_word) > len(is_word):
        for category in sorted(column.distinct) if len(values) <= _MOST_CATEGORIES else ():
            yield f"{column.name}={category}", (np.array(column.cells) == category).astype(float)
        return
    for cell, value in values.items():
        if value is None or abs(value) > _LARGEST_VALUE:
            raise column.error(path, cell, "unlike the other numbers; mend it or leave it empty")
        if mark is None and "," in cell:
            raise column.error(path, cell, "which can be read two ways; write 1234 or 1.234")
    yield column.name, np.array([values[cell] for cell in column.cells])
