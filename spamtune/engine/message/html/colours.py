"""Colours in attributes and styles, and whether text in one can be read on another."""

import re
from functools import lru_cache
from math import hypot

from spamtune.engine.message.html.colour_names import NAMED

INVALID = b"invalid"
TRANSPARENT = b"transparent"
LEAST_CONTRAST = 12

_LUMINANCE = (0.2126, 0.7152, 0.0722)
_PLAUSIBLE = re.compile(rb"\A[#0-9a-f]*\Z|rgb\([\d%, ]*\)")
_RGB = re.compile(rb"rgb\((\d{1,9})(%?),\s*(\d{1,9})\2,\s*(\d{1,9})\2\s*\)")
_IMPORTANT = re.compile(rb"!\s*+important$")
_BACKGROUND_PIECE = re.compile(rb"[(), ]|[^(), ]+")
_HEX = re.compile(rb"[0-9a-f]{6}")


def attribute_colour(value: bytes) -> bytes:
    """Six hexadecimal digits, or `INVALID`."""
    value = value.lower().strip()
    if value in NAMED:
        return NAMED[value]
    if not _PLAUSIBLE.search(value):
        return INVALID
    if rgb := _RGB.search(value):
        levels = [int(level) for level in rgb.group(1, 3, 4)]
        value = b"#%02x%02x%02x" % tuple(int(n / 100 * 255) if rgb[2] else n for n in levels)
    if not value.startswith(b"#"):
        return INVALID
    digits = re.sub(rb"[^0-9a-f]", b"", value)
    if len(digits) >= 6 or not digits:
        return digits[:6]
    return b"".join(bytes([digit, digit]) for digit in digits[:3].ljust(3, b"0"))


def style_colour(value: bytes) -> bytes | None:
    """None leaves the inherited colour in force."""
    value = _IMPORTANT.sub(b"", value.lower()).rstrip()
    if value == TRANSPARENT:
        return value
    if b"rgb" in value:
        levels = [*re.sub(rb"[^\d,]", b"", value).split(b","), b"", b""][:3]
        return bytes(min(int(level.lstrip(b"0")[:4] or 0), 255) for level in levels).hex().encode()
    return None if value == b"inherit" else attribute_colour(value)


def background_colour(value: bytes) -> bytes | None:
    """The first colour in the bottom layer of the `background` shorthand."""
    words, depth = [bytearray()], 0
    for piece in _BACKGROUND_PIECE.findall(value.removesuffix(b",")):
        depth = max(depth + (piece == b"(") - (piece == b")"), 0)
        if depth or piece not in (b",", b" "):
            words[-1] += piece
        if not depth and piece == b",":
            words = [bytearray()]
        elif not depth and piece in (b" ", b")"):
            words.append(bytearray())
    colours = (attribute_colour(bytes(word)) for word in words)
    return next((colour for colour in colours if colour != INVALID), None)


@lru_cache(maxsize=1024)
def is_low_contrast(ink: bytes, paper: bytes) -> bool:
    if ink == paper:
        return True
    if not (_HEX.fullmatch(ink) and _HEX.fullmatch(paper)):
        return False
    channels = zip(_LUMINANCE, *(bytes.fromhex(c.decode()) for c in (ink, paper)), strict=True)
    return hypot(*(weight * (one - other) for weight, one, other in channels)) < LEAST_CONTRAST
