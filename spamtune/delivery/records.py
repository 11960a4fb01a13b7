"""The plug-in's logs: their format, and reading what is new in them."""

import glob
import hashlib
import os
import re
import sqlite3
import stat
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, BinaryIO, TypeVar

from msgspec import Meta, Struct, field, json

from spamtune.config import Live
from spamtune.delivery.scans import (
    Bookmark,
    Scan,
    add_rule_list,
    add_scans,
    bookmarks,
    expire,
    rule_list_names,
    save_bookmarks,
)
from spamtune.model import DYNAMIC_RULES, RuleSet
from spamtune.output import counted

# --- The formats that the plug-in writes. Anything in them may be damaged or forged.

FORMAT_VERSION = 1
LONGEST_RECORD = 1 << 16
LONGEST_RULE_LIST = 1 << 23
MOST_HITS = 30_000  # a rule's count is cut to this

Value = TypeVar("Value")
_Points = Annotated[float, Meta(ge=-1e6, le=1e6)]
_Time = Annotated[float, Meta(ge=0, le=1e11)]
_Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
_Counts = dict[str, Annotated[int, Meta(ge=1)]]


class Record(Struct, frozen=True, kw_only=True):
    """One live scan."""

    version: Annotated[int, Meta(ge=1, le=FORMAT_VERSION)] = field(name="v")
    time: _Time
    score_set: Annotated[int, Meta(ge=0, le=3)] = field(name="set")
    rules: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]  # names the list of rules in force
    content: _Digest  # as in `matching`
    trace: _Digest
    complete: bool  # not short-circuited, timed out or without DNS
    score: _Points
    required: _Points  # the recipient's required_score
    bayes: Annotated[float, Meta(ge=0, le=1)] | None
    dynamic: dict[str, _Points]
    hits: _Counts
    # An older plug-in wrote none of the rest.
    loaded: _Time | None = None  # when the scanner read its configuration
    site_required: _Points | None = None  # required_score before the recipient's preferences
    host_required: _Points | None = None  # amavis's own level
    own: dict[str, _Points] = field(default_factory=dict)  # scores that were not the site's
    database: _Digest | None = None  # of the Bayes database's name

    def __post_init__(self) -> None:
        if max(self.hits.values(), default=1) > MOST_HITS:
            self.hits.update({name: min(count, MOST_HITS) for name, count in self.hits.items()})

    @property
    def offset(self) -> float:
        return sum(points for name, points in self.dynamic.items() if name in DYNAMIC_RULES)

    def hits_in(self, stock_rules: RuleSet) -> dict[str, int]:
        """Leaves out generated rules, and rules that have since been removed."""
        return {name: count for name, count in self.hits.items() if name in stock_rules.rules}


def parse_record(line: bytes) -> Record | None:
    """None for anything but a whole and sound record."""
    return _decoded(line, Record) if len(line) <= LONGEST_RECORD else None


def parse_rule_list(data: bytes, name: str) -> dict[str, int] | None:
    """Each rule with a bit for every score set it runs in; None unless `name` is its digest."""
    return _decoded(data, _Counts) if hashlib.sha256(data).hexdigest()[:16] == name else None


def _decoded(data: bytes, kind: type[Value]) -> Value | None:
    try:
        return json.decode(data, type=kind)
    except (ValueError, RecursionError):
        return None


# --- Read what is new in the plug-in's logs into the store. The logs are only ever read.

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
    old_marks = bookmarks(database)
    marks = {}
    known_lists = rule_list_names(database)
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
        save_bookmarks(database, marks)
    expire(database, before=oldest, keep=settings.keep_scans)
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
        add_rule_list(database, name, data)


def _read_log(
    database: sqlite3.Connection, path: Path, mark: Bookmark | None, now: float
) -> tuple[Bookmark, int]:
    damaged = 0
    with _open_plain(path) as file:
        start = file.read(_START_BYTES)
        is_same_log = mark and mark.start == start and mark.position <= file.seek(0, os.SEEK_END)
        file.seek(mark.position if mark and is_same_log else 0)
        lines = _whole_lines(file)
        while batch := list(islice(lines, _LINES_A_TRANSACTION)):
            # A record dated in the future would never expire.
            scans = [
                Scan(min(r.time, now), r.score_set, r.rules, r.content, line)
                for line in batch
                if (r := parse_record(line))
            ]
            add_scans(database, scans)
            damaged += len(batch) - len(scans)
        return Bookmark(start, file.tell()), damaged


def _whole_lines(file: BinaryIO) -> Iterator[bytes]:
    """Stops before a line that is still being written. An overlong one comes in pieces."""
    while line := file.readline(LONGEST_RECORD + 1):
        if len(line) <= LONGEST_RECORD and not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        if line := line.rstrip(b"\r\n"):
            yield line
