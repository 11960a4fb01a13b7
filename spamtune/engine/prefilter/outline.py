"""For a pattern without good literals: a looser one that Hyperscan compiles and runs quickly.

Such patterns mostly spell a word with every look-alike of each letter. An outline matches
wherever its pattern does, and has no anchors, so it can run once over all of a message's lines.
Most lines are plain, with no room for a look-alike, and an outline for those is far shorter.
"""

import base64
import zlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any

import hyperscan

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter.syntax import (
    NOTHING,
    Choice,
    Node,
    Repeat,
    Sequence,
    Unsupported,
    parse,
)

_LONGEST_EXPRESSION = 6000  # Hyperscan's compile time grows much faster than this
_MOST_COPIES = 30
_SPELLINGS = [chr(n) if bytes([n]).isalnum() else f"\\x{n:02x}" for n in range(256)]
_BEYOND_ASCII = bytes(range(128, 256))


def is_plain(text: bytes) -> bool:
    return text.isascii() and b"&#" not in text


def compile_outline(patterns: Iterable[Pattern], *, for_plain_text: bool = False) -> str:
    """A Hyperscan database that reports each pattern's index, as text; empty if any has none."""
    try:
        nodes = [*map(parse, patterns)]
        if for_plain_text:
            nodes = [b"\xff" if plain is None else plain for plain in map(_in_plain_text, nodes)]
        expressions = [_written(_trimmed(node)).encode() for node in nodes]
        if max(map(len, expressions)) > _LONGEST_EXPRESSION:
            return ""
        database = hyperscan.Database()
        numbers = [*range(len(expressions))]
        database.compile(expressions, ids=numbers, flags=hyperscan.HS_FLAG_SINGLEMATCH)
    except (Unsupported, RecursionError, hyperscan.error):
        return ""
    return base64.b64encode(zlib.compress(hyperscan.dumpb(database))).decode()


def load_outline(compiled: str) -> Any:
    """None also if it was compiled for another processor or release."""
    try:
        database = hyperscan.loadb(
            zlib.decompress(base64.b64decode(compiled)), hyperscan.HS_MODE_BLOCK
        )
        database.scratch = hyperscan.Scratch(database)
    except (hyperscan.error, zlib.error):
        return None
    return database


def _in_plain_text(node: Node) -> Node | None:
    """Without the ways of matching that plain text rules out; None if that is all of them."""
    match node:
        case Choice(branches):
            kept = tuple(one for one in map(_in_plain_text, branches) if one is not None)
            return Choice(kept) if len(kept) > 1 else kept[0] if kept else None
        case Sequence(items):
            if (b"&", b"#") in pairwise(items):
                return None
            kept = tuple(one for one in map(_in_plain_text, items) if one is not None)
            return Sequence(kept) if len(kept) == len(items) else None
        case Repeat(item, least, most):
            if (plain := _in_plain_text(item)) is None:
                return None if least else NOTHING
            return Repeat(plain, least, most)
    return node.translate(None, _BEYOND_ASCII) or None


def _trimmed(node: Node) -> Node:
    """Without what may be left out at either end."""
    if isinstance(node, Choice):
        return Choice(tuple(map(_trimmed, node.branches)))
    if not isinstance(node, Sequence):
        return node
    needed = [index for index, item in enumerate(node.items) if not _may_be_empty(item)]
    if not needed:
        raise Unsupported
    items = node.items[needed[0] : needed[-1] + 1]
    return items[0] if len(items) == 1 else Sequence(items)


def _may_be_empty(node: Node) -> bool:
    match node:
        case Choice(branches):
            return any(map(_may_be_empty, branches))
        case Sequence(items):
            return all(map(_may_be_empty, items))
        case Repeat(item, least, _):
            return not least or _may_be_empty(item)
    return False


@lru_cache(maxsize=4096)
def _written(node: Node) -> str:
    match node:
        case Choice(branches):
            return _choice(branches)
        case Sequence(items):
            return "".join(map(_written, items))
        case Repeat(item, least, most):
            if not (text := _written(item)):
                return ""
            if isinstance(item, bytes):
                return f"{text}{{{min(least, _MOST_COPIES)},}}"
            copies = min(least, _MOST_COPIES // 5 if len(text) < 80 else 1)
            return f"(?:{text}){{{copies},{1 if most == 1 else ''}}}"
    return _byte_class(node)


def _choice(branches: tuple[Node, ...]) -> str:
    """The single bytes and UTF-8 characters among the branches become one branch."""
    others, starts, is_multibyte = [], set[int](), False
    for branch in branches:
        first, *rest = (branch.items or (branch,)) if isinstance(branch, Sequence) else (branch,)
        if isinstance(first, bytes) and all(map(_continues_a_character, rest)):
            starts.update(first)
            is_multibyte |= bool(rest)
        else:
            others.append(_written(branch))
    if starts:
        others.append(_byte_class(bytes(sorted(starts))) + r"[\x80-\xbf]*" * is_multibyte)
    return others[0] if len(others) == 1 else f"(?:{'|'.join(others)})"


def _continues_a_character(node: Node) -> bool:
    return isinstance(node, bytes) and all(0x80 <= byte <= 0xBF for byte in node)


@lru_cache(maxsize=4096)
def _byte_class(members: bytes) -> str:
    runs = groupby(enumerate(members), lambda member: member[1] - member[0])
    ends = ([_SPELLINGS[byte] for _, byte in run] for _, run in runs)
    listed = "".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else run[0] for run in ends)
    return f"[{listed}]" if listed else r"[^\x00-\xff]"
