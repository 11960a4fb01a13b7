"""International host names in ASCII, as libidn2 writes them for SpamAssassin (UTS 46)."""

import re
import stringprep
import unicodedata
from functools import lru_cache

from spamtune.errors import Unknown

MAX_LABEL_BYTES = 63
MAX_NAME_BYTES = 255

_PLAIN = re.compile(rb"[\w.-]*")
_DOTS = re.compile("[\u3002\uff0e\uff61\ufe52\u2024]")
_LETTERS = ("Ll", "Lo", "Lm", "Mn", "Mc", "Nd")
_NEVER_MAPPED = "\u00df\u03c2\u200c\u200d"
# Exceptions to the rules below, and characters that depend on their neighbours.
_DOUBTFUL = re.compile(
    "[\xb7\u013f\u0140\u0340-\u0345\u0375\u0387\u04c0\u05f3\u05f4\u0640\u0660-\u0669\u06fd\u06fe"
    "\u0f0b\u0f0c\u10a0-\u10c5\u1100-\u11ff\u13a0-\u13ff\u17b4\u17b5\u1806\u2064\u20d0-\u20ff"
    "\u2132\u2183\u2260\u226e\u226f\u3007\u302e-\u303b\u30fb\u3131-\u318e\u3200-\u327f\ufb50-\ufdff"
    "\ufe20-\ufe2f\uff65\uffa0-\uffdc\U0001bca0-\U0001d2ff\U0002f800-\U000e0fff]"
)


def to_ascii(host: bytes) -> bytes:
    """In lower case, unless the name is not valid: then it stays much as it is."""
    return host.lower() if _PLAIN.fullmatch(host) else _convert(host)


@lru_cache(maxsize=256)
def _convert(host: bytes) -> bytes:
    try:
        name = _DOTS.sub(".", host.decode())
    except UnicodeDecodeError:
        if _encode(host.decode("latin-1")) is not None:
            raise Unknown("the message has a host name in Latin-1") from None
        return host.lower()
    encoded = _encode(name)
    return name.encode() if encoded is None else encoded


def _encode(name: str) -> bytes | None:
    mapped = unicodedata.normalize("NFC", "".join(map(_map, name.partition("\0")[0])))
    labels = [_encode_label(label) for label in mapped.split(".")]
    encoded = b".".join(label or b"" for label in labels)
    if None in labels or len(encoded) > MAX_NAME_BYTES:
        return None
    return encoded


def _map(character: str) -> str:
    if character.isascii() or character in _NEVER_MAPPED:
        return character.lower()
    is_new = unicodedata.ucd_3_2_0.category(character) == "Cn"
    if _DOUBTFUL.match(character) or (is_new and unicodedata.category(character) != "So"):
        raise Unknown("the message has a host name with rare characters")
    if stringprep.in_table_b1(character):
        return ""
    mapped = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", character).casefold())
    return character if "." in mapped else mapped


def _encode_label(label: str) -> bytes | None:
    if len(label) > MAX_LABEL_BYTES or label[:1] == "-" or label[-1:] == "-":
        return None
    if label.startswith("xn--") and label.isascii():
        return label.encode() if _is_round_trip(label.encode()) else None
    if label[2:4] == "--":
        return None
    if label.isascii():
        return label.encode()
    encoded = b"xn--" + label.encode("punycode")
    return encoded if len(encoded) <= MAX_LABEL_BYTES and _is_allowed(label) else None


def _is_round_trip(label: bytes) -> bool:
    try:
        return _encode(label[4:].decode("punycode")) == label
    except UnicodeError:
        return False


def _is_allowed(label: str) -> bool:
    if not all(c in "-_\u200c\u200d" or unicodedata.category(c) in _LETTERS for c in label):
        return False
    if "\u200c" in label or "\u200d" in label:
        if max(label.replace("\u200c", "").replace("\u200d", ""), default="") >= "\u0600":
            raise Unknown("the message has a host name with joining characters")
        return False
    directions = [unicodedata.bidirectional(character) for character in label]
    if {"R", "AL"}.intersection(directions):  # RFC 5893
        return directions[0] in ("R", "AL") and "L" not in directions
    return not unicodedata.category(label[0]).startswith("M")
