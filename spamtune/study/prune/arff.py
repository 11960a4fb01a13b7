"""Weka's ARFF, dense or sparse, as the rows that the same table has in CSV."""

import re
from pathlib import Path

from spamtune.errors import UsageError
from spamtune.study.csv_rows import Rows

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_WORD = re.compile(rf"{_QUOTED}|[^\s,{{}}%]+|%.*")
_STARTS_AS_ARFF = re.compile(r"^\s*@(relation|attribute)\s", re.IGNORECASE | re.MULTILINE)
_INSTANCE_WEIGHT = re.compile(r",\s*\{[\d.]+\}$")
_MOST_CELLS = 50_000_000  # a small sparse file can stand for a huge table


def is_arff(text: str) -> bool:
    return _STARTS_AS_ARFF.search(text) is not None


def read_arff(path: Path, text: str) -> tuple[list[str], Rows]:
    """The attributes' names, and the rows."""
    lines = (
        (number, line)
        for number, line in enumerate(map(str.strip, text.splitlines()), 1)
        if line and not line.startswith("%")
    )
    names, defaults = [], []
    for number, line in lines:
        if attribute := _ATTRIBUTE.fullmatch(line):
            names.append(_unquoted(attribute[1]))
            values = _words(attribute[2]) if attribute[2].startswith("{") else []
            defaults.append(values[0] if values else "0")
        elif line.lower().startswith("@data"):
            break
        elif not line.lower().startswith("@relation"):
            raise UsageError(f"{path}:{number}: expected `@attribute NAME TYPE` or `@data`")
    data = list(lines)
    if len(data) * len(names) > _MOST_CELLS:
        raise UsageError(f"{path} has over {_MOST_CELLS:,} values; give a sample of its rows")
    return names, [(n, _cells(f"{path}:{n}", line, defaults)) for n, line in data]


def _cells(place: str, line: str, defaults: list[str]) -> list[str]:
    words = _words(_INSTANCE_WEIGHT.sub("", line))
    if not line.startswith("{"):
        if len(words) != len(defaults):
            raise UsageError(
                f"{place}: {len(words)} values for {len(defaults)} attributes; write ? for a gap"
            )
        return words
    cells = defaults.copy()
    try:
        for index, value in zip(words[::2], words[1::2], strict=True):
            cells[range(len(cells)).index(int(index))] = value
    except ValueError:
        raise UsageError(
            f"{place}: a sparse row is pairs of a number below {len(cells)} and a value"
        ) from None
    return cells


def _words(text: str) -> list[str]:
    return [_unquoted(word) for word in _WORD.findall(text) if not word.startswith("%")]


def _unquoted(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word[1:-1]) if word[0] in "'\"" else word
