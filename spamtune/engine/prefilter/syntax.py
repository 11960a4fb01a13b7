"""Parse a pattern into a plain regular expression that matches wherever the pattern does.

Anchors and look-around are dropped, and a back-reference stands for any text, so it may match more.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import pcre2

from spamtune.engine.dialect import CLASS, ESCAPE, QUANTIFIER, translate
from spamtune.engine.patterns import LATIN_1, Pattern

ALL_BYTES = bytes(range(256))


@dataclass(frozen=True, eq=False, slots=True)
class Sequence:
    items: tuple["Node", ...]


@dataclass(frozen=True, eq=False, slots=True)
class Choice:
    branches: tuple["Node", ...]


@dataclass(frozen=True, eq=False, slots=True)
class Repeat:
    item: "Node"
    least: int
    most: int | None


# Bytes are a set of bytes, of which one is matched.
Node: TypeAlias = bytes | Sequence | Choice | Repeat

NOTHING = Sequence(())
ANY_TEXT = Repeat(ALL_BYTES, 0, None)


class Unsupported(Exception):
    """The pattern goes without a prefilter."""


_TOKEN = re.compile(
    rb"(?P<reference>\\[1-9](?!\d)|\\g-?\d+|\\[gk]\{[^}]*\}|\\k<\w+>|\(\?P=\w+\))"
    rb"|(?P<anchor>\\[AbBzZGK]|[$^])"
    rb"|(?P<comment>\(\?#[^)]*\))"
    rb"|(?P<look>\(\?<?[=!])"
    rb"|(?P<flags>\(\?(?P<on>\^?[a-z]*)(?:-(?P<off>[a-z]*))?(?P<scope>[:)]))"
    rb"|(?P<group>\((?:\?[>|]|\?P?<\w+>|\?'\w+'|(?![?*])))"
    rb"|(?P<repeat>(?P<times>[*+?]|%s)[+?]?)"
    rb"|(?P<other>[|)])"
    rb"|(?P<unsupported>\(|\\[1-9gkR]|\\[pP](?!\{))"
    rb"|(?P<byte>%s|%s|.)" % (QUANTIFIER, ESCAPE, CLASS),
    re.S,
)
_SYMBOLS = {b"*": (0, None), b"+": (1, None), b"?": (0, 1)}


def parse(pattern: Pattern) -> Node:
    if b"u" in pattern.flags:
        raise Unsupported
    tokens = list(_TOKEN.finditer(translate(pattern.source)))[::-1]
    try:
        return _choice(tokens, frozenset(pattern.modifiers))
    except RecursionError:
        raise Unsupported from None


def _choice(tokens: list[re.Match[bytes]], flags: frozenset[int]) -> Node:
    """Everything up to the `)` that closes the present group."""
    branches: list[list[Node]] = [[]]
    while tokens and (text := (token := tokens.pop())[0]) != b")":
        items, kind = branches[-1], token.lastgroup
        if ord("x") in flags and text.isspace():
            continue
        if ord("x") in flags and text == b"#":  # a comment, and a pattern has one line
            tokens.clear()
        elif text == b"|":
            branches.append([])
        elif kind == "repeat" and items:
            items[-1] = Repeat(items[-1], *_bounds(token["times"]))
        elif kind == "flags" and token["scope"] == b")":
            flags = _changed(flags, token)
        elif kind != "comment":
            items.append(_item(token, tokens, flags))
    nodes = tuple(map(_sequence, branches))
    return nodes[0] if len(nodes) == 1 else Choice(nodes)


def _sequence(items: list[Node]) -> Node:
    nested = (item.items if isinstance(item, Sequence) else (item,) for item in items)
    flat = tuple(item for group in nested for item in group)
    return flat[0] if len(flat) == 1 else Sequence(flat)


def _item(token: re.Match[bytes], tokens: list[re.Match[bytes]], flags: frozenset[int]) -> Node:
    match token.lastgroup:
        case "byte":
            return _byte_set(token[0], flags)
        case "group":
            return _choice(tokens, flags)
        case "flags":
            return _choice(tokens, _changed(flags, token))
        case "look":
            _choice(tokens, flags)
            return NOTHING
        case "reference":
            return ANY_TEXT
        case "anchor":
            return NOTHING
    raise Unsupported


def _changed(flags: frozenset[int], token: re.Match[bytes]) -> frozenset[int]:
    kept = frozenset() if token["on"].startswith(b"^") else flags
    return kept.union(token["on"].lstrip(b"^")).difference(token["off"] or b"")


def _bounds(times: bytes) -> tuple[int, int | None]:
    if times in _SYMBOLS:
        return _SYMBOLS[times]
    least, comma, most = times[1:-1].replace(b" ", b"").partition(b",")
    return int(least or 0), int(most) if most else None if comma else int(least)


@lru_cache(maxsize=8192)
def _byte_set(atom: bytes, flags: frozenset[int]) -> bytes:
    """Ask PCRE2, so that the prefilter and the pattern cannot differ on a class or on case."""
    if ord("x") in flags and (b" " in atom.removeprefix(b"\\") or atom == b"\x85"):
        raise Unsupported  # blanks may or may not count
    modifiers = bytes(flags.intersection(b"is"))
    try:
        found = pcre2.findall(b"%s(?%s)%s" % (LATIN_1, modifiers, atom), ALL_BYTES, jit=False)
    except pcre2.LibraryError:
        raise Unsupported from None
    return b"".join(found)
