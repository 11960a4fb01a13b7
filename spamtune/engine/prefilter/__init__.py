"""Rule out most patterns with Hyperscan, so that PCRE2 runs only the rest."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import hyperscan

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter.literals import required_literals
from spamtune.engine.prefilter.outline import compile_outline
from spamtune.engine.unknown import Unknown

_FLAGS = hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_SINGLEMATCH


@dataclass(frozen=True)
class Filters:
    """What is slow to work out, by `pattern_key`. A pattern without an entry is just run."""

    # In hex. Every pattern here is known to compile.
    literals: Mapping[str, Sequence[str]] = field(default_factory=dict)
    outlines: Mapping[str, str] = field(default_factory=dict)


def pattern_key(pattern: Pattern) -> str:
    return hashlib.sha256(pattern.flags + b"/" + pattern.source).hexdigest()[:32]


def find_literals(patterns: Iterable[Pattern]) -> dict[str, Sequence[str]]:
    found: dict[str, Sequence[str]] = {}
    for pattern in patterns:
        try:
            pattern.check()
        except Unknown:
            continue
        found[pattern_key(pattern)] = sorted(map(bytes.hex, required_literals(pattern) or ()))
    return found


def compile_outlines(patterns: Iterable[Pattern]) -> dict[str, str]:
    return {pattern_key(pattern): compile_outline(pattern) for pattern in patterns}


def compile_literals(literals: Mapping[int, Sequence[str]]) -> Any:
    """A database that reports each number of which a literal is in a text."""
    numbers = [number for number, spellings in literals.items() for _ in spellings]
    expressions = [_escaped(one) for spellings in literals.values() for one in spellings]
    database = hyperscan.Database()
    database.compile(expressions, ids=numbers, flags=_FLAGS)
    return database


def reported(database: Any, text: bytes) -> list[int]:
    found: list[int] = []
    database.scan(text, _note, context=found)
    return found


def _escaped(literal: str) -> bytes:
    return f" {bytes.fromhex(literal).hex(' ')}".replace(" ", r"\x").encode()


def _note(number: int, start: int, end: int, flags: int, found: list[int]) -> None:
    found.append(number)
