"""What one tag means, worked out once: mail repeats the same tags over and over."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from spamtune.engine.message.html.entities import AMPERSAND, decode_attribute
from spamtune.engine.message.html.lexer import ATTRIBUTE, is_comment
from spamtune.engine.message.html.styles import STYLED, Change, read_change
from spamtune.errors import Unknown

# HTML 4, and three more. Later elements, such as `section`, count as bad tags.
_ELEMENTS = frozenset(
    b"""a abbr acronym address applet area b base basefont bdo big blockquote body br button caption
    center cite code col colgroup dd del dfn dir div dl dt em fieldset font form frame frameset h1
    h2 h3 h4 h5 h6 head hr html i iframe img input ins isindex kbd label legend li link map menu
    meta noframes noscript object ol optgroup option p param pre q s samp script select small span
    strike strong style sub sup table tbody td textarea tfoot th thead title tr tt u ul var
    nobr x-sigsep x-tab""".split()
)
_OFFICE_ELEMENT = re.compile(rb"(?:o|st\d):[\w-]+/?")
_SPACING = {
    name: spacing
    for spacing, names in {
        b"\n": b"br div",
        b"\n\n": b"p hr blockquote pre listing plaintext xmp title",
        b" ": b"li td th dd dt embed h1 h2 h3 h4 h5 h6",
    }.items()
    for name in names.split()
}
_URI_ATTRIBUTES = {
    name: attributes.split()
    for attributes, names in {
        b"background": b"body table tr td",
        b"href data-saferedirecturl": b"a area link",
        b"href": b"base",
        b"src": b"img frame iframe embed script bgsound",
        b"action": b"form",
    }.items()
    for name in names.split()
}
_NOTABLE = {b"a", b"img", b"title"}
_WITH_ATTRIBUTES = {*_URI_ATTRIBUTES, *STYLED, b"meta"}
_UNKNOWN_PIXELS = 200
_SCREEN = {b"width": 800, b"height": 600}
_LONGEST_KEPT = 1024
_MOST_KEPT = 16384
_NAME = re.compile(rb"</?([^\s>]+)\s*")
_ATTRIBUTE = re.compile(ATTRIBUTE)
_PLAIN_ATTRIBUTE = re.compile(rb'([a-z-]++)="([^"]*+)"\s*+')
_PLAIN_ATTRIBUTES = re.compile(rb'(?>(?:[a-z-]++="[^"]*+"\s*+)*)/?>')
_REFRESH_TARGET = re.compile(rb".*\burl\s*=\s*([^;]*)", re.I)
_FACE_END = rb"""[a-z -]*[a-z]\d?["']?"""
_FACES = re.compile(
    rb"""\s*+(?:["'][a-z ]|[a-z]|(?<= ))%s(?:,\s*+["']?[a-z]%s)*;?$""" % (_FACE_END, _FACE_END),
    re.I,
)


class Kind(Enum):
    START = auto()
    END = auto()
    DOCTYPE = auto()
    COMMENT = auto()
    OTHER = auto()


class Notes(NamedTuple):
    """For the few start tags that matter beyond text and style."""

    uris: Sequence[bytes] = ()
    flag: str | None = None
    href: bytes = b""
    area: int = 0
    base_size: int | None = None


@dataclass(slots=True)
class Tag:
    kind: Kind
    name: bytes = b""
    is_element: bool = True
    spacing: bytes = b""  # what it adds to the text
    styled_as: bytes = b""
    change: Change | None = None
    notes: Notes | None = None


KNOWN_TAGS: dict[bytes, Tag] = {}


def learn_tag(markup: bytes) -> Tag:
    tag = _read_markup(markup)
    if len(markup) < _LONGEST_KEPT:
        if len(KNOWN_TAGS) >= _MOST_KEPT:
            KNOWN_TAGS.clear()
        KNOWN_TAGS[markup] = tag
    return tag


def _read_markup(markup: bytes) -> Tag:
    if is_comment(markup):
        return Tag(Kind.COMMENT)
    if markup.startswith((b"<!", b"<?")):
        is_doctype = markup[:9].lower() == b"<!doctype"
        return Tag(Kind.DOCTYPE, b"!doctype") if is_doctype else Tag(Kind.OTHER)
    opening = _NAME.match(markup)
    assert opening
    name = opening[1].lower()
    is_element = name in _ELEMENTS or bool(_OFFICE_ELEMENT.fullmatch(name))
    spacing = _SPACING.get(name, b"")
    styled_as = (b"td" if name == b"th" else name) if name in STYLED else b""
    if markup.startswith(b"</"):  # the body's colour lasts beyond its end
        return Tag(Kind.END, name, is_element, spacing, b"" if name == b"body" else styled_as)
    attributes = _attributes(name, markup, opening.end()) if name in _WITH_ATTRIBUTES else {}
    change = read_change(name, attributes) if styled_as else None
    if name == b"basefont" and change and change.size is not None and not change.size_from:
        return Tag(Kind.START, name, notes=Notes(base_size=change.size))
    return Tag(Kind.START, name, is_element, spacing, styled_as, change, _notes(name, attributes))


def _attributes(element: bytes, markup: bytes, at: int) -> dict[bytes, bytes]:
    """The first of two namesakes wins. One without a value has its name for a value."""
    if _PLAIN_ATTRIBUTES.fullmatch(markup, at):
        attributes = dict(reversed(_PLAIN_ATTRIBUTE.findall(markup, at)))
        if AMPERSAND in markup:
            return dict(zip(attributes, map(decode_attribute, attributes.values()), strict=True))
        return attributes
    attributes = {}
    for match in _ATTRIBUTE.finditer(markup, at):
        name, value = match.groups()
        if value is None:
            value = name
        elif value.startswith((b'"', b"'")):
            value = value[1:-1]
        attributes.setdefault(name.lower(), decode_attribute(value))
    if element != b"base":
        for key in {b"href", b"src"}.intersection(_URI_ATTRIBUTES.get(element, ())):
            _uncover(key, attributes)
    return attributes


def _notes(name: bytes, attributes: dict[bytes, bytes]) -> Notes | None:
    uris, flag = _uris(name, attributes), _flag(name, attributes)
    if name == b"a":
        return Notes(uris, flag, attributes.get(b"href", b""))
    if name == b"img" and _SCREEN.keys() <= attributes.keys():
        area = math.prod(_pixels(attributes[side], full) for side, full in _SCREEN.items())
        return Notes(uris, flag, area=area)
    return Notes(uris, flag) if uris or flag or name in _NOTABLE else None


def _pixels(written: bytes, full: int) -> int:
    number = written.removesuffix(b"\n").removesuffix(b"%")
    if not number.isdigit() or not number.strip(b"0"):
        return _UNKNOWN_PIXELS
    if len(number) > 7:
        raise Unknown("the message's HTML has an image size out of range")
    return int(number) * (full // 100 if b"%" in written else 1)


def _uris(name: bytes, attributes: dict[bytes, bytes]) -> list[bytes]:
    if name == b"meta" and b"refresh" in attributes.get(b"http-equiv", b"").lower():
        content = attributes.get(b"content", b"")
        if b"\n" in content:
            raise Unknown("the message's HTML has a redirect of several lines")
        target = _REFRESH_TARGET.match(content)
        return [target[1]] if target else []
    return [uri for key in _URI_ATTRIBUTES.get(name, ()) if (uri := attributes.get(key))]


def _uncover(key: bytes, attributes: dict[bytes, bytes]) -> None:
    """Browsers take a slash for white space, so `xx/href` is `href`, and even wins over it."""
    if hidden := [name for name in attributes if name.find(b"/" + key) > 0]:
        if len(hidden) > 1 or not hidden[0].isascii():
            raise Unknown("the message's HTML has a link hidden among damaged attributes")
        if re.search(rb"\w/" + key, hidden[0]):
            attributes[key] = attributes[hidden[0]]


def _flag(name: bytes, attributes: dict[bytes, bytes]) -> str | None:
    if name == b"font" and b"face" in attributes and not _FACES.match(attributes[b"face"]):
        return "font_face_bad"
    if name == b"form" and b"mailto:" in attributes.get(b"action", b"").lower():
        return "form_action_mailto"
    return "embeds" if name in (b"object", b"embed") else None
