"""Percent escapes."""

import re

_ESCAPE = re.compile(rb"%[0-9a-fA-F]{2}")

_UNSAFE = rb'%[0-9a-fA-F]{2}|[\x00-\x20\x7f"%<>]|'
_SAFE = bytes(set(range(0x21, 0x7F)) - set(b'"<>'))
_PERCENT = re.compile(rb"%(?:[0-9a-fA-F]{2})?")
_IN_BYTES = re.compile(_UNSAFE + rb"[\x80-\xff]")
_IN_CHARACTERS = re.compile(_UNSAFE + rb"[\xc2\xc3].")


def normalise_escapes(uri: bytes, *, is_wide: bool = False) -> bytes:
    """If there is an escape, undo those of printable ASCII and escape what is unsafe.

    A wide URI is held as UTF-8; its characters beyond Latin-1 stay as they are.
    """
    if not _ESCAPE.search(uri):
        return uri
    if not uri.translate(None, _SAFE):  # the usual case, and a quicker pattern
        return _PERCENT.sub(_normalise, uri)
    return (_IN_CHARACTERS if is_wide else _IN_BYTES).sub(_normalise, uri)


def _normalise(match: re.Match[bytes]) -> bytes:
    text = match[0]
    if len(text) < 3:
        return b"%%%02x" % ord(text.decode() if len(text) == 2 else text)
    code = int(text[1:], 16)
    return bytes([code]) if 0x20 < code < 0x7F else text
