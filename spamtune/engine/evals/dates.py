"""HeaderEval: how a message's dates agree with one another."""

import calendar
import re

from spamtune.engine.evals._common import bounds, header, simple
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function

_MONTHS = b"jan feb mar apr may jun jul aug sep oct nov dec".split()
_ZONE_HOURS = {
    name: hours
    for hours, names in {
        -10: b"HST HAST",
        -9: b"AKST HADT",
        -8: b"PST AKDT",
        -7: b"MST PDT",
        -6: b"CST MDT",
        -5: b"EST CDT",
        -4: b"AST EDT",
        -3.5: b"NST",
        -3: b"ADT BRT",
        -2.5: b"NDT",
        -2: b"BRST",
        1: b"BST CET IST MET MEZ WEST",
        2: b"CEST EET MEST MESZ",
        3: b"EEST IDT MSK",
        4: b"MSD",
        8: b"AWST HKT PHT SGT",
        9: b"JST KST",
        9.5: b"ACST",
        10: b"AEST",
        10.5: b"ACDT",
        11: b"AEDT",
        12: b"NZST",
        13: b"NZDT",
    }.items()
    for name in names.split()
}
_MONTH = rb"(?P<month>(?i:%s))" % b"|".join(_MONTHS)
_LAYOUTS = tuple(
    re.compile(b" " + layout + b"(?= )")
    for layout in (
        rb"(?P<day>\d++) %s (?P<year>\d{4})" % _MONTH,
        rb"%s (?P<day>\d++) \d++:\d++:\d++ (?P<year>\d{4})" % _MONTH,  # its time is not read
        rb"(?P<day>\d++) %s (?P<year>\d{2,3})" % _MONTH,
    )
)
_TIME = re.compile(rb" (\d\d?):(\d\d)(?::(\d\d))? ")
_OFFSET = re.compile(rb" ([-+])(\d\d)(\d\d) ")
_ZONE = re.compile(rb"\b[A-Z]{2,4}(?:-DST)?\b")
_STAMP = re.compile(rb"\s.?\d++ \S{3} \d++ \d++:\d++:\d++ \S+")


def parse_date(text: bytes) -> int | None:
    """Seconds since 1970. What is out of range is pulled into it, and what is missing is 0."""
    text = b" %s " % b" ".join(text.replace(b",", b" ").split())
    for layout in _LAYOUTS:
        if date := layout.search(text):
            break
    else:
        return None
    midnight = _midnight(date["year"], _MONTHS.index(date["month"].lower()) + 1, float(date["day"]))
    if midnight is None:
        return None
    rest = text[: date.start()] + text[date.end() :]
    hour, minute, second = map(int, time.groups(b"0")) if (time := _TIME.search(rest)) else (0,) * 3
    local = midnight + 3600 * min(hour, 23) + 60 * min(minute, 59) + min(second, 59)
    return max(0, local - _zone_seconds(rest))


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


def _zone_seconds(text: bytes) -> int:
    if offset := _OFFSET.search(text):
        seconds = 3600 * int(offset[2]) + 60 * int(offset[3])
        return -seconds if offset[1] == b"-" else seconds
    name = _ZONE.search(text)
    return int(3600 * _ZONE_HOURS.get(name[0], 0)) if name else 0


_LOCAL_DELIVERY = re.compile(
    rb"\bfrom (?:localhost\s|(?:\S++ ){1,2}\S*\b127\.0\.0\.1\b)|qmail \d+ invoked by uid \d"
)
_FETCHMAIL = re.compile(rb"\bby localhost with \w+ \(fetchmail-[\d.]")


def _without_fetch(lines: list[bytes]) -> list[bytes]:
    """fetchmail, and the delivery after it, may come long after the message arrived."""
    if any(b"(fetchmail-" in line for line in lines[:2]):
        at = 1 if _LOCAL_DELIVERY.search(lines[0]) else 0
        if at < len(lines) and _FETCHMAIL.search(lines[at]):
            return lines[at + 1 :]
    return lines


def _date_shift(message: Message) -> int:
    """By how many seconds the Date is ahead of the Received line that is nearest in time."""
    dates = [*message.header(b"resent-date"), *message.header(b"date")]
    written = next((date for date in map(parse_date, dates) if date is not None), None)
    if written is None:
        return 0
    lines = _without_fetch([line for line in message.header(b"received") if line.strip()])
    stamps = (parse_date(stamp[0]) for stamp in map(_STAMP.search, lines) if stamp)
    shifts = [written - stamp for stamp in stamps if stamp is not None]
    if len(shifts) > 1 and shifts[-1] == 0:
        del shifts[-1]  # the sender may have written the first line too
    return min(shifts, key=abs, default=0)


@eval_function("HeaderEval")
def check_for_shifted_date(rule: EvalRule, least: bytes, most: bytes) -> Check:
    low, high = (3600 * hours for hours in bounds(least, most))
    return lambda message: low <= message.derived(_date_shift) < high


_OUTLOOK_ID = re.compile(rb"<[\da-f]{4}([\da-f]{8})(?:\$[\da-f]{8}){2}@")
# The id holds the upper half of a Windows FILETIME: 100 ns ticks since 1601.
_TICKS_PER_SECOND = 1e7 / 2**32
_TICKS_BEFORE_1970 = 11_644_473_600 * _TICKS_PER_SECOND
_TICKS_ALLOWED = 250


@simple("HeaderEval")
def check_outlook_message_id(message: Message) -> bool:
    found = _OUTLOOK_ID.match(header(message, "MESSAGEID"))
    if not found:
        return False
    times = (parse_date(header(message, name)) or 0 for name in ("Date", "Received"))
    expected = (int(time * _TICKS_PER_SECOND + _TICKS_BEFORE_1970) for time in times)
    return all(abs(int(found[1], 16) - ticks) >= _TICKS_ALLOWED for ticks in expected)
