"""Perl patterns from the configuration, run by PCRE2.

SpamAssassin matches bytes. `\\w`, `\\s`, `\\d`, `\\b` and the POSIX classes are ASCII, but `/i`
also pairs the Latin-1 letters. It drops a rule whose pattern makes Perl so much as warn.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import pcre2
from pcre2 import _cy  # the public wrapper costs several times as much as a short match

from spamtune.engine.unknown import Unknown

# Backtracking steps from one starting point, after which a pattern has run away.
MATCH_LIMIT = 2_000_000

_CONTEXT = _cy.create_match_context()
_PREAMBLE = b"(*LIMIT_MATCH=%d)(*LIMIT_HEAP=65536)" % MATCH_LIMIT
_CLOSERS = {b"{": b"}", b"(": b")", b"<": b">", b"[": b"]"}
_OPENER = re.compile(rb"/|(?:m|qr)\W")
_ESCAPE = rb"\\(?:[xoNpPbBgk]\{[^}]*\}|x[0-9a-fA-F]{0,2}|[0-7]{1,3}|c.|.)"
_TOKEN = re.compile(rb"%s|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^]])*\]|\(\?\^?[a-z]*" % _ESCAPE, re.S)
_CLASS_ITEM = re.compile(rb"(%s|[^\\])(?:-(%s|[^]\\]))?" % (_ESCAPE, _ESCAPE), re.S)
_NUMBERED = re.compile(rb"\\(?:x\{ *([0-9a-fA-F]+) *\}|N\{U\+([0-9a-fA-F]+)\}|o\{([0-7]+)\})")
# PCRE2 would accept these with another meaning than Perl's, or where Perl refuses them.
_FOREIGN = re.compile(rb"\\(?:[QEuUlLCX]|[bB]\{\D.*|x[0-9a-fA-F]?)|\(\?\^?[a-z]*[adlur][a-z]*")
_HIGH = re.compile(rb"[\xc0-\xfe]|\\x[c-fC-F]|\\3[0-7][0-7]")


class Pattern:
    """Compiled on first use, since most patterns of a large rule set never get a candidate."""

    def __init__(self, source: bytes, flags: bytes = b"") -> None:
        if set(flags) - set(b"imsxnpau") or {*b"iu"} <= set(flags):
            raise Unknown(f"its pattern has the modifiers /{flags.decode('latin-1')}")
        self.source = source
        self.flags = flags

    @cached_property
    def translated(self) -> bytes:
        """The source in PCRE2's dialect, with the modifiers inline."""
        inline = bytes(flag for flag in self.flags if flag in b"imsxn")
        return (b"(?%s)" % inline if inline else b"") + _TOKEN.sub(_translate, self.source)

    @cached_property
    def _expression(self) -> bytes:
        if b"u" in self.flags:
            return _PREAMBLE + b"(*UCP)" + self.translated
        if _HIGH.search(self.translated):
            return _PREAMBLE + b"(*UCP)(?ar)" + self.translated
        return _PREAMBLE + self.translated

    @cached_property
    def _interpreted(self) -> Any:
        try:
            return pcre2.compile(self._expression, jit=False)
        except pcre2.LibraryError as error:
            raise Unknown(f"PCRE2 cannot compile its pattern: {error}") from None

    @cached_property
    def _compiled(self) -> Any:
        try:
            return pcre2.compile(self._expression)
        except pcre2.LibraryError:  # also where the system forbids generated code
            return self._interpreted

    def check(self) -> None:
        """Raise `Unknown` now if the pattern cannot be compiled."""
        _ = self._interpreted

    def matches(self, text: bytes) -> bool:
        try:
            return _cy.match(self._compiled._pcre2_code, text, len(text), 0, _CONTEXT)[0] is not None
        except pcre2.LibraryError:
            return self.search(text) is not None

    def search(self, text: bytes) -> Any:
        """The first `pcre2.Match`, or None."""
        return next(self.find_all(text), None)

    def find_all(self, text: bytes) -> Iterator[Any]:
        """The matches that Perl's `/g` finds."""
        found = 0
        try:
            for match in self._compiled.finditer(text):
                found += 1
                yield match
        except pcre2.LibraryError as error:
            if "stack" not in str(error):
                raise Unknown("its pattern ran away") from None
            try:  # generated code has a small stack; the interpreter uses the heap
                yield from islice(self._interpreted.finditer(text), found, None)
            except pcre2.LibraryError:
                raise Unknown("its pattern ran away") from None

    def count(self, text: bytes, limit: int | None = None) -> int:
        matches = _cy.match_generator(self._compiled._pcre2_code, text, len(text), 0, _CONTEXT)
        try:
            return sum(1 for _ in islice(matches, limit))
        except pcre2.LibraryError:
            return sum(1 for _ in islice(self.find_all(text), limit))


def split_delimited(text: bytes) -> tuple[bytes, bytes]:
    """The source and the modifiers of `/x/i` or `m{x}i`."""
    if opener := _OPENER.match(text):
        delimiter = opener[0][-1:]
        source, closer, flags = text[opener.end() :].rpartition(_CLOSERS.get(delimiter, delimiter))
        if closer and (flags.isalpha() or not flags):
            return source, flags
    raise Unknown("its pattern has no delimiters")


def compile_pattern(text: bytes) -> Pattern:
    return compile_bare(*split_delimited(text))


def compile_bare(source: bytes, flags: bytes = b"") -> Pattern:
    pattern = Pattern(source, flags)
    pattern.check()
    return pattern


def _translate(token: re.Match[bytes]) -> bytes:
    text = token[0]
    if text.startswith(b"[") and b"\\" in text:
        return _translate_class(text)
    return _translate_item(text) or b"(?:(?!))"


def _translate_class(text: bytes) -> bytes:
    opening = b"[^" if text.startswith(b"[^") else b"["
    items = _CLASS_ITEM.sub(_translate_range, text[len(opening) : -1])
    if not items:
        return rb"[\x00-\xff]" if opening == b"[^" else b"(?:(?!))"
    return opening + items + b"]"


def _translate_range(item: re.Match[bytes]) -> bytes:
    first = _translate_item(item[1])
    if first and item[2]:
        return first + b"-" + (_translate_item(item[2]) or rb"\xff")
    return first


def _translate_item(text: bytes) -> bytes:
    """Empty for a character beyond 255, which no byte equals."""
    if number := _NUMBERED.fullmatch(text):
        code = int(number[3], 8) if number[3] else int(number[1] or number[2], 16)
        return rb"\x%02x" % code if code < 256 else b""
    if _FOREIGN.fullmatch(text):
        raise Unknown(f"its pattern uses {text.decode('latin-1')}")
    return text.replace(b"{Is", b"{") if text.startswith((rb"\p", rb"\P")) else text
