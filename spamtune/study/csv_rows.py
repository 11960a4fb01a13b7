"""The rows of a table that a person or a spreadsheet saved."""

import csv
import io
from pathlib import Path

from spamtune.errors import UsageError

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
