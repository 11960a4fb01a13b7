"""Text in a declared character set, decoded the way `normalize_charset` does it.

Valid UTF-8 wins whatever the label says; then the label is tried, and Windows-1252 comes last.
"""

import re
from functools import lru_cache

from spamtune.engine.message.encodings import decode_as, decode_utf8, find_codec
from spamtune.engine.unknown import Unknown

# What Perl takes for white space in decoded text.
WHITESPACE = " \t\n\r\f\v\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)

_ASCII_INSIDE = re.compile(
    rb"(?:us-)?ascii|utf-?8|iso[ -]?8859(?:-\d\d?)?|windows-\d{4}|(?:koi8|euc)-[a-z]{1,2}|big5|gbk"
)
_WESTERN = re.compile(rb"iso-?8859-1|windows-1252|cp1252")
_GB18030 = re.compile(rb"gb[ -]?18030(?:-20\d\d)?")
_UTF16 = re.compile(rb"utf[ -]?16")


def to_text(data: bytes, charset: bytes | None) -> str:
    label = (charset or b"ascii").lower()
    if data.isascii():
        if _ASCII_INSIDE.fullmatch(label):
            return data.decode()
    elif (text := decode_utf8(data)) is not None:
        return text
    codec = _utf16_codec(data) if _UTF16.match(label) else _declared_codec(label)
    if codec and (text := decode_as(data, codec)) is not None:
        return text
    return data.decode("cp1252", "replace")


def to_utf8(data: bytes, charset: bytes | None) -> bytes:
    return to_text(data, charset).encode()


@lru_cache(maxsize=256)
def _declared_codec(label: bytes) -> str | None:
    if _WESTERN.fullmatch(label):
        return "cp1252"
    return "gbk" if _GB18030.fullmatch(label) else find_codec(label)


def _utf16_codec(data: bytes) -> str | None:
    raise Unknown("utf16")
