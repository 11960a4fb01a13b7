"""From text to Bayes tokens, and from tokens to the hashes that the database keeps."""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import chain

from spamtune.engine.message.characters import widen
from spamtune.engine.patterns import Pattern, compile_bare
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from spamtune.model import token_hash

CACHE_BYTES = 40_000_000
SHORTEST_TOKEN = 3

_OBJECT_BYTES = 56  # roughly, for a short string and its place in a container
_WORD_BYTES = rb"""A-Za-z0-9,@*!_'"$.\x80-\xff-"""
_TO_SPACES = re.sub(rb"[^%s]" % _WORD_BYTES, b" ", bytes(range(256)))
_CHARACTER = rb"[\xc0-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
_UP_TO_STRAY_BYTE = re.compile(rb"((?>(?:[^\x80-\xff]++|%s|[\xa1-\xff])*)).?" % _CHARACTER, re.S)
# Dots or dashes between words. A word of one letter that follows starts no joint of its own.
_JOINTS = (
    re.compile(rb"(\.\.\.(?<=\w...)\.{,3})(\w\.*+)"),
    re.compile(rb"(--(?<=\w..)-{,4})(\w-*+)"),
)
_SENTENCE = re.compile(rb"(\n|\. ++)([A-Z][^A-Z\n]+)(?: |(?=\n))")
_WIDE_CHARACTER = re.compile(rb"(?:[\xe0-\xef]|[\xf0-\xf4][\x80-\xbf])[\x80-\xbf]{2}")
_ABBREVIATION = re.compile(rb"(?>%s|.){7}(?=..)" % _CHARACTER, re.S)
_HOST_LIKE = re.compile(rb".\.[A-Za-z]")
_PUNCTUATION = re.sub(rb"[\w:*]", b"", bytes(range(256)))
_WIDE_PUNCTUATION = bytes(byte for byte in _PUNCTUATION if not chr(byte).isalpha())
_LOWER = widen(bytes(range(256))).lower().encode("latin-1")


class Region(IntEnum):
    HEADER = 0
    BODY = 1
    URI = 2
    WIDE_URI = 3  # in characters, so that Latin-1 has letters and capitals


def split_words(lines: Iterable[bytes], region: Region) -> set[bytes]:
    text = b"\n%s\n" % b"\n".join([line.translate(_TO_SPACES) for line in lines])
    if not text.isascii():
        text = b" ".join(_UP_TO_STRAY_BYTE.findall(text))
    for joint in _JOINTS:
        text = joint.sub(_space_out, text)
    if region is not Region.HEADER:
        text = _SENTENCE.sub(_uncapitalise, text)
    return set(text.split())


def _space_out(joint: re.Match[bytes]) -> bytes:
    return b" %s %s" % joint.groups()


def _uncapitalise(sentence: re.Match[bytes]) -> bytes:
    return b" %s " % sentence[2].lower()


def address_tokens(address: bytes) -> list[bytes]:
    """The user, the host and each domain above it."""
    at = address.rfind(b"@", 1, -1)
    if at < 0:
        return []
    return [b"U*" + address[:at], *(b"D*" + domain for domain in _domains(address[at + 1 :]))]


def _domains(host: bytes) -> Iterator[bytes]:
    label = b"."
    while label and host:
        yield host
        label, _, host = host.partition(b".")


class Vocabulary:
    """Remembers each word's hashes, since most words of a message have been seen before."""

    def __init__(self, settings: Settings) -> None:
        self._longest = settings.number("bayes_max_token_length", 15)
        self._is_stopword = _stopwords(settings).matches
        self._known: dict[tuple[bytes, Region], dict[bytes, tuple[bytes, ...]]] = {}
        self._size = 0

    def hashes(self, lines: Iterable[bytes], prefix: bytes, region: Region) -> Iterator[bytes]:
        if self._size > CACHE_BYTES:
            self._known, self._size = {}, 0
        if (known := self._known.get((prefix, region))) is None:
            known = self._known[prefix, region] = {}
            self._size += len(prefix) + _OBJECT_BYTES * 8
        words = split_words(lines, region)
        for word in words.difference(known):
            known[word] = hashes = tuple(map(token_hash, self._tokens(word, prefix, region)))
            self._size += len(word) + _OBJECT_BYTES * (3 + len(hashes))
        return chain.from_iterable(map(known.__getitem__, words))

    def _tokens(self, word: bytes, prefix: bytes, region: Region) -> list[bytes]:
        word = word.strip(b"-'\".,")
        if len(word) < SHORTEST_TOKEN or self._is_stopword(word):
            return []
        tokens = [] if region is Region.HEADER else _name_tokens(word)
        if len(word) > self._longest and b"*" not in word:
            if characters := _WIDE_CHARACTER.findall(word):  # a script without spaces
                return tokens + [prefix + b"u8:" + character for character in characters]
            if region < Region.URI and (start := _ABBREVIATION.match(word)):
                word = b"sk:" + start[0]
        return tokens + [prefix + form for form in _spellings(word, region)]


def _stopwords(settings: Settings) -> Pattern:
    languages = settings.last("bayes_stopword_languages", b"en").lower().split()
    names = [f"bayes_stopword_{widen(name)}" for name in languages if name != b"disable"]
    for name in names:
        if not settings.last(name):  # SpamAssassin then drops words erratically
            raise Unknown(f"the rules do not set {name}")
    either = b"|".join(b"(?:%s)" % settings.last(name) for name in names)
    return compile_bare(b"^(?:%s)$" % either, b"i")


def _spellings(word: bytes, region: Region) -> set[bytes]:
    """Outside the header a word also counts without its punctuation and its capitals."""
    if region is Region.HEADER:
        return {word}
    lower, punctuation = word.lower(), _PUNCTUATION
    if region is Region.WIDE_URI:
        lower, punctuation = word if lower == word else word.translate(_LOWER), _WIDE_PUNCTUATION
    return {word, lower, word.translate(None, punctuation), lower.translate(None, punctuation)}


def _name_tokens(word: bytes) -> list[bytes]:
    if b"@" in word[1:-1]:
        return address_tokens(word)
    if b"." in word and _HOST_LIKE.search(word):
        return [b"UD:" + domain for domain in _domains(word)]
    return []
