"""How text looks, as far as that decides whether a reader can see it."""

import re
from dataclasses import dataclass
from functools import lru_cache

from spamtune.engine.message.characters import SPACES
from spamtune.engine.message.html.colours import (
    Colour,
    NoColour,
    are_alike,
    attribute_colour,
    css_colour,
)
from spamtune.errors import Unknown

USUAL_SIZE = 3
WITH_CSS = frozenset(b"a div p span table td th tr".split())
STYLED = WITH_CSS | frozenset(b"basefont big body font small".split())

_COLOUR_ATTRIBUTES = {b"basefont": b"color", b"body": b"text", b"font": b"color"}
_BODY_ATTRIBUTES = b"alink background bgcolor link text vlink".split()
_FONT_ATTRIBUTES = b"color face size".split()
_SIZE_STEPS = {b"big": 1, b"small": -1}
_SIZE = re.compile(rb"\s*([-+]?)(\d+)")
_DECLARATION = re.compile(
    rb";\s*+(?:((?i:background-)?(?i:color))|(background)|(display|visibility)\s*+):([^;]*+)"
)
_WORD = re.compile(rb"[^ ,()]*\([^()]*\)|[^ ,]+|,")


# Both are hashed by identity, which is quick: the caches hand out the same ones again.
@dataclass(frozen=True, slots=True, eq=False)
class Change:
    """What a start tag sets. None leaves a property as it is."""

    colour: Colour | None = None
    background: Colour | None = None
    is_undisplayed: bool | None = None
    is_invisible: bool | None = None
    size: int | None = None
    size_from: str = ""  # what the size is added to: "base", "parent" or nothing
    is_measured: bool = True  # whether the size that results counts towards the largest


@dataclass(frozen=True, slots=True, eq=False)
class Look:
    colour: Colour = (0, 0, 0)
    background: Colour = (255, 255, 255)
    is_undisplayed: bool = False
    is_invisible: bool = False
    size: int = USUAL_SIZE
    # These follow from the rest.
    flaw: str = ""
    hides: bool = False


USUAL_LOOK = Look()


@lru_cache(maxsize=4096)
def changed(look: Look, change: Change, base_size: int) -> Look:
    background = change.background or look.background
    if background is NoColour.TRANSPARENT:
        background = look.background
    colour = background if change.colour is NoColour.TRANSPARENT else change.colour or look.colour
    undisplayed = look.is_undisplayed if change.is_undisplayed is None else change.is_undisplayed
    invisible = look.is_invisible if change.is_invisible is None else change.is_invisible
    size = look.size
    if change.size is not None:
        size = change.size + {"base": base_size, "parent": size, "": 0}[change.size_from]
    flaw = _flaw(colour, background)
    hides = bool(flaw) or undisplayed or invisible or size <= 1
    return Look(colour, background, undisplayed, invisible, size, flaw, hides)


def _flaw(colour: Colour, background: Colour) -> str:
    if colour == background:
        return "font_low_contrast"
    if isinstance(colour, NoColour) or isinstance(background, NoColour):
        return "font_invalid_color" if NoColour.INVALID in (colour, background) else ""
    return "font_low_contrast" if are_alike(colour, background) else ""


def read_change(name: bytes, attributes: dict[bytes, bytes]) -> Change | None:
    """Some attributes, `bgcolor` among them, change nothing, but have the size measured."""
    if name in WITH_CSS:
        if (style := attributes.get(b"style")) is not None:
            return _read_short_css(style) if len(style) < 1024 else _read_css(style)
        return Change() if b"bgcolor" in attributes and name.startswith(b"t") else None
    if name in _SIZE_STEPS:
        return Change(size=_SIZE_STEPS[name], size_from="parent", is_measured=False)
    written = attributes.get(_COLOUR_ATTRIBUTES[name])
    colour = None if written is None else attribute_colour(_trimmed(written))
    if name == b"body":
        return None if attributes.keys().isdisjoint(_BODY_ATTRIBUTES) else Change(colour)
    if attributes.keys().isdisjoint(_FONT_ATTRIBUTES):
        return None
    if not (size := _SIZE.match(attributes.get(b"size", b""))):
        return Change(colour)
    if len(size[2]) > 9:
        raise Unknown("the message's HTML has a font size out of range")
    return Change(colour, size=int(size[1] + size[2]), size_from="base" if size[1] else "")


def _trimmed(value: bytes) -> bytes:
    if value.isascii() or value.decode().strip(SPACES).encode() == value.strip():
        return value.strip()
    raise Unknown("the message's HTML has unusual white space in a style")


def _read_css(style: bytes) -> Change:
    if not style.isascii():
        for piece in re.split(rb"[:;]", style):
            _trimmed(piece)
    return _css_change(tuple(_DECLARATION.findall(b";" + style)))


_read_short_css = lru_cache(maxsize=4096)(_read_css)  # links differ, but share their styles


@lru_cache(maxsize=4096)
def _css_change(declarations: tuple[tuple[bytes, bytes, bytes, bytes], ...]) -> Change:
    """The last declaration of a property wins. A value of several lines is ignored."""
    colour = background = None
    switches: dict[bytes, bool] = {}
    for coloured, shorthand, switch, written in declarations:
        value = written.strip()
        if b"\n" in value or not written.strip(b"\n"):
            continue
        if switch:
            if value:
                switches[switch] = value.lower() == (b"none" if switch == b"display" else b"hidden")
        elif shorthand:
            background = _backdrop(written) or background
        elif len(coloured) == len(b"color"):
            colour = css_colour(value) or colour
        else:
            background = css_colour(value) or background
    return Change(colour, background, switches.get(b"display"), switches.get(b"visibility"))


def _backdrop(shorthand: bytes) -> Colour | None:
    """The first colour of the last layer (CSS Backgrounds 3, section 3.10)."""
    if not shorthand.strip(b" "):
        raise Unknown("the message's HTML has a blank background, at which SpamAssassin stops")
    words = _WORD.findall(shorthand.strip().removesuffix(b","))
    layer = words[len(words) - [*reversed(words), b","].index(b",") :]
    colours = map(attribute_colour, layer)
    return next((colour for colour in colours if colour is not NoColour.INVALID), None)
