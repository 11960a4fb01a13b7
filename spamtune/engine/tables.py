"""Tables and patterns of the installed SpamAssassin, which come and are cached with its rules.

`describe_tables` in helper.pl names them. Get them with `settings.derived(Tables)`.
"""

import re
from itertools import groupby

from spamtune.engine.patterns import Pattern, compile_bare
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown

DIRECTIVE = "spamtune_table"

_WORD_LIST = re.compile(rb"(?<=\(\?:)(?>(?:[-a-z\d]{2,}+\|){100,})[-a-z\d]{2,}+(?=\))")


class MissingTable(Unknown):
    """The answer needs a table of the installed SpamAssassin's, so no message is to blame."""


class Tables:
    """Each method raises `MissingTable` without SpamAssassin, or if its version lacks the table."""

    def __init__(self, settings: Settings) -> None:
        lines = (value.partition(b" ") for value in settings.values(DIRECTIVE))
        self._texts = {name.decode(): text for name, _, text in lines}
        self._patterns: dict[tuple[str, bytes], Pattern] = {}
        self._mappings: dict[str, dict[bytes, bytes]] = {}

    def source(self, name: str) -> bytes:
        """A pattern as a group with its own modifiers, fit to be part of a longer one."""
        if name not in self._texts:
            raise MissingTable(f"it needs SpamAssassin's own table of {name.replace('_', ' ')}")
        return self._texts[name]

    def pattern(self, name: str, template: bytes = b"%s") -> Pattern:
        """Compiled, in the place of the template's `%s`."""
        if (name, template) not in self._patterns:
            self._patterns[name, template] = _compiled(template % self.source(name))
        return self._patterns[name, template]

    def substitutions(self, name: str) -> list[tuple[Pattern, bytes]]:
        """Each pattern with its replacement, in the order in which they are made."""
        fields = self.source(name).split(b"\0")
        return [*zip(map(_compiled, fields[::2]), fields[1::2], strict=True)]

    def mapping(self, name: str) -> dict[bytes, bytes]:
        """A hash. One within it comes as its keys, with spaces between."""
        if name not in self._mappings:
            rows = (line.partition(b"\t") for line in self.source(name).split(b"\n"))
            self._mappings[name] = {key: value for key, _, value in rows}
        return self._mappings[name]


def _compiled(source: bytes) -> Pattern:
    return compile_bare(_WORD_LIST.sub(_by_initial, source))


def _by_initial(words: re.Match[bytes]) -> bytes:
    """PCRE2, unlike Perl, would try each of the 1,500 top-level domains in turn."""
    groups = groupby(sorted(words[0].split(b"|"), key=lambda word: word[0]), lambda word: word[:1])
    return b"|".join(
        b"%s(?:%s)" % (initial, b"|".join(word[1:] for word in group)) for initial, group in groups
    )
