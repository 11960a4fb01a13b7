"""The Content-Type field, read as loosely as mail programs read it."""

import re
from typing import NamedTuple

from spamtune.errors import Unknown

MAX_BYTES = 8192

_BOUNDARY = re.compile(rb'\bboundary\s*+=\s*+(?:"([^"]+)|([^\s";]++)(?!"))', re.I)
_VALUE = rb"""\s*+=\s*+["']?([^;\n]*?)["']?(?:;|$)"""
_CHARSET = re.compile(rb"\bcharset" + _VALUE, re.I)
_NAME = re.compile(rb"\b(?:file)?name" + _VALUE, re.I)
_NAME_PIECE = re.compile(rb"\b(?:file)?name\*(\d{1,9})" + _VALUE, re.I)
_TYPE = re.compile(rb"[^/]+(?:/[^/\s]*)?")
_ANY_TEXT = re.compile(rb"text\b")
_OTHER_TEXT_TYPES = (b"text/html", b"text/calendar", b"text/x-vcard")
_NOT_IN_TYPES = bytes([*range(33), *range(127, 256)]) + b'"(),:;<=>?@[\\]'


class ContentType(NamedTuple):
    type: bytes
    boundary: bytes | None
    charset: bytes | None
    name: bytes | None
    is_declared: bool


def parse_content_type(value: bytes) -> ContentType:
    if len(value) > MAX_BYTES:
        raise Unknown("the message has a very long Content-Type")
    if value in (b"", b"0"):
        return ContentType(b"text/plain", None, b"us-ascii", None, False)
    declared = value.lstrip().partition(b";")[0].lower()
    if match := _TYPE.match(declared):
        declared = match[0]
    is_declared = declared not in (b"", b"0")
    if not is_declared or (_ANY_TEXT.match(declared) and declared not in _OTHER_TEXT_TYPES):
        declared = b"text/plain"
    boundary, charset = _BOUNDARY.search(value), _CHARSET.search(value)
    return ContentType(
        declared.translate(None, _NOT_IN_TYPES),
        boundary[1] or boundary[2] if boundary else None,
        charset[1] if charset else None,
        _name(value),
        is_declared,
    )


def _name(value: bytes) -> bytes | None:
    if (whole := _NAME.search(value)) and whole[1] not in (b"", b"0"):
        return whole[1]
    pieces = {int(number): piece for number, piece in _NAME_PIECE.findall(value)}  # RFC 2231
    return b"".join(pieces[number] for number in sorted(pieces)) if 0 in pieces else None
