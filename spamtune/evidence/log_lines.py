"""The lines of a mass-check log: `verdict score id hits extras`, where the last two may be absent.

The verdict is the scanner's and the score is truncated, so neither is read. A message's label is
the log that it is in.
"""

import codecs
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from spamtune.errors import UsageError
from spamtune.mail import formats
from spamtune.mail.parsing import LOG_BYTES, LOG_LINE_BYTES, Unusable
from spamtune.model import NETWORK_BIT
from spamtune.output import counted

_LINE = re.compile(rb"[Y.][ \t]+-?[\d.]+[ \t]+(\S+)[ \t]*+(?:([\w,()]++)(?!\S))?[ \t]*(\w+=.*)?")
_EXTRA = re.compile(rb",(time|set|reuse|bayes|path)=([^,\s]+)")
_MBOX_PLACE = re.compile(r"(.*?)(?::<.*|\.\d+)")
_OTHER_LINES_TO_GIVE_UP = 100_000
_CUT_OFF = b"(cut off)"
_LAST_TIME = 2**32


class LogLine(NamedTuple):
    path: str
    hits: bytes  # NAME or NAME(count), with commas between
    time: int  # 0 where unknown
    score_set: int | None  # has its Bayes bit only where Bayes scored this message
    bayes: float  # NaN where unknown
    in_mbox: bool = False

    @property
    def mailbox(self) -> str:
        place = _MBOX_PLACE.fullmatch(self.path) if self.in_mbox else None
        return place[1] if place else self.path.rpartition("/")[0]


def read_lines(path: Path, notes: list[str]) -> Iterator[LogLine]:
    """The messages in a plain or compressed log. Lines that are skipped get a note."""
    good = bad = first_bad = 0
    try:
        with path.open("rb") as file:
            chunks = formats.chunks(file, always_allowed=LOG_BYTES)
            for number, text in enumerate(split_lines(chunks), 1):
                if number - good > good + _OTHER_LINES_TO_GIVE_UP:
                    raise _not_a_log(path, first_bad or number)
                if not text or text.startswith(b"#"):
                    continue
                if line := parse_line(text):
                    good += 1
                    yield line
                else:
                    bad, first_bad = bad + 1, first_bad or number
    except OSError as error:
        raise UsageError(f"cannot read the log {path}: {error.strerror}") from error
    except Unusable as reason:
        raise UsageError(f"cannot read the log {path}: it is {reason}") from reason
    if bad > good:
        raise _not_a_log(path, first_bad)
    if bad:
        notes.append(
            f"Skipped {counted(bad, 'line')} of {path}, first line {first_bad}: damaged, or longer "
            f"than {LOG_LINE_BYTES // 10**6} MB."
        )


def _not_a_log(path: Path, line: int) -> UsageError:
    return UsageError(
        f"{path}:{line}: not a mass-check log, whose lines are like `Y 7 PATH RULE,RULE` in ASCII "
        "or UTF-8; give mail with --ham or --spam"
    )


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Stripped lines. One that is too long is kept only to just past the limit."""
    line = rest = b""
    for chunk in chunks:
        lines = (rest + chunk).splitlines(keepends=True)
        rest = lines.pop()[: LOG_LINE_BYTES + 1] if lines and lines[-1][-1:] != b"\n" else b""
        for line in lines:
            yield line.removeprefix(codecs.BOM_UTF8).strip()
    # A log that is still being written may stop in the middle of a hit list.
    is_cut_off = rest[:1] in (b"Y", b".") and b",set=" in line and b"set=" not in rest
    yield _CUT_OFF if is_cut_off else rest.removeprefix(codecs.BOM_UTF8).strip()


def parse_line(text: bytes) -> LogLine | None:
    fields = _LINE.fullmatch(text) if len(text) <= LOG_LINE_BYTES else None
    if fields is None:
        return None
    path, hits, rest = fields.groups(b"")
    extras = dict(_EXTRA.findall(b"," + rest))
    try:
        time = int(extras.get(b"time", 0))
        bayes = float(extras.get(b"bayes", math.nan))
        score_set = int(extras[b"set"]) & 3 if b"set" in extras else None
    except ValueError:
        return None
    if score_set is not None and extras.get(b"reuse") == b"yes":
        score_set |= NETWORK_BIT  # the network hits were copied from delivery
    return LogLine(
        os.fsdecode(unquote_to_bytes(extras[b"path"]) if b"path" in extras else path),
        hits,
        time if 0 < time < _LAST_TIME else 0,
        score_set,
        bayes if 0 <= bayes <= 1 else math.nan,
        b"format=m" in rest or b":<" in path,
    )


def format_line(line: LogLine, total: float, is_flagged: bool) -> bytes:
    """As mass-check writes it. Where its `_` for white space loses the path, `path=` keeps it."""
    shown = line.path.replace(" ", "_")
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else "_" for c in shown)
    extras = [f"time={line.time}"] if line.time else []
    extras += ["scantime=0", f"format={'m' if line.in_mbox else 'f'}"]
    if not math.isnan(line.bayes):
        extras.append(f"bayes={line.bayes!r}")
    if shown != line.path:
        extras.append(f"path={quote(os.fsencode(line.path))}")
    reused = "yes" if (line.score_set or 0) & NETWORK_BIT else "no"
    extras += [f"reuse={reused}", f"set={line.score_set}"]
    start = f"{'Y' if is_flagged else '.'} {int(total):2d} {shown}"
    return b"%b %b %b\n" % (os.fsencode(start), line.hits, ",".join(extras).encode())
