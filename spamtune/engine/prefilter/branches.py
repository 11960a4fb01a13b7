"""Cut a long list of alternatives into patterns of which one matches wherever the whole does.

One common word in one phrase then sets off that phrase alone, and not the whole list.
"""

import re

from spamtune.engine.dialect import CLASS, ESCAPE

_SHORTEST_SPLIT = 80  # bytes of source
_LONGEST_SPLIT = 20_000  # unless it is a list of short entries
_LONGEST_ENTRY = 500  # on average
_LONGEST_SURROUNDINGS = 60  # of a group, which are copied to each of its branches

_STRUCTURE = re.compile(rb"%s|%s|[()|]" % (ESCAPE, CLASS), re.S)
_PLAIN_GROUP = re.compile(rb"\((?:\?:|(?![?*]))(.*)\)", re.S)
# References to groups, modifiers that run on to later branches, verbs and comments.
_ENTANGLED = re.compile(rb"\\[1-9gk]|\(\?(?![:=!>]|<[=!]|[-a-z^]+:)|\(\*|#")


def branches(source: bytes) -> list[bytes]:
    if _ENTANGLED.search(source):
        return [source]
    found = _split(source)
    is_list = len(source) <= _LONGEST_ENTRY * len(found)
    return found if is_list or len(source) <= _LONGEST_SPLIT else [source]


def _split(source: bytes) -> list[bytes]:
    if len(source) < _SHORTEST_SPLIT:
        return [source]
    pieces, groups = _top_level(source)
    if len(pieces) > 1:
        return [branch for piece in pieces for branch in _split(piece)]
    for start, end in groups:
        before, after = source[:start], source[end:]
        group = _PLAIN_GROUP.fullmatch(source, start, end)
        is_repeated = after.lstrip().startswith((b"?", b"*", b"+", b"{"))
        is_most = len(before + after) <= max(_LONGEST_SURROUNDINGS, len(source) // 100)
        if group and is_most and not is_repeated:
            return [b"%s(?:%s)%s" % (before, branch, after) for branch in _split(group[1])]
    return [source]


def _top_level(source: bytes) -> tuple[list[bytes], list[tuple[int, int]]]:
    """The alternatives, and where each outermost group starts and ends."""
    pieces, groups, depth, piece_start, group_start = [], [], 0, 0, 0
    for token in _STRUCTURE.finditer(source):
        if token[0] == b"(":
            group_start = group_start if depth else token.start()
            depth += 1
        elif token[0] == b")" and not (depth := depth - 1):
            groups.append((group_start, token.end()))
        elif token[0] == b"|" and not depth:
            pieces.append(source[piece_start : token.start()])
            piece_start = token.end()
    return [*pieces, source[piece_start:]], groups
