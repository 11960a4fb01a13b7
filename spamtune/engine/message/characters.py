"""Perl has strings of bytes and strings of characters, and SpamAssassin shows rules both.

`bytes` stands for the first kind, which may hold Latin-1 characters too; `str` for the second.
"""

import re

Text = bytes | str

# White space outside ASCII. It counts as such only in a string of characters.
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
SPACES = " \t\n\r\f\v" + _WIDE_SPACES
WIDE_SPACE = re.compile(f"[{_WIDE_SPACES}]")


def widen(text: Text) -> str:
    return text if isinstance(text, str) else text.decode("latin-1")


def narrow(text: Text) -> Text:
    """Bytes if every character fits in one: patterns cannot tell the two apart."""
    if isinstance(text, bytes):
        return text
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text


def from_utf8(data: bytes) -> Text:
    return data if data.isascii() else narrow(data.decode())


def to_utf8(text: Text) -> bytes:
    """Bytes stay as they are."""
    return text.encode() if isinstance(text, str) else text
