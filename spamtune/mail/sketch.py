"""A few numbers that stand for a message's text, and mostly agree between near-duplicates.

This is one-permutation MinHash (Li, Owen and Zhang, 2012) over runs of three words: the share
of filled bins on which two sketches agree estimates the overlap of their texts.
"""

import re
import struct
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from zlib import crc32

from spamtune.mail.mime import Part

BINS = 32  # little-endian 32-bit numbers, 0 where empty
_BYTES_READ = 30_000
_WORDS_USED = 400
_LINKS = re.compile(rb"://[^\s<>]+")
_MARKUP = re.compile(rb"<(?:(?i:style)[^<]*+|[^<>]*+>)|&#?\w{1,8};")
# Case, digits and punctuation are what a campaign varies from copy to copy.
_LETTERS = bytes(
    byte if byte > 127 or chr(byte) in ascii_lowercase
    else byte + 32 if chr(byte) in ascii_uppercase
    else 32
    for byte in range(256)
)  # fmt: skip


def sketch(parts: Sequence[Part]) -> bytes:
    words = max((_words(part) for part in _first_of_each_text_kind(parts)), key=len, default=[])
    runs = map(b" ".join, zip(words, words[1:], words[2:], strict=False))
    least = {number % BINS: number for number in sorted(map(crc32, runs), reverse=True)}
    return struct.pack(f"<{BINS}I", *(least.get(place, 0) for place in range(BINS)))


def _first_of_each_text_kind(parts: Sequence[Part]) -> list[Part]:
    first = {part.kind: part for part in reversed(parts)}
    return [first[kind] for kind in (b"text/plain", b"text/html") if kind in first]


def _words(part: Part) -> list[bytes]:
    text = part.decoded(_BYTES_READ)
    if part.kind == b"text/html":
        text = _MARKUP.sub(b" ", text)
    return _LINKS.sub(b" ", text).translate(_LETTERS).split(maxsplit=_WORDS_USED)[:_WORDS_USED]
