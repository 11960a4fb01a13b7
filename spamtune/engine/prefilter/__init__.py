"""Rule out most patterns in one pass over a text, so that PCRE2 runs only the rest."""

import hashlib
from collections.abc import Iterable, Mapping

import hyperscan

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter.literals import required_literals
from spamtune.engine.unknown import Unknown

# By `pattern_key`, for patterns that are known to compile; empty where there are none.
LiteralTable = Mapping[bytes, tuple[bytes, ...]]

_FLAGS = hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_SINGLEMATCH


def pattern_key(pattern: Pattern) -> bytes:
    return hashlib.sha256(pattern.flags + b"/" + pattern.source).digest()[:16]


def analyse(patterns: Iterable[Pattern]) -> LiteralTable:
    """The slow step, whose result is worth keeping."""
    table = {}
    for pattern in patterns:
        try:
            pattern.check()
        except Unknown:
            continue
        table[pattern_key(pattern)] = tuple(sorted(required_literals(pattern) or ()))
    return table


class Prefilter:
    def __init__(self, literals: Mapping[int, tuple[bytes, ...]]) -> None:
        numbers = [number for number, spellings in literals.items() for _ in spellings]
        escaped = [
            b"\\x" + x.hex(" ").encode().replace(b" ", b"\\x") for s in literals.values() for x in s
        ]
        self._database = hyperscan.Database()
        self._database.compile(escaped, ids=numbers, flags=_FLAGS)

    def candidates(self, text: bytes) -> list[int]:
        """The numbers whose literals are in `text`."""
        found: list[int] = []
        self._database.scan(text, _note, context=found)
        return found


def _note(number: int, start: int, end: int, flags: int, found: list[int]) -> None:
    found.append(number)
