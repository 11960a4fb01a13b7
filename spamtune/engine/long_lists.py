"""A list of alternatives that is longer than PCRE2 can compile, run piece by piece."""

from collections.abc import Sequence
from functools import cached_property

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter.branches import branches
from spamtune.errors import Unknown

_LONGEST_PIECE = 8000  # bytes of source, which stay well within PCRE2's 64 kB of code


def pattern_of_any_length(source: bytes, flags: bytes) -> Pattern:
    return _LongList(source, flags) if len(source) > _LONGEST_PIECE else Pattern(source, flags)


class _LongList(Pattern):
    @cached_property
    def _pieces(self) -> list[Pattern]:
        """None are needed if it compiles whole."""
        try:
            super().check()
        except Unknown:
            if len(entries := branches(self.source)) == 1:
                raise
            step = max(_LONGEST_PIECE // max(map(len, entries)), 1)
            starts = range(0, len(entries), step)
            return [Pattern(b"|".join(entries[at : at + step]), self.flags) for at in starts]
        return []

    def check(self) -> None:
        for piece in self._pieces:
            piece.check()

    def matches(self, text: bytes | str) -> bool:
        if not self._pieces:
            return super().matches(text)
        return any(piece.matches(text) for piece in self._pieces)

    def among(self, texts: Sequence[bytes | str]) -> list[bytes | str]:
        return [*filter(self.matches, texts)] if self._pieces else super().among(texts)

    def count(self, text: bytes | str, limit: int | None = None) -> int:
        if not self._pieces:
            return super().count(text, limit)
        if (is_found := self.matches(text)) and limit != 1:
            raise Unknown("the matches of a very long pattern cannot be counted")
        return int(is_found)
