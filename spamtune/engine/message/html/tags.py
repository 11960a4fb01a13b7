"""What one tag means, worked out once: mail repeats the same tags over and over."""

import re
from functools import lru_cache
from typing import NamedTuple

from spamtune.engine.message.html.entities import decode_attribute
from spamtune.engine.message.html.lexer import ATTRIBUTE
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
_LONGEST_CACHED = 1024
_NAME = re.compile(rb"</?([^\s>]+)\s*")
_ATTRIBUTE = re.compile(ATTRIBUTE)
_REFRESH_TARGET = re.compile(rb".*\burl\s*=\s*([^;]*)", re.I)
_FACE_END = rb"""[a-z -]*[a-z]["']?"""
_FACES = re.compile(
    rb"""\s*+(?:["'][a-z ]|[a-z]|(?<= ))%s(?:,\s*+["']?[a-z]%s)*;?$""" % (_FACE_END, _FACE_END),
    re.I,
)


class Tag(NamedTuple):
    name: bytes
    is_start: bool
    is_element: bool
    spacing: bytes  # what it adds to the text
    styled_as: bytes
    change: Change | None
    notes: "Notes | None"


class Notes(NamedTuple):
    """For the few start tags that matter beyond text and style."""

    attributes: dict[bytes, bytes]
    uris: list[bytes]
    flag: str | None


def read_tag(markup: bytes) -> Tag:
    return _read_short_tag(markup) if len(markup) < _LONGEST_CACHED else _read_tag(markup)


def _read_tag(markup: bytes) -> Tag:
    opening = _NAME.match(markup)
    assert opening
    name = opening[1].lower()
    is_start = not markup.startswith(b"</")
    is_element = name in _ELEMENTS or bool(_OFFICE_ELEMENT.fullmatch(name))
    styled_as = (b"td" if name == b"th" else name) if name in STYLED else b""
    change = notes = None
    if is_start:
        attributes = _attributes(markup, opening.end())
        change = read_change(name, attributes) if styled_as else None
        uris, flag = _uris(name, attributes), _flag(name, attributes)
        notes = Notes(attributes, uris, flag) if uris or flag or name in _NOTABLE else None
    return Tag(name, is_start, is_element, _SPACING.get(name, b""), styled_as, change, notes)


_read_short_tag = lru_cache(maxsize=8192)(_read_tag)


def _attributes(markup: bytes, at: int) -> dict[bytes, bytes]:
    """The first of two namesakes wins. One without a value has its name for a value."""
    attributes: dict[bytes, bytes] = {}
    for match in _ATTRIBUTE.finditer(markup, at):
        name, value = match.groups()
        if value is None:
            value = name
        elif value.startswith((b'"', b"'")):
            value = value[1:-1]
        attributes.setdefault(name.lower(), decode_attribute(value))
    return attributes


def _uris(name: bytes, attributes: dict[bytes, bytes]) -> list[bytes]:
    if name == b"meta" and b"refresh" in attributes.get(b"http-equiv", b"").lower():
        content = attributes.get(b"content", b"")
        if b"\n" in content:
            raise Unknown("the message's HTML has a redirect of several lines")
        target = _REFRESH_TARGET.match(content)
        return [target[1]] if target else []
    return [attributes[key] for key in _URI_ATTRIBUTES.get(name, ()) if key in attributes]


def _flag(name: bytes, attributes: dict[bytes, bytes]) -> str | None:
    if name == b"font" and b"face" in attributes and not _FACES.match(attributes[b"face"]):
        return "font_face_bad"
    if name == b"form" and b"mailto:" in attributes.get(b"action", b"").lower():
        return "form_action_mailto"
    return "embeds" if name in (b"object", b"embed") else None
