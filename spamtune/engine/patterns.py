"""Perl patterns from the configuration, run by PCRE2.

SpamAssassin matches bytes. `\\w`, `\\s`, `\\d`, `\\b` and the POSIX classes are ASCII, but `/i`
also pairs the Latin-1 letters. It drops a rule whose pattern makes Perl so much as warn.
A few texts from HTML are characters instead; those that go beyond Latin-1 come as `str`.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import pcre2
from pcre2 import _cy  # the public wrapper costs several times as much as a short match

from spamtune.engine.dialect import as_characters, translate, with_subroutines
from spamtune.errors import Unknown

# Backtracking steps from one starting point, after which a pattern has run away.
MATCH_LIMIT = 2_000_000
# Case by Unicode, classes by ASCII.
LATIN_1 = b"(*UCP)(?ar)"

_CONTEXT = _cy.create_match_context()
_EVERY_MATCH = int(_cy.SubstituteOption.GLOBAL)
_BYTES_FOR_EACH_HIT = 16  # in a longer text, it pays to stop at the limit
_LIMITS = b"(*LIMIT_MATCH=%d)(*LIMIT_HEAP=65536)" % MATCH_LIMIT
_CLOSERS = {b"{": b"}", b"(": b")", b"<": b">", b"[": b"]"}
_OPENER = re.compile(rb"/|(?:m|qr)\W")
_HIGH = re.compile(rb"[\xc0-\xfe]|\\x[c-fC-F]|\\3[0-7][0-7]")


class Pattern:
    """Compiled on first use, since most patterns of a large rule set never get a candidate."""

    def __init__(self, source: bytes, flags: bytes = b"", *, is_wide: bool = False) -> None:
        if set(flags) - set(b"imsxnpau") or {*b"iu"} <= set(flags):
            raise Unknown(f"its pattern has the modifiers /{flags.decode('latin-1')}")
        self.source = source
        self.flags = flags
        self._is_wide = is_wide

    @property
    def modifiers(self) -> bytes:
        """The flags that PCRE2 shares with Perl."""
        return bytes(flag for flag in self.flags if flag in b"imsxn")

    def check(self) -> None:
        """Raise `Unknown` now if the pattern cannot be compiled."""
        _ = self._interpreted

    def matches(self, text: bytes | str) -> bool:
        try:
            return _cy.match(self._code, text, len(text), 0, _CONTEXT)[0] is not None
        except (pcre2.LibraryError, TypeError):
            return self.search(text) is not None

    def among(self, texts: Sequence[bytes | str]) -> list[bytes | str]:
        """Those that it matches."""
        match, code = _cy.match, self._code
        try:
            return [text for text in texts if match(code, text, len(text), 0, _CONTEXT)[0]]
        except (pcre2.LibraryError, TypeError):
            return [text for text in texts if self.search(text) is not None]

    def count(self, text: bytes | str, limit: int | None = None) -> int:
        try:
            if len(text) < _BYTES_FOR_EACH_HIT * (limit or len(text)):  # one call finds them all
                found: int = _cy.substitute(self._code, b"", text, 0, _EVERY_MATCH)[1]
                return min(found, limit or found)
            matches = _cy.match_generator(self._code, text, len(text), 0, _CONTEXT)
            return len([*islice(matches, limit)])
        except (pcre2.LibraryError, TypeError):
            return sum(1 for _ in islice(self.find_all(text), limit))

    def replace(self, text: bytes, replacement: bytes) -> bytes:
        kept, at = [], 0
        for match in self.find_all(text):
            kept.append(text[at : match.start()])
            at = match.end()
        return replacement.join([*kept, text[at:]])

    def search(self, text: bytes | str) -> Any:
        """The first `pcre2.Match`, or None."""
        return next(self.find_all(text), None)

    def find_all(self, text: bytes | str) -> Iterator[Any]:
        """The matches that Perl's `/g` finds."""
        pattern, found = self._wide if isinstance(text, str) else self, 0
        try:
            try:
                for match in pattern._compiled.finditer(text):
                    found += 1
                    yield match
            except pcre2.LibraryError as error:
                if "stack" not in str(error):
                    raise
                # Generated code has a small stack; the interpreter uses the heap.
                yield from islice(pattern._interpreted.finditer(text), found, None)
        except pcre2.LibraryError:
            raise Unknown("a pattern ran away") from None
        except UnicodeError:
            raise Unknown("it has characters that are not Unicode's") from None

    @cached_property
    def _wide(self) -> "Pattern":
        return Pattern(self.source, self.flags, is_wide=True)

    @cached_property
    def _interpreted(self) -> Any:
        return self._build(jit=False)

    def _build(self, *, jit: bool) -> Any:
        source = translate(self.source, is_wide=self._is_wide)
        try:
            try:
                return self._compile(source, jit)
            except pcre2.PatternError:
                return self._compile(with_subroutines(source), jit)
        except (pcre2.LibraryError, ValueError) as error:
            raise Unknown(f"PCRE2 refuses its pattern: {str(error).rpartition('; ')[2]}") from None

    def _compile(self, source: bytes, jit: bool) -> Any:
        if b"u" in self.flags:
            rules = b"(*UCP)"
        else:
            rules = LATIN_1 if self._is_wide or _HIGH.search(source) else b""
        expression = b"%s%s(?%s)%s" % (_LIMITS, rules, self.modifiers, source)
        return pcre2.compile(as_characters(expression) if self._is_wide else expression, jit=jit)

    @cached_property
    def _compiled(self) -> Any:
        try:
            return self._build(jit=True)
        except Unknown:  # perhaps only because the system forbids generated code
            return self._interpreted

    @cached_property
    def _code(self) -> Any:
        return self._compiled._pcre2_code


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
