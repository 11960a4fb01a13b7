"""Percent escapes."""

import re
from urllib.parse import unquote_to_bytes

_ESCAPE = re.compile(rb"%[0-9a-fA-F]{2}")


def unescape(uri: bytes) -> bytes:
    return unquote_to_bytes(uri)
