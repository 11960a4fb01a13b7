"""Rule out most patterns in one pass over a text, so that PCRE2 runs only the rest."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import hyperscan

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter.literals import required_literals
from spamtune.engine.unknown import Unknown

# For each pattern that is known to compile, by `pattern_key`: its literals in hex, if it has any.
LiteralTable = Mapping[str, Sequence[str]]

_FLAGS = hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_SINGLEMATCH


def pattern_key(pattern: Pattern) -> str:
    return hashlib.sha256(pattern.flags + b"/" + pattern.source).hexdigest()[:32]


def analyse(patterns: Iterable[Pattern]) -> LiteralTable:
    """The slow step, whose result is worth keeping."""
    table = {}
    for pattern in patterns:
        try:
            pattern.check()
        except Unknown:
            continue
        table[pattern_key(pattern)] = sorted(map(bytes.hex, required_literals(pattern) or ()))
    return table


class Prefilter:
    def __init__(self, literals: Mapping[int, Sequence[str]]) -> None:
        numbers = [number for number, spellings in literals.items() for _ in spellings]
        expressions = [_escaped(one) for spellings in literals.values() for one in spellings]
        self._database = hyperscan.Database()
        self._database.compile(expressions, ids=numbers, flags=_FLAGS)

    def candidates(self, text: bytes) -> list[int]:
        """The numbers whose literals are in `text`."""
        found: list[int] = []
        self._database.scan(text, _note, context=found)
        return found


def _escaped(literal: str) -> bytes:
    return f" {bytes.fromhex(literal).hex(' ')}".replace(" ", r"\x").encode()


def _note(number: int, start: int, end: int, flags: int, found: Any) -> None:
    found.append(number)
