"""Text cut into words, and the Bayes tokens that each word stands for."""

import re
import string
from collections.abc import Iterator
from enum import Enum, auto
from itertools import chain

from spamtune.engine.message.encodings import decode_utf8
from spamtune.engine.patterns import Pattern, compile_bare
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from spamtune.model import token_hash

SHORTEST_WORD = 3
MOST_REMEMBERED = 200_000  # words, in a process
LONGEST_REMEMBERED = 64

_STAR, _AT, _DOT = b"*@."  # numbers, which are found in bytes much faster than strings
_WORD_BYTES = (string.ascii_letters + string.digits + "_*").encode()
_GAPS = bytes(set(range(128)) - set(_WORD_BYTES + b"!\"$',-.@\n"))
_GAPS_TO_SPACES = bytes.maketrans(_GAPS, b" " * len(_GAPS))
_DECORATION = bytes(set(range(256)) - set(_WORD_BYTES + b":"))
_WIDE_DECORATION = bytes(code for code in _DECORATION if not chr(code).isalpha())
_LONG_SEQUENCE = rb"[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
_SEQUENCE = rb"[\xc0-\xdf][\x80-\xbf]|" + _LONG_SEQUENCE
_IDEOGRAPH = re.compile(_LONG_SEQUENCE)
_STRAY_CONTROL = re.compile(rb"(%s)|[\x80-\xa0]" % _SEQUENCE)
_STEM = re.compile(rb"(?>%s|.){7}" % _SEQUENCE, re.S)
# A pause within a word. Each uses up the letter after it, so `a--b--c` is only cut once.
_PAUSES = [
    (b"...", re.compile(rb"(\.(?<=\w\.)\.{2,5})(\w(?:\.{3,6}(?=\w))?)")),
    (b"--", re.compile(rb"(-(?<=\w-)-{1,5})(\w(?:-{2,6}(?=\w))?)")),
]
_SENTENCE_START = re.compile(rb"(?:\n|\. +)[A-Z][^A-Z\n]+(?: |(?=\n))")
_DOTTED_NAME = re.compile(rb".\.[a-zA-Z]", re.S)


class Region(Enum):
    BODY = auto()
    HEADER = auto()
    URI = auto()
    WIDE_URI = auto()  # in Latin-1, whose letters count as letters


class Vocabulary:
    """Remembers the hashes of the words that it has met. Get it with `settings.derived`."""

    def __init__(self, settings: Settings) -> None:
        self._longest = settings.number("bayes_max_token_length", 15)
        self._stopwords = _stopwords(settings)
        self._known: dict[tuple[bytes, Region], dict[bytes, list[bytes]]] = {}
        self._remembered = 0

    def hashes(self, texts: list[bytes], prefix: bytes, region: Region) -> Iterator[bytes]:
        if self._remembered > MOST_REMEMBERED:
            self._known.clear()
            self._remembered = 0
        known = self._known.setdefault((prefix, region), {})
        words = set(_words(texts, region))
        new = words.difference(known)
        found = [*map(known.__getitem__, words - new)]
        for word in new:
            found.append([*map(token_hash, self._tokens(word, prefix, region))])
            if len(word) <= LONGEST_REMEMBERED:
                known[word] = found[-1]
        self._remembered += len(new) + 1
        return chain.from_iterable(found)

    def _tokens(self, word: bytes, prefix: bytes, region: Region) -> list[bytes]:
        word = word.strip(b"\"',-.")
        if len(word) < SHORTEST_WORD:
            return []
        for stopwords in self._stopwords:
            if stopwords.matches(word):
                return []
        tokens = [] if region is Region.HEADER else _name_tokens(word)
        if len(word) > self._longest and _STAR not in word:
            if not word.isascii() and (ideographs := _IDEOGRAPH.findall(word)):
                return tokens + [prefix + b"u8:" + ideograph for ideograph in ideographs]
            if region in (Region.BODY, Region.HEADER) and (stem := _STEM.match(word)):
                word = b"sk:" + stem[0]
        if region is Region.HEADER:
            return [prefix + word]
        if region is Region.WIDE_URI:
            spellings = {word, word.translate(None, _WIDE_DECORATION)}
            if word != word.lower():
                spellings |= {s.decode("latin-1").lower().encode("latin-1") for s in spellings}
        else:
            bare = word.translate(None, _DECORATION)
            spellings = {word, word.lower(), bare, bare.lower()}
        return tokens + [prefix + spelling for spelling in spellings]


def _stopwords(settings: Settings) -> list[Pattern]:
    languages = settings.last("bayes_stopword_languages", b"en").lower().replace(b",", b" ").split()
    patterns = []
    for language in [] if languages == [b"disable"] else languages:
        directive = f"bayes_stopword_{language.decode('latin-1')}"
        if not (source := settings.last(directive)):
            raise Unknown(f"the configuration has no {directive} line")
        patterns.append(compile_bare(b"^%s$" % source, b"i"))
    return patterns


def _words(texts: list[bytes], region: Region) -> list[bytes]:
    text = b"\n".join([b"", *texts, b""]).translate(_GAPS_TO_SPACES)
    if not text.isascii() and decode_utf8(text) is None:
        text = _STRAY_CONTROL.sub(lambda found: found[1] or b" ", text)
    for mark, pause in _PAUSES:
        if mark in text:
            text = pause.sub(rb" \1 \2", text)
    if region is not Region.HEADER:
        text = _SENTENCE_START.sub(lambda start: b" " + start[0].lower(), text)
    return text.split()


def _name_tokens(word: bytes) -> list[bytes]:
    """A mail address or a host name also counts by its parts."""
    if _AT in word[1:-1]:
        return address_tokens(word)
    if _DOT in word and _DOTTED_NAME.search(word):
        return [b"UD:" + name for name in _with_parents(word)]
    return []


def address_tokens(address: bytes) -> list[bytes]:
    at = address.rfind(b"@", 1, -1)
    if at < 0:
        return []
    return [b"U*" + address[:at], *(b"D*" + name for name in _with_parents(address[at + 1 :]))]


def _with_parents(name: bytes) -> Iterator[bytes]:
    while name:
        yield name
        label, _, name = name.partition(b".")
        if not label:
            return
