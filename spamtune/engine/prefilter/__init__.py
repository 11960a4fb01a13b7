"""Rule out most patterns with Hyperscan, so that PCRE2 runs only the rest.

Most patterns need one of a few strings (`literals`), and one pass over a text finds them all. The
others get a looser pattern (`outline`), which runs once over the whole text. PCRE2 still decides
every match.
"""

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import hyperscan

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter.branches import branches
from spamtune.engine.prefilter.literals import least_occurrences, required_literals
from spamtune.engine.prefilter.outline import compile_outline
from spamtune.errors import Unknown

_EACH_TIME = hyperscan.HS_FLAG_CASELESS
_ONCE = _EACH_TIME | hyperscan.HS_FLAG_SINGLEMATCH
_OUTLINES_IN_A_DATABASE = 16  # more would scan no faster, and take far longer to compile
_PLAIN_OUTLINES_IN_A_DATABASE = 64

# A branch's source, or "" for the whole pattern; how often a match holds a literal; the literals.
# Text is Latin-1.
Branch = tuple[str, int, Sequence[str]]


@dataclass(frozen=True)
class Filters:
    """What is slow to work out, by `pattern_key`. A pattern without an entry is just run."""

    # Every pattern here is known to compile. It has no entries if any branch lacks literals.
    literals: Mapping[str, Sequence[Branch]] = field(default_factory=dict)
    # Patterns share a database, whose key is theirs in order, with spaces between.
    outlines: Mapping[str, str] = field(default_factory=dict)
    plain_outlines: Mapping[str, str] = field(default_factory=dict)  # the same, for plain text


def pattern_key(pattern: Pattern) -> str:
    return hashlib.sha256(pattern.flags + b"/" + pattern.source).hexdigest()[:32]


def find_literals(patterns: Iterable[Pattern]) -> dict[str, Sequence[Branch]]:
    found: dict[str, Sequence[Branch]] = {}
    for pattern in patterns:
        with suppress(Unknown):
            pattern.check()
            found[pattern_key(pattern)] = _branches_with_literals(pattern)
    return found


def _branches_with_literals(pattern: Pattern) -> list[Branch]:
    found: list[Branch] = []
    for source in branches(pattern.source):
        branch = Pattern(source, pattern.flags)
        if not (literals := required_literals(branch)):
            return []
        own_source = "" if source == pattern.source else source.decode("latin-1")
        spellings = [literal.decode("latin-1") for literal in sorted(literals)]
        found.append((own_source, least_occurrences(branch, literals), spellings))
    return found


def compile_outlines(patterns: Iterable[Pattern], *, for_plain_text: bool) -> dict[str, str]:
    def together(group: list[Pattern]) -> dict[str, str]:
        """Split around any pattern that can have no outline."""
        if (compiled := compile_outline(group, for_plain_text=for_plain_text)) or len(group) == 1:
            return {" ".join(map(pattern_key, group)): compiled}
        half = len(group) // 2
        return together(group[:half]) | together(group[half:])

    databases: dict[str, str] = {}
    rest = iter(patterns)
    size = _PLAIN_OUTLINES_IN_A_DATABASE if for_plain_text else _OUTLINES_IN_A_DATABASE
    while group := [*islice(rest, size)]:
        databases |= together(group)
    return databases


def compile_literals(literals: Sequence[Sequence[str]], counted: Container[int]) -> Any:
    """A database that reports the index of each list of which a literal is in a text.

    It does so once, or for the `counted` lists wherever one of their literals ends.
    """
    numbers = [number for number, spellings in enumerate(literals) for _ in spellings]
    expressions = [_escaped(one) for spellings in literals for one in spellings]
    database = hyperscan.Database()
    flags = [_EACH_TIME if number in counted else _ONCE for number in numbers]
    database.compile(expressions, ids=numbers, flags=flags)
    return database


def reported(database: Any, text: bytes) -> list[int]:
    found: list[int] = []
    database.scan(text, _note, context=found)
    return found


def texts_reported(database: Any, texts: Iterable[bytes]) -> dict[int, list[bytes]]:
    """For each number, a text for every time that it is reported."""
    found: dict[int, list[bytes]] = defaultdict(list)

    def note(number: int, start: int, end: int, flags: int, text: bytes) -> None:
        found[number].append(text)

    for text in texts:
        database.scan(text, note, 0, text)
    return found


def _escaped(literal: str) -> bytes:
    return f" {literal.encode('latin-1').hex(' ')}".replace(" ", r"\x").encode()


def _note(number: int, start: int, end: int, flags: int, found: list[int]) -> None:
    found.append(number)
