"""The languages of a message, as the TextCat plug-in would name them.

The method is Cavnar and Trenkle's (N-Gram-Based Text Categorization, 1994): rank the text's
n-grams by frequency, and choose the model in which they are least out of place. The models are
the installed SpamAssassin's.
"""

import re
import string

import numpy as np
from numpy.typing import NDArray

from spamtune.engine.message import Message
from spamtune.engine.settings import Settings
from spamtune.engine.tables import Tables
from spamtune.errors import Unknown

SHORTEST_TEXT, LONGEST_TEXT = 256, 10_000
_LONGEST_NGRAM = 5

_SEPARATORS = (string.whitespace + string.digits + string.punctuation.replace("'", "")).encode()
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_LOWER = bytes(range(256)).decode("latin-1").lower().encode("latin-1")
_WITH_A_CAPITAL = re.compile(rb" [^ A-Z]*+[A-Z][^ ]*+")
_FOUR_LETTERS = re.compile(rb"[A-Za-z\xc0-\xd6\xd8-\xde\xe0-\xf6\xf8-\xfe]{4}")


def _key(ngram: bytes) -> int:
    """A number that sorts as the n-gram does."""
    return int.from_bytes(ngram.ljust(_LONGEST_NGRAM, b"\0")) << 8 | len(ngram)


def _folded(word: re.Match[bytes]) -> bytes:
    """Short words keep their capitals."""
    return word[0].translate(_LOWER) if _FOUR_LETTERS.search(word[0]) else word[0]


def _ranked_ngrams(text: bytes, rarest: float) -> NDArray[np.int64]:
    """Their keys, the most frequent first. NUL marks both ends of a word."""
    words = _WITH_A_CAPITAL.sub(_folded, b" " + text.translate(_TO_SPACES)).split()
    marked = b"\0%s\0" % b"\0\0".join(words) if words else b""
    letters = np.frombuffer(marked, np.uint8).astype(np.int64)
    is_joined = letters[:-1] + letters[1:] > 0  # to the next, in the same word
    ngrams, is_whole = letters << 8 * _LONGEST_NGRAM | 1, np.ones(len(letters), bool)
    found = [ngrams]
    for at in range(1, _LONGEST_NGRAM):
        ngrams = ngrams[:-1] + (letters[at:] << 8 * (_LONGEST_NGRAM - at)) + 1
        is_whole = is_whole[:-1] & is_joined[at - 1 :]
        found.append(ngrams[is_whole])
    keys, counts = np.unique(np.concatenate(found), return_counts=True)
    order = np.argsort(-counts.astype(np.int16), kind="stable")
    return keys[order[: np.count_nonzero(counts > rarest)]]


class _Models:
    def __init__(self, settings: Settings) -> None:
        tables = settings.derived(Tables)
        self.noise = tables.substitutions("language_noise")
        idle = set(tables.source("inactive_languages").split()) - set(wanted_languages(settings))
        # Each model's n-grams, one a line and in order, come before the line `0 NAME`.
        *pieces, _ = re.split(rb"\n0 (.+)\n", tables.source("language_models"))
        models = [
            (name, [_key(line) if len(line) <= _LONGEST_NGRAM else 0 for line in text.split(b"\n")])
            for text, name in zip(pieces[::2], pieces[1::2], strict=True)
            if name.partition(b".")[0] not in idle
        ]
        self._names = [name.removesuffix(b".utf8") for name, _ in models]
        self._keys = np.unique(np.concatenate([[0], *(keys for _, keys in models)]))
        self._ranks = np.zeros((len(self._keys), len(models)), np.int16)  # 0: not in the model
        for column, (_, keys) in enumerate(models):
            self._ranks[self._keys.searchsorted(keys), column] = np.arange(1, len(keys) + 1)
        self._ranks[0] = 0
        self._rarest = settings.number("textcat_optimal_ngrams", 0)
        self._most_ngrams = int(settings.number("textcat_max_ngrams", 400))
        self._tolerance = settings.number("textcat_acceptable_score", 1.02)
        self._most_languages = settings.number("textcat_max_languages", 3)

    def classify(self, text: bytes) -> list[bytes]:
        """The best first, and none if too many fit."""
        keys = _ranked_ngrams(text, self._rarest)[: self._most_ngrams]
        rows = self._keys.searchsorted(keys) % len(self._keys)
        ranks = self._ranks[np.where(self._keys[rows] == keys, rows, 0)]
        shifts = np.abs(ranks - np.arange(len(keys), dtype=np.int32)[:, None])
        distances = np.where(ranks, shifts, self._most_ngrams).sum(axis=0)
        order = np.argsort(distances, kind="stable")
        close = order[: max(np.count_nonzero(distances < self._tolerance * distances.min()), 1)]
        names = [*dict.fromkeys(self._names[column] for column in close)]
        if len(names) > self._most_languages:
            return []
        if len({*distances[close]}) < len(close) and len(names) > 1:
            raise Unknown("two languages fit its text equally well")
        return names


def wanted_languages(settings: Settings) -> list[bytes]:
    return settings.last("ok_languages", b"all").split()


def language_metadata(message: Message) -> dict[bytes, bytes]:
    """The pseudo-headers that TextCat adds, by their names in lower case."""
    if "TextCat" not in message.settings.plugins:
        return {}
    models = message.settings.derived(_Models)
    text = b"\n".join(message.rendered_lines)
    for pattern, replacement in models.noise:
        text = pattern.replace(text, replacement)
    text = text[:LONGEST_TEXT]
    if b"\0" in text:
        raise Unknown("its text holds NUL, which marks the ends of words")
    names = models.classify(text) if len(text) >= SHORTEST_TEXT else []
    return {b"x-languages": b" ".join(names), b"x-languages-length": b"%d" % len(text)}
