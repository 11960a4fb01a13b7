"""Find strings of which every match of a pattern must contain one, ignoring ASCII case."""

import math
from collections.abc import Iterator
from functools import lru_cache

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter.syntax import Choice, Node, Repeat, Sequence, Unsupported, parse

Literals = frozenset[bytes]

_EMPTY: Literals = frozenset({b""})  # which any text contains
_MOST_SPELLINGS = 24  # of one stretch of a pattern
_LARGEST_CLASS = 10
_MOST_LITERALS = 20_000
_LONGEST_LITERAL = 48
_USEFUL_CHANCE = 2**-9  # of turning up at any one place in a text
_LEAST_CHANCE = 2**-36  # beyond which a literal is not worth any more spellings
# Far more common in mail than their letters suggest, so that almost any other literal is better.
_COMMON = (b"http://www.", b"https://www.", b".com/", b" your ", b" you ", b" the ", b" email ")
_COMMON_CHANCE = 2**-12


def required_literals(pattern: Pattern) -> Literals | None:
    """None if there are none rare enough to help."""
    try:
        literals = _rarest(parse(pattern))
    except (Unsupported, RecursionError):
        return None
    if not 0 < len(literals) <= _MOST_LITERALS or _chance(literals) > _USEFUL_CHANCE:
        return None
    return _shortest(literals)


def _shortest(literals: Literals) -> Literals:
    """One that begins with another adds nothing, and would count a single word twice."""
    cut = {literal[:_LONGEST_LITERAL] for literal in literals}
    return frozenset(one for one in cut if cut.isdisjoint(one[:n] for n in range(len(one))))


def least_occurrences(pattern: Pattern, literals: Literals) -> int:
    """How often a match holds one of its required literals: five times for `(?:name: ?){5}`."""
    if pattern.source.endswith(b"}") and isinstance(node := parse(pattern), Repeat):
        return node.least if _shortest(_rarest(node.item)) == literals else 1
    return 1


def _rarest(node: Node) -> Literals:
    match node:
        case Choice(branches):
            return frozenset().union(*map(_rarest, branches))
        case Repeat(item, least, _):
            return _rarest(Sequence((item,) * min(least, 8))) if least else _EMPTY
        case Sequence(items):
            inner = (_rarest(item) for item in set(items) if not isinstance(item, bytes))
            return min([_EMPTY, *_stretches(items), *inner], key=_merit)
    return _spellings(node) or _EMPTY


def _merit(literals: Literals) -> tuple[float, int, bytes]:
    return _chance(literals), len(literals), min(literals, default=b"")


def _stretches(items: tuple[Node, ...]) -> Iterator[Literals]:
    """The spellings of each run of items that has few enough."""
    spelled = [spellings for item in items for spellings in _spelled_out(item)]
    for start in range(len(spelled)):
        if start and len(spelled[start - 1] or ()) == 1:
            continue  # the run that starts one earlier is better
        run = _EMPTY
        for spellings in spelled[start:]:
            if (longer := _joined(run, spellings)) is None:
                break
            if len(longer) > len(run):
                yield run
            run = longer
        yield run


def _spelled_out(item: Node) -> list[Literals | None]:
    """None is a gap. `a+` starts with an `a` and ends with one, whatever lies between."""
    spellings = _spellings(item)
    if spellings is None and isinstance(item, Repeat) and item.least:
        return [_spellings(item.item), None, _spellings(item.item)]
    return [spellings]


@lru_cache(maxsize=4096)
def _spellings(node: Node) -> Literals | None:
    """Every string that `node` matches, or None if there are too many."""
    match node:
        case Choice(branches):
            every: set[bytes] = set()
            for branch in branches:
                if (spellings := _spellings(branch)) is None:
                    return None
                every |= spellings
            return frozenset(every) if len(every) <= _MOST_SPELLINGS else None
        case Sequence(items):
            run: Literals | None = _EMPTY
            for item in items:
                if not (run := run and _joined(run, _spellings(item))):
                    break
            return run
        case Repeat(item, least, most):
            if most is None or not least <= most <= 3:
                return None
            return _spellings(Choice(tuple(Sequence((item,) * n) for n in range(least, most + 1))))
    letters = frozenset(bytes([byte]) for byte in node.lower())
    return letters if len(letters) <= _LARGEST_CLASS else None


def _joined(starts: Literals, ends: Literals | None) -> Literals | None:
    if ends is None or len(starts) * len(ends) > _MOST_SPELLINGS:
        return None
    return frozenset([start + end for start in starts for end in ends])


def _chance(literals: Literals) -> float:
    return math.fsum(map(_chance_of, literals))


@lru_cache(maxsize=1 << 16)
def _chance_of(literal: bytes) -> float:
    least = _COMMON_CHANCE if any(literal in one for one in _COMMON) else _LEAST_CHANCE
    return max(math.prod(map(_FREQUENCIES.__getitem__, literal)), least)


def _rough_frequency(byte: int) -> float:
    if byte in b" aeinorst":
        return 0.07
    return 0.02 if bytes([byte]).isalpha() else 0.008 if 32 < byte < 127 or byte == 10 else 0.002


_FREQUENCIES = [*map(_rough_frequency, range(256))]
