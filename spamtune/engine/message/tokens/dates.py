"""Dates in a Received field, which would give tokens that say nothing about the sender."""

import re

from spamtune.engine.headers.words import MONTHS, WEEKDAYS, digit_counts

_CORE = re.compile(rb"\d\s(?P<month>[A-Z][a-z]{2})\s(?P<year>\d++)\s(?P<clock>[\d:]++)\s")
_ZONE_PIECE = re.compile(rb"\s*+(?:[-+]\d{4}|\(|(?P<capitals>[A-Z]{2,4}))|\)")


def without_dates(value: bytes) -> bytes:
    kept, at = [], 0
    for core in _CORE.finditer(value):
        if core.start() >= at and _is_date(*core.groups()):
            kept.append(_without_day(value[at : core.start()]))
            at = _zone_end(value, core.end())
    return b"".join([*kept, value[at:]])


def _is_date(month: bytes, year: bytes, clock: bytes) -> bool:
    return (
        month in MONTHS
        and (len(year) == 2 or year[:-2] in (b"19", b"20"))
        and digit_counts(clock, b":") in ((2, 2), (2, 2, 2))
        and clock < b"3"
        and max(clock[3::3]) < ord("6")
    )


def _without_day(lead: bytes) -> bytes:
    """`lead` stops before the day's last digit. Its tens or a blank go, and any weekday."""
    shorter = lead[:-1] if lead[-1:].isspace() or lead[-1:] in b"0123" else lead
    for text in (lead, shorter):
        if text[-5:-2] in WEEKDAYS and text[-2:].rstrip() == b"," and text[-1:].isspace():
            return text[:-5]
    return shorter


def _zone_end(value: bytes, at: int) -> int:
    """Past any offsets, round brackets and names of zones. A name ends in T, so UTC leaves C."""
    while piece := _ZONE_PIECE.match(value, at):
        if not (capitals := piece["capitals"]):
            at = piece.end()
        elif length := 2 if capitals.startswith(b"UT") else capitals.rfind(b"T", 2) + 1:
            at = piece.start("capitals") + length
        else:
            break
    return at
