"""HeaderEval: how a message's dates agree with one another."""

import calendar
import re
from typing import NamedTuple

from spamtune.engine.evals._common import bounds, header, simple
from spamtune.engine.headers.words import MONTHS, OUTLOOK_ID, clauses, digit_counts, hex_outline
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.tables import Tables

_MONTH_NUMBERS = {name.lower(): number for number, name in enumerate(MONTHS, 1)}
_CLOCKS = {(1, 2), (2, 2), (1, 2, 2), (2, 2, 2)}  # how many digits each part has
_QMAIL_BY_USER = re.compile(rb"qmail \d+ invoked by uid ")
_WORD = re.compile(rb"\w+")
_FULL_CLOCK = re.compile(rb" \d++(?::\d++){2}(?= (\S++))")


class _Day(NamedTuple):
    year: bytes
    month: int
    day: bytes
    other_words: list[bytes]


def parse_date(text: bytes, tables: Tables) -> int | None:
    """Seconds since 1970. What is out of range is pulled into it, and what is missing is 0."""
    date = _find_day(text.replace(b",", b" ").split())
    if date is None or (midnight := _midnight(date.year, date.month, float(date.day))) is None:
        return None
    rest = date.other_words
    return max(0, midnight + _clock_seconds(rest) - _zone_seconds(rest, tables))


def _find_day(words: list[bytes]) -> _Day | None:
    """`4 Mar 2025` is best, then `Mar 4 10:11:12 2025`, whose time is lost, then `4 Mar 25`."""
    like_ctime = with_short_year = None
    for at, word in enumerate(words[:-1]):
        if not (month := _MONTH_NUMBERS.get(word.lower())) or not words[at + 1].isdigit():
            continue
        number = words[at + 1]
        if at and words[at - 1].isdigit() and 2 <= len(number) <= 4:
            date = _Day(number, month, words[at - 1], words[: at - 1] + words[at + 2 :])
            if len(number) == 4:
                return date
            with_short_year = with_short_year or date
        clock, year, *_ = *words[at + 2 : at + 4], b"", b""
        if len(digit_counts(clock, b":")) == 3 and len(year) == 4 and year.isdigit():
            like_ctime = like_ctime or _Day(year, month, number, words[:at] + words[at + 4 :])
    return like_ctime or with_short_year


def _clock_seconds(words: list[bytes]) -> int:
    for word in words:
        if b":" in word and digit_counts(word, b":") in _CLOCKS:
            hour, minute, second, *_ = *map(int, word.split(b":")), 0
            return 3600 * min(hour, 23) + 60 * min(minute, 59) + min(second, 59)
    return 0


def _midnight(written_year: bytes, month: int, day: float) -> int | None:
    year = int(written_year)
    if len(written_year) < 4:
        year += 2000 if len(written_year) == 2 and year < 50 else 1900
    if day > 28 and day > calendar.monthrange(2000 + year % 400, month)[1]:
        year, month, day = year + month // 12, month % 12 + 1, 1
    year = min(max(year, 1970), 2037)
    if day == 0 or (month == 2 and day == 29 and not calendar.isleap(year)):
        return None
    return calendar.timegm((year, month, int(day), 0, 0, 0))


def _zone_seconds(words: list[bytes], tables: Tables) -> int:
    """An offset in figures, or else the first short word in capitals, known as a zone or not."""
    for word in words:
        if len(word) == 5 and word[0] in b"+-" and word[1:].isdigit():
            return _offset_seconds(word)
    text = b" ".join(words)
    for name in _WORD.findall(text):
        if 2 <= len(name) <= 4 and name.isalpha() and name.isupper():
            if name in (b"GMT", b"UT", b"UTC") or name + b"-DST" in text:
                return 0
            return _offset_seconds(tables.mapping("time_zones").get(name, b"+0000"))
    return 0


def _offset_seconds(offset: bytes) -> int:
    seconds = 3600 * int(offset[1:3]) + 60 * int(offset[3:])
    return -seconds if offset.startswith(b"-") else seconds


def _stamp(line: bytes, tables: Tables) -> int | None:
    """A Received line is dated by the first full time with a day before it and a zone after."""
    for clock in _FULL_CLOCK.finditer(line):
        *_, lead, month, year = b"", b"", *line[: clock.start()].rsplit(b" ", 2)
        _, space, day = lead.replace(b"\t", b" ").rpartition(b" ")
        if space and (day.isdigit() or day[1:].isdigit()) and len(month) == 3 and year.isdigit():
            return parse_date(b" ".join((day, month, year, clock[0], clock[1])), tables)
    return None


def _is_local_delivery(line: bytes) -> bool:
    return _QMAIL_BY_USER.search(line) is not None or any(
        name == b"localhost" or any(b"127.0.0.1" in note for note in rest.split(b" ")[:2])
        for name, rest in clauses(line, b"from")
    )


def _is_fetch(line: bytes) -> bool:
    return any(rest.startswith(b"(fetchmail-") for _, rest in clauses(line, b"by localhost with"))


def _without_fetch(lines: list[bytes]) -> list[bytes]:
    """fetchmail, and the delivery after it, may come long after the message arrived."""
    if any(b"(fetchmail-" in line for line in lines[:2]):
        at = 1 if _is_local_delivery(lines[0]) else 0
        if at < len(lines) and _is_fetch(lines[at]):
            return lines[at + 1 :]
    return lines


def _date_shift(message: Message) -> int:
    """By how many seconds the Date is ahead of the Received line that is nearest in time."""
    dates = [*message.header(b"resent-date"), *message.header(b"date")]
    tables = message.settings.derived(Tables)
    written = next((at for date in dates if (at := parse_date(date, tables)) is not None), None)
    if written is None:
        return 0
    lines = _without_fetch([line for line in message.header(b"received") if line.strip()])
    shifts = [written - stamp for line in lines if (stamp := _stamp(line, tables)) is not None]
    if len(shifts) > 1 and shifts[-1] == 0:
        del shifts[-1]  # the sender may have written the first line too
    return min(shifts, key=abs, default=0)


@eval_function("HeaderEval")
def check_for_shifted_date(rule: EvalRule, least: bytes, most: bytes) -> Check:
    low, high = (3600 * hours for hours in bounds(least, most))
    return lambda message: low <= message.derived(_date_shift) < high


# Outlook's id holds the upper half of a Windows FILETIME: 100 ns ticks since 1601.
_TICKS_PER_SECOND = 1e7 / 2**32
_TICKS_BEFORE_1970 = 11_644_473_600 * _TICKS_PER_SECOND
_TICKS_ALLOWED = 250


@simple("HeaderEval")
def check_outlook_message_id(message: Message) -> bool:
    own_id = header(message, "MESSAGEID")
    if not hex_outline(own_id).startswith(b"<%s@" % OUTLOOK_ID):
        return False
    tables = message.settings.derived(Tables)
    times = (parse_date(header(message, name), tables) or 0 for name in ("Date", "Received"))
    expected = (int(time * _TICKS_PER_SECOND + _TICKS_BEFORE_1970) for time in times)
    return all(abs(int(own_id[5:13], 16) - ticks) >= _TICKS_ALLOWED for ticks in expected)
