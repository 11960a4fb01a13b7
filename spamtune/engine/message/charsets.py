"""Text in a declared character set, decoded the way `normalize_charset` does it.

Valid UTF-8 wins whatever the label says; then the label is tried, and Windows-1252 comes last.
"""

import re
from collections import Counter
from functools import lru_cache

from spamtune.engine.message.characters import Text, to_utf8
from spamtune.engine.message.encodings import decode_as, decode_utf8, find_codec

_GAPS = (b"", b" ", b"-")
_WESTERN = (b"cp1252", b"iso-8859-1", b"iso8859-1", b"windows-1252")
_GB18030 = {
    b"gb%s18030%s" % (gap, edition)
    for gap in _GAPS
    for edition in (b"", *(b"-%d" % year for year in range(2000, 2100)))
}
_ASCII_INSIDE = {
    *b"ascii big5 gbk iso646-us us-ascii utf-8 utf8".split(),
    *(b"ansi%sx3.4-%d" % (gap, year) for gap in (b"", b" ", b"_") for year in (1968, 1986)),
    *(b"iso%s8859" % gap for gap in _GAPS),
    *_GB18030,
}
_UTF16 = re.compile(rb"utf[ -]?16")
_DIGIT_SUMS = bytes(sum(divmod(byte, 16)) for byte in range(256))


def to_text(data: bytes, charset: bytes | None) -> Text:
    """Characters, or the same bytes where they are ASCII and need no decoding."""
    if not data.isascii() and (text := decode_utf8(data)) is not None:
        return text
    return _as_labelled(data, (charset or b"ascii").lower(), forgiving=False)


def header_to_utf8(value: bytes) -> bytes:
    return to_utf8(to_text(value, None))


def word_to_utf8(data: bytes, label: bytes) -> bytes:
    """An encoded word's label is believed, and what does not fit it becomes U+FFFD."""
    return to_utf8(_as_labelled(data, label, forgiving=True))


def is_mislabelled(data: bytes, charset: bytes | None) -> bool:
    """Whether SpamAssassin would guess the character set, if Encode::Detect is installed."""
    label = (charset or b"ascii").lower()
    return decode_utf8(data) is None and _by_label(data, label, forgiving=False) is None


def _as_labelled(data: bytes, label: bytes, *, forgiving: bool) -> Text:
    if (text := _by_label(data, label, forgiving=forgiving)) is not None:
        return text
    return data if data.isascii() else data.decode("cp1252", "replace")


def _by_label(data: bytes, label: bytes, *, forgiving: bool) -> Text | None:
    if data.isascii() and _extends_ascii(label):
        return data
    codec = _utf16_codec(data) if _UTF16.match(label) and not forgiving else _declared_codec(label)
    return decode_as(data, codec, forgiving=forgiving) if codec else None


def _extends_ascii(label: bytes) -> bool:
    if label in _ASCII_INSIDE:
        return True
    family, _, member = label.rpartition(b"-")
    if family == b"windows":
        return len(member) == 4 and member.isdigit()
    if family in (b"euc", b"koi8"):
        return len(member) <= 2 and member.isalpha()
    is_iso = family in _ASCII_INSIDE and family.endswith(b"8859")
    return is_iso and len(member) <= 2 and member.isdigit()


@lru_cache(maxsize=256)
def _declared_codec(label: bytes) -> str | None:
    if label in _WESTERN:
        return "cp1252"
    return "gbk" if label in _GB18030 else find_codec(label)


def _utf16_codec(data: bytes) -> str | None:
    """The byte order is guessed, whatever the label says. A byte order mark defeats decoding."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return None
    even, odd = data[::2], data[1::2]
    units = Counter(zip(even, odd, strict=False))
    votes = units[0x20, 0] - units[0, 0x20]
    even_weight, odd_weight = (sum(half.translate(_DIGIT_SUMS)) for half in (even, odd))
    votes += (even_weight > 4 * odd_weight) - (even_weight < 4 * odd_weight)
    return None if votes == 0 else "utf-16-le" if votes > 0 else "utf-16-be"
