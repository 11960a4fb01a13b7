"""Rewrite a Perl pattern so that PCRE2 reads it as Perl does."""

import re
from functools import lru_cache

from spamtune.errors import Unknown

ESCAPE = rb"\\(?:[xoNpPbBgk]\{[^}]*\}|x[0-9a-fA-F]{0,2}|[0-7]{1,3}|c.|.)"
CLASS = rb"\[\^?+\]?+(?>(?:\[:\^?\w+:\]|\\.|[^]])*)\]"
QUANTIFIER = rb"\{ *(?:\d+ *(?:, *\d* *)?|, *\d+ *)\}"

_NEVER = b"(?:(?!))"
_OPTIONAL_ANCHOR = re.compile(rb"([$^]|\\[AbBzZ])(\?|\{0?,1\})")  # PCRE2 wants a group
_TOKEN = re.compile(
    rb"%s|%s|%s|\(\?\^?[a-z]*|%s|(?<=[\w%%])\{"
    % (_OPTIONAL_ANCHOR.pattern, ESCAPE, CLASS, QUANTIFIER),
    re.S,
)
_CLASS_ITEM = re.compile(rb"(%s|[^\\])(?:-(%s|[^\\]))?" % (ESCAPE, ESCAPE), re.S)
_NUMBERED = re.compile(rb"\\(?:x\{ *([0-9a-fA-F]+) *\}|N\{U\+([0-9a-fA-F]+)\}|o\{([0-7]+)\})")
# PCRE2 would accept these with another meaning than Perl's, or where Perl warns.
_FOREIGN = re.compile(rb"\\(?:[QEuUlLCX]|[bB]\{\D.*|x[0-9a-fA-F]?)|\(\?\^?[a-z]*[adlur][a-z]*")
# Perl and PCRE2 give different answers for these.
_ATOMIC_LOOKBEHIND = re.compile(rb"\(\?<[=!][^)]*(?:\(\?>|[?}]\+)")
_WIDE = re.compile(r"\\x\{([0-9a-f]{3,6})\}|\\.", re.S)

_STRUCTURE = re.compile(rb"%s|%s|\(\?:|\(\?<?[=!]|\(\?[-^a-z]|[()]" % (ESCAPE, CLASS), re.S)
_SHORTEST_SUBROUTINE = 40


def translate(source: bytes, *, is_wide: bool = False) -> bytes:
    """For bytes, or if `is_wide` for characters, once `as_characters` has been applied."""
    if _ATOMIC_LOOKBEHIND.search(source):
        raise Unknown("its pattern has a look-behind that does not backtrack")
    return _TOKEN.sub(lambda token: _translate_token(token[0], is_wide), source)


def as_characters(expression: bytes) -> str:
    text = expression.decode("latin-1")
    return _WIDE.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], text)


@lru_cache(maxsize=4096)
def _translate_token(text: bytes, is_wide: bool) -> bytes:
    if text == b"{":
        raise Unknown("its pattern has an unescaped {")
    if text.startswith(b"["):
        return _translate_class(text, is_wide)
    if anchor := _OPTIONAL_ANCHOR.fullmatch(text):
        return b"(?:%s)%s" % anchor.groups()
    return _translate_item(text, is_wide) or _NEVER


def _translate_class(text: bytes, is_wide: bool) -> bytes:
    def translate_range(item: re.Match[bytes]) -> bytes:
        first = _translate_item(item[1], is_wide)
        if first and item[2]:
            return first + b"-" + (_translate_item(item[2], is_wide) or rb"\xff")
        return first

    opening = b"[^" if text.startswith(b"[^") else b"["
    items = _CLASS_ITEM.sub(translate_range, text[len(opening) : -1])
    if not items:
        return rb"[\x00-\xff]" if opening == b"[^" else _NEVER
    # PCRE2 would take `[.,.]` for POSIX syntax.
    is_ambiguous = items[:1] in b"^.=:" and not re.fullmatch(rb"([.=:])\w+\1", items)
    return opening + b"\\" * is_ambiguous + items + b"]"


def _translate_item(text: bytes, is_wide: bool) -> bytes:
    """Empty for a character beyond 255, which no byte equals."""
    if len(text) == 1:
        return text
    if number := _NUMBERED.fullmatch(text):
        code = int(number[3], 8) if number[3] else int(number[1] or number[2], 16)
        return rb"\x%02x" % code if code < 256 else rb"\x{%x}" % code if is_wide else b""
    if _FOREIGN.fullmatch(text):
        raise Unknown(f"its pattern uses {text.decode('latin-1')}")
    return text.replace(b"{Is", b"{") if text.startswith((rb"\p", rb"\P")) else text


def with_subroutines(source: bytes) -> bytes:
    """The same pattern with each long group written once, and called where it stood.

    PCRE2 allows 64 kB of code, and copies a group for each use and each repeat. Patterns made of
    ReplaceTags need several times that.
    """
    names: dict[bytes, bytes] = {}
    groups, capturing, position = [bytearray()], [False], 0
    for token in _STRUCTURE.finditer(source):
        text = token[0]
        groups[-1] += source[position : token.start()]
        position = token.end()
        if text.startswith(b"(?") and text[-1:] not in b":=!":
            return source  # a moved group would lose the modifiers around it
        if text.startswith(b"("):
            groups.append(bytearray())
            capturing.append(text == b"(")
        groups[-1] += text
        if text == b")" and len(groups) > 1:
            group, captures = bytes(groups.pop()), capturing.pop()
            capturing[-1] |= captures
            if group.startswith(b"(?:") and len(group) >= _SHORTEST_SUBROUTINE and not captures:
                group = b"(?&%s)" % names.setdefault(group, b"_%d" % len(names))
            groups[-1] += group
    definitions = b"".join(b"(?<%s>%s" % (name, group[3:]) for group, name in names.items())
    return b"%s%s(?(DEFINE)%s)" % (b"".join(groups), source[position:], definitions)
