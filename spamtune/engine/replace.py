"""The ReplaceTags plug-in: `<TAG>` in the pattern of a rule that `replace_rules` names."""

import re

from spamtune.engine.settings import Settings
from spamtune.errors import Unknown

LONGEST_PATTERN = 1 << 20  # tags within tags can multiply without end
_PASSES = 6  # how deep tags may nest


class Replacer:
    def __init__(self, settings: Settings) -> None:
        self._rules = frozenset(settings.words("replace_rules"))
        self._tables = {
            kind: dict(_named(settings.values(f"replace_{kind}")))
            for kind in ("tag", "pre", "inter", "post")
        }
        self._start = settings.last("replace_start", b"<")
        self._end = settings.last("replace_end", b">")
        start, end = re.escape(self._start), re.escape(self._end)
        self._tag = re.compile(b"(%s(?:(?!%s|%s).)+%s)" % (start, start, end, end))
        self._modifiers = {
            kind: re.compile(b"%s%s (.+?)%s" % (start, kind.encode(), end))
            for kind in ("pre", "inter", "post")
        }

    def expand(self, rule: str, source: bytes) -> bytes:
        if rule.encode() not in self._rules:
            return source
        for _ in range(_PASSES):
            if source == (source := self._one_pass(source)):
                break
            if len(source) > LONGEST_PATTERN:
                raise Unknown("its pattern is too long once its tags are replaced")
        return source

    def _one_pass(self, source: bytes) -> bytes:
        source, before = self._take("pre", source)
        source, between = self._take("inter", source)
        source, after = self._take("post", source)
        pieces = self._tag.split(source)  # text, tag, text, ..., text
        for index in range(1, len(pieces), 2):
            name = pieces[index][len(self._start) : -len(self._end)]
            pieces[index] = before + self._tables["tag"].get(name, pieces[index]) + after
            if index > 1:
                pieces[index - 1] = pieces[index - 1] or between
        return b"".join(pieces)

    def _take(self, kind: str, source: bytes) -> tuple[bytes, bytes]:
        """`source` without its `<kind NAME>`, and what that stands for."""
        if not (found := self._modifiers[kind].search(source)):
            return source, b""
        return source[: found.start()] + source[found.end() :], self._tables[kind].get(
            found[1], b""
        )


def _named(values: list[bytes]) -> list[tuple[bytes, bytes]]:
    return [(words[0], words[1]) for value in values if len(words := value.split(None, 1)) == 2]
