"""The Content-Type field (RFC 2045), read as loosely as SpamAssassin is seen to read it."""

import re
from functools import lru_cache
from typing import NamedTuple

from spamtune.errors import Unknown

MAX_FIELD_BYTES = 2048

_PLAIN = b"text/plain"
_KNOWN_TEXT = (_PLAIN, b"text/html", b"text/calendar", b"text/x-vcard")
_NOT_IN_TYPE = bytes([*range(33), *b'()<>@,;:\\"[]?=', *range(127, 256)])
_FIRST_WORD = re.compile(rb"[^\s;]*")
_TYPE_AND_SUBTYPE = re.compile(rb"[^/]+/[^/\s]*")
_TEXT = re.compile(rb"text\b")
_PARAMETER = re.compile(rb"\b(boundary|charset|(?:file)?name)(?:\*(\d+))?\s*=\s*", re.I)
_UNSET = (b"", b"0")
_QUOTES = (b'"', b"'")


class ContentType(NamedTuple):
    type: bytes  # in lower case; text of a kind that is not known counts as plain
    boundary: bytes | None = None
    charset: bytes | None = None
    name: bytes | None = None
    is_declared: bool = True


@lru_cache(maxsize=256)
def parse_content_type(value: bytes) -> ContentType:
    if value in _UNSET:
        return ContentType(_PLAIN, charset=b"us-ascii", is_declared=False)
    if len(value) > MAX_FIELD_BYTES:
        raise Unknown("the message has a very long Content-Type")
    # A parameter counts wherever its name stands, even within another's value.
    whole: dict[bytes, bytes] = {}
    name_pieces: dict[int, bytes] = {}  # RFC 2231 section 3
    boundary = None
    for found in _PARAMETER.finditer(value):
        key, rest = found[1].lower().removeprefix(b"file"), value[found.end() :]
        if found[2]:
            if key == b"name":
                if b"name*" in _loose_value(rest).lower():
                    raise Unknown("the message has a file name whose pieces run together")
                name_pieces[int(found[2])] = _loose_value(rest)
        elif key == b"boundary":
            boundary = boundary or _boundary(rest)
        else:
            whole.setdefault(key, _loose_value(rest))
    name = whole.get(b"name", b"")
    if name in _UNSET and 0 in name_pieces:
        name = b"".join(piece for _, piece in sorted(name_pieces.items()))
    charset = whole.get(b"charset")
    return ContentType(_media_type(value), boundary, charset, None if name in _UNSET else name)


def _media_type(value: bytes) -> bytes:
    written = value.partition(b";")[0].lower()
    media = pair[0] if (pair := _TYPE_AND_SUBTYPE.match(written)) else written
    if media in _UNSET or (_TEXT.match(media) and media not in _KNOWN_TEXT):
        return _PLAIN
    return media.translate(None, _NOT_IN_TYPE)


def _loose_value(rest: bytes) -> bytes:
    """Quotes protect nothing: a semicolon always ends it."""
    text = rest[rest.startswith(_QUOTES) :].partition(b";")[0]
    return text[:-1] if text.endswith(_QUOTES) else text


def _boundary(rest: bytes) -> bytes | None:
    if rest.startswith(b'"'):
        text, closer, _ = rest[1:].partition(b'"')
        if closer:
            return text or None
        rest = text
    word = _FIRST_WORD.match(rest)
    assert word
    if b'"' in word[0]:
        raise Unknown("the message has a stray quote in a MIME boundary")
    return word[0] or None
