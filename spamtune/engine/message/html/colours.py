"""Colours as HTML attributes and CSS write them, and whether two can be told apart."""

import math
import re
from enum import Enum

from spamtune.engine.message.html.colour_names import NAMED
from spamtune.errors import Unknown


class NoColour(Enum):
    INVALID = "invalid"
    TRANSPARENT = "transparent"
    BLANK = "#"  # valid, and unlike any colour


Rgb = tuple[int, ...]
Colour = Rgb | NoColour

LUMA = (0.2126, 0.7152, 0.0722)  # ITU-R BT.709
LEAST_DISTANCE = 12  # found by moving one channel at a time away from the background

_HEX = re.compile(rb"#+([0-9a-f]*)")
_FUNCTION = re.compile(rb"rgb\((\d+)(%?),\s*(\d+)\2,\s*(\d+)\2\s*\)")
_NOT_IN_NUMBERS = bytes(set(range(256)) - set(b"0123456789,"))


def attribute_colour(value: bytes) -> Colour:
    """A keyword, `#` and any number of hex digits, or a well-formed `rgb()`."""
    value = value.lower()
    if value in NAMED:
        return tuple(bytes.fromhex(NAMED[value].decode()))
    if written := _HEX.fullmatch(value):
        digits = written[1].decode()
        if not digits:
            return NoColour.BLANK
        if len(digits) < 6:
            digits = "".join(2 * digit for digit in digits.ljust(3, "0"))
        return tuple(bytes.fromhex(digits[:6]))
    if function := _FUNCTION.search(value):
        full = 100 if function[2] else 255
        levels = [_level(number) for number in function.group(1, 3, 4)]
        if max(levels) > full:
            raise Unknown("the message's HTML has a colour out of range")
        return tuple(level * 255 // full for level in levels)
    return NoColour.INVALID


def css_colour(value: bytes) -> Colour | None:
    """None leaves the colour as it is. Of `rgb()` and `rgba()` only digits and commas count."""
    value = value.lower()
    if b"rgb" in value:
        numbers = value.translate(None, _NOT_IN_NUMBERS) + b",,"
        return tuple(min(_level(number), 255) for number in numbers.split(b",")[:3])
    words, mark, priority = value.rpartition(b"!")
    value = (words if mark and priority.strip() == b"important" else value).strip()
    if value == b"inherit":
        return None
    return NoColour.TRANSPARENT if value == b"transparent" else attribute_colour(value)


def are_alike(one: Rgb, other: Rgb) -> bool:
    gaps = (weight * (a - b) for weight, a, b in zip(LUMA, one, other, strict=True))
    return math.hypot(*gaps) < LEAST_DISTANCE


def _level(digits: bytes) -> int:
    return int(digits.lstrip(b"0")[:4] or b"0")
