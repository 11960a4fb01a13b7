"""How text looks under the elements that are open: as much as decides whether it can be seen."""

import re
from collections import Counter
from typing import NamedTuple

from spamtune.engine.message.characters import WIDE_SPACE
from spamtune.engine.message.html.colours import (
    TRANSPARENT,
    attribute_colour,
    background_colour,
    style_colour,
)
from spamtune.errors import Unknown

DEFAULT_SIZE = 3

_CELL = (b"bgcolor", b"style")
# The elements that carry a style, each with the attributes that count on it.
# Most, even `bgcolor`, change nothing, but an element that has one reports its font size.
STYLED: dict[bytes, tuple[bytes, ...]] = {
    b"body": (b"text", b"bgcolor", b"background", b"link", b"alink", b"vlink"),
    b"font": (b"color", b"size", b"face"),
    b"basefont": (b"color", b"size", b"face"),
    b"marquee": (b"bgcolor", b"background"),
    **dict.fromkeys((b"table", b"tr", b"td", b"th"), _CELL),
    **dict.fromkeys((b"span", b"p", b"div", b"a"), (b"style",)),
    **dict.fromkeys((b"big", b"small"), ()),
}
_IMPLIED_ENDS = {b"td": (b"font", b"td"), b"tr": (b"font", b"td", b"tr")}
_STEPS = {b"big": 1, b"small": -1}
_SIZE = re.compile(rb"\s*([+-]?)(\d{1,15})")
_PROPERTY = re.compile(
    rb"(?:\A|;)\s*+((?i:(?:background-)?color(?=:))|background(?=:)|display|visibility)\s*+:([^;]*+)"
)


class Change(NamedTuple):
    """What a start tag does to the style. None inherits."""

    ink: bytes | None = None
    paper: bytes | None = None
    size: tuple[bool, int] | None = None  # whether it is relative to the base size, and how much
    undisplayed: bool | None = None
    hidden: bool | None = None


# The element, then ink, paper, size, `display: none` and `visibility: hidden`.
Style = tuple[bytes, bytes, bytes, int, bool, bool]
NO_CHANGE = Change()


def read_change(name: bytes, attributes: dict[bytes, bytes]) -> Change:
    values = {key: attributes[key] for key in STYLED[name] if key in attributes}
    if not values:
        return NO_CHANGE
    if any(not value.isascii() and WIDE_SPACE.search(value.decode()) for value in values.values()):
        raise Unknown("the message's HTML has a style with unusual white space")
    ink = values.get(b"color", values.get(b"text"))
    size = _SIZE.match(values.get(b"size", b""))
    change = Change(
        None if ink is None else attribute_colour(ink),
        size=(bool(size[1]), int(size[1] + size[2])) if size else None,
    )
    for key, value in _PROPERTY.findall(values.get(b"style", b"")):
        change = _with_property(change, key.lower(), value.strip() or value.strip(b"\n")[:1])
    return change


def _with_property(change: Change, key: bytes, value: bytes) -> Change:
    """A value of white space alone counts only as a colour, and an invalid one."""
    if not value or b"\n" in value or (value.isspace() and not key.endswith(b"color")):
        return change
    if key == b"display":
        return change._replace(undisplayed=value.lower() == b"none")
    if key == b"visibility":
        return change._replace(hidden=value.lower() == b"hidden")
    colour = background_colour(value) if key == b"background" else style_colour(value)
    if colour is None:
        return change
    return change._replace(ink=colour) if key == b"color" else change._replace(paper=colour)


class Styles:
    def __init__(self) -> None:
        self.stack: list[Style] = [(b"", b"000000", b"ffffff", DEFAULT_SIZE, False, False)]
        self.sizes = {DEFAULT_SIZE}
        self._open: Counter[bytes] = Counter()
        self._base_size = DEFAULT_SIZE

    def open(self, name: bytes, change: Change) -> None:
        stack = self.stack
        if name == b"basefont" and change.size and not change.size[0]:
            self._base_size = change.size[1]
            return
        if name in _IMPLIED_ENDS and self._open[name]:
            while stack[-1][0] in _IMPLIED_ENDS[name]:
                self._open[stack.pop()[0]] -= 1
        _, ink, paper, size, undisplayed, hidden = stack[-1]
        if change is NO_CHANGE:
            size += _STEPS.get(name, 0)
        else:
            new_ink, new_paper, new_size, now_undisplayed, now_hidden = change
            if new_paper is not None and new_paper != TRANSPARENT:
                paper = new_paper
            if new_ink is not None:
                ink = paper if new_ink == TRANSPARENT else new_ink
            undisplayed = undisplayed if now_undisplayed is None else now_undisplayed
            hidden = hidden if now_hidden is None else now_hidden
            if new_size:
                size = new_size[1] + self._base_size * new_size[0]
            self.sizes.add(size)
        stack.append((name, ink, paper, size, undisplayed, hidden))
        self._open[name] += 1

    def close(self, name: bytes) -> None:
        """Closes whatever was left open inside the element too."""
        if self._open[name] and name != b"body":
            closed = None
            while closed != name:
                closed = self.stack.pop()[0]
                self._open[closed] -= 1
