"""A table's numbers, written with a decimal point or with a decimal comma."""

import re
import unicodedata
from collections.abc import Iterable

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
