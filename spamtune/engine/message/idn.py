"""International host names in ASCII, as libidn2 writes them for SpamAssassin (UTS 46)."""

import re
import stringprep
import unicodedata
from functools import lru_cache

from spamtune.engine.unknown import Unknown

MAX_LABEL_BYTES = 63
MAX_NAME_BYTES = 255

_DOTS = re.compile("[\u3002\uff0e\uff61\ufe52\u2024]")
_LETTERS = ("Ll", "Lo", "Lm", "Mn", "Mc", "Nd")


def to_ascii(host: bytes) -> bytes:
    """In lower case. A name that cannot be converted keeps its other bytes."""
    return host.lower() if host.isascii() else _convert(host)


@lru_cache(maxsize=256)
def _convert(host: bytes) -> bytes:
    try:
        name = _DOTS.sub(".", host.decode())
    except UnicodeDecodeError:
        return host.lower()
    mapped = unicodedata.normalize("NFC", "".join(map(_map, name)))
    labels = [_encode_label(label) for label in mapped.split(".")]
    encoded = b".".join(label or b"" for label in labels)
    return name.encode().lower() if None in labels or len(encoded) > MAX_NAME_BYTES else encoded


def _map(character: str) -> str:
    if character in "\u00df\u03c2\u200c\u200d":
        return character
    if stringprep.in_table_b1(character):
        return ""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", character).casefold())


def _encode_label(label: str) -> bytes | None:
    if len(label) > MAX_LABEL_BYTES or label[:1] == "-" or label[-1:] == "-":
        return None
    if label.isascii():
        return label.encode()
    if label[2:4] == "--" or unicodedata.category(label[0]).startswith("M"):
        return None
    if not all(c in "-_" or unicodedata.category(c) in _LETTERS for c in label):
        return None
    encoded = b"xn--" + label.encode("punycode")
    return encoded if len(encoded) <= MAX_LABEL_BYTES else None
