"""Read what is new in the plug-in's logs into the store. The logs are only ever read."""

import glob
import os
import re
import sqlite3
import stat
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from spamtune.config.live import Live
from spamtune.evidence.records import (
    LONGEST_RECORD,
    LONGEST_RULE_LIST,
    parse_record,
    parse_rule_list,
)
from spamtune.store import live
from spamtune.text import counted

_LOG_NAME = re.compile(r"hits-.*\.jsonl")
_RULE_LIST_NAME = re.compile(r"rules-([0-9a-f]{16})\.json")
_START_BYTES = 128  # enough for the first record's time and digest
_LINES_A_TRANSACTION = 2000
_DAY = 86_400


def take_in_scans(database: sqlite3.Connection, settings: Live) -> list[str]:
    """Add new records and drop old ones. Returns notes on whatever could not be read."""
    notes: list[str] = []
    now = time.time()
    oldest = now - settings.keep_days * _DAY
    old_marks = live.bookmarks(database)
    marks = {}
    known_lists = live.rule_list_names(database)
    for path in _files(settings, notes):
        try:
            if _LOG_NAME.fullmatch(path.name):
                marks[path], damaged = _read_log(database, path, old_marks.get(path), now)
                if damaged:
                    notes.append(f"ignored {counted(damaged, 'damaged line')} in {path}")
            elif (named := _RULE_LIST_NAME.fullmatch(path.name)) and named[1] not in known_lists:
                _read_rule_list(database, path, named[1])
        except OSError as error:
            notes.append(_unreadable(path, error))
    if marks != old_marks:
        live.save_bookmarks(database, marks)
    live.expire(database, before=oldest, keep=settings.keep_scans)
    return notes


def _files(settings: Live, notes: list[str]) -> Iterator[Path]:
    matches = {match for pattern in settings.logs for match in (pattern, *glob.glob(pattern))}
    for directory in sorted(Path(match) for match in matches if os.path.isdir(match)):
        try:
            yield from sorted(directory.iterdir())
        except OSError as error:
            notes.append(_unreadable(directory, error))


def _unreadable(path: Path, error: OSError) -> str:
    return f"cannot read the plug-in's log {path}: {error.strerror}; run `spamtune doctor`"


def _open_plain(path: Path) -> BinaryIO:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "not a plain file")
    return open(descriptor, "rb")


def _read_rule_list(database: sqlite3.Connection, path: Path, name: str) -> None:
    with _open_plain(path) as file:
        data = file.read(LONGEST_RULE_LIST)
    if parse_rule_list(data, name) is not None:  # else half written, and whole next time
        live.add_rule_list(database, name, data)


def _read_log(
    database: sqlite3.Connection, path: Path, mark: live.Bookmark | None, now: float
) -> tuple[live.Bookmark, int]:
    damaged = 0
    with _open_plain(path) as file:
        start = file.read(_START_BYTES)
        is_same_log = mark and mark.start == start and mark.position <= file.seek(0, os.SEEK_END)
        file.seek(mark.position if mark and is_same_log else 0)
        lines = _whole_lines(file)
        while batch := list(islice(lines, _LINES_A_TRANSACTION)):
            # A record dated in the future would never expire.
            scans = [
                live.Scan(min(r.time, now), r.score_set, r.rules, r.content, line)
                for line in batch
                if (r := parse_record(line))
            ]
            live.add_scans(database, scans)
            damaged += len(batch) - len(scans)
        return live.Bookmark(start, file.tell()), damaged


def _whole_lines(file: BinaryIO) -> Iterator[bytes]:
    """Stops before a line that is still being written. An overlong one comes in pieces."""
    while line := file.readline(LONGEST_RECORD + 1):
        if len(line) <= LONGEST_RECORD and not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        if line := line.rstrip(b"\r\n"):
            yield line
