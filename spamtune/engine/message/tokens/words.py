"""From text to Bayes tokens, and from tokens to the hashes that the database keeps."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import chain

from spamtune.engine.patterns import compile_bare
from spamtune.engine.settings import Settings
from spamtune.model.scans import token_hash

MOST_CACHED_WORDS = 100_000
SHORTEST_TOKEN = 3

_WORD_BYTES = rb"""A-Za-z0-9,@*!_'"$.\x80-\xff-"""
_TO_SPACES = re.sub(rb"[^%s]" % _WORD_BYTES, b" ", bytes(range(256)))
_CHARACTER = rb"[\xc0-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
_UP_TO_STRAY_BYTE = re.compile(rb"((?:[^\x80-\xff]++|%s|[\xa1-\xff])*+).?" % _CHARACTER, re.S)
_JOINTS = [
    (joint, re.compile(rb"(\w)(%s)(\w)" % run))
    for joint, run in ((b"...", rb"\.{3,6}"), (b"--", rb"-{2,6}"))
]
_SENTENCE = re.compile(rb"(\n|\. ++)([A-Z][^A-Z\n]+)(?: |(?=\n))")
_WIDE_CHARACTER = re.compile(rb"(?:[\xe0-\xef]|[\xf0-\xf4][\x80-\xbf])[\x80-\xbf]{2}")
_ABBREVIATION = re.compile(rb"(?>%s|.){7}(?=..)" % _CHARACTER, re.S)
_HOST_LIKE = re.compile(rb".\.[A-Za-z]")
_PUNCTUATION = bytes(set(range(256)) - set(re.sub(rb"[^\w:*]", b"", bytes(range(256)))))


class Region(Enum):
    HEADER = 0
    BODY = 1
    URI = 2


def split_words(lines: Iterable[bytes], region: Region) -> set[bytes]:
    text = b"\n%s\n" % b"\n".join([line.translate(_TO_SPACES) for line in lines])
    if not text.isascii():
        text = b" ".join(_UP_TO_STRAY_BYTE.findall(text))
    for joint, pattern in _JOINTS:
        if joint in text:
            text = pattern.sub(lambda match: b" ".join(match.groups()), text)
    if region is not Region.HEADER:
        text = _SENTENCE.sub(_uncapitalise, text)
    return set(text.split())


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
        languages = settings.last("bayes_stopword_languages", b"en").lower().split()
        sources = (settings.last(f"bayes_stopword_{name.decode('latin-1')}") for name in languages)
        self._stopwords = [compile_bare(b"^(?:%s)$" % source, b"i") for source in sources if source]
        self._known: dict[tuple[bytes, Region], dict[bytes, tuple[bytes, ...]]] = {}
        self._size = 0

    def hashes(self, lines: Iterable[bytes], prefix: bytes, region: Region) -> Iterator[bytes]:
        if self._size > MOST_CACHED_WORDS:
            self._known, self._size = {}, 0
        known = self._known.setdefault((prefix, region), {})
        words = split_words(lines, region)
        new = words.difference(known)
        for word in new:
            known[word] = tuple(map(token_hash, self._tokens(word, prefix, region)))
        self._size += len(new) + (not known)
        return chain.from_iterable(map(known.__getitem__, words))

    def _tokens(self, word: bytes, prefix: bytes, region: Region) -> list[bytes]:
        word = word.strip(b"-'\".,")
        if len(word) < SHORTEST_TOKEN or any(stop.matches(word) for stop in self._stopwords):
            return []
        tokens = [] if region is Region.HEADER else _name_tokens(word)
        if len(word) > self._longest and b"*" not in word:
            if characters := _WIDE_CHARACTER.findall(word):  # a script without spaces
                return tokens + [prefix + b"u8:" + character for character in characters]
            if region is not Region.URI and (start := _ABBREVIATION.match(word)):
                word = b"sk:" + start[0]
        forms = {word}
        if region is not Region.HEADER:
            bare = word.translate(None, _PUNCTUATION)
            forms |= {bare, word.lower(), bare.lower()}
        return tokens + [prefix + form for form in forms]


def _name_tokens(word: bytes) -> list[bytes]:
    if b"@" in word[1:-1]:
        return address_tokens(word)
    if b"." in word and _HOST_LIKE.search(word):
        return [b"UD:" + domain for domain in _domains(word)]
    return []
