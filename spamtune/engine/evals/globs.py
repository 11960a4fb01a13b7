"""The lists of addresses that configuration builds, with `*` and `?` for wildcards."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from spamtune.engine.settings import Settings

_UNSAFE = bytes.maketrans(b"\0\\(", b"___")
_NAMED_LIST = re.compile(rb"\((.+?)\)\s+(.+)", re.S)


class Globs:
    """Matching ignores case. A wildcard is tried only on text with the right ending."""

    def __init__(self, patterns: Iterable[bytes], *, verbatim: bool = False) -> None:
        """Unless `verbatim`, a backslash or an opening parenthesis stands for an underscore."""
        self._exact = {pattern.lower() for pattern in patterns}
        self._by_ending: dict[bytes, list[bytes]] = {}
        for written in self._exact:
            pattern = written if verbatim else written.translate(_UNSAFE)
            ending = pattern[max(pattern.rfind(b"*"), pattern.rfind(b"?")) + 1 :]
            if ending != written:
                self._by_ending.setdefault(ending, []).append(pattern.replace(b"[", b"[[]"))
        self._endings = tuple(self._by_ending)

    def __bool__(self) -> bool:
        return bool(self._exact)

    def __contains__(self, text: bytes) -> bool:
        text = text.lower()
        if text in self._exact:
            return True
        return text.endswith(self._endings) and any(
            fnmatchcase(text, pattern)
            for ending in filter(text.endswith, self._endings)
            for pattern in self._by_ending[ending]
        )


def named_list(value: bytes) -> tuple[bytes | None, list[bytes]]:
    """The name, if any, and the words of `(NAME) word ...`."""
    found = _NAMED_LIST.fullmatch(value)
    return (found[1], found[2].lower().split()) if found else (None, value.lower().split())


def address_list(settings: Settings, name: str, removed_by: str = "") -> Globs:
    """A list after its own directive, `enlist_addrlist` and the directive that removes entries."""
    patterns: set[bytes] = set()
    for directive, value in settings.lines(name, removed_by, "enlist_addrlist"):
        if directive == name:
            patterns.update(value.lower().split())
        elif directive == removed_by:
            patterns.difference_update(value.lower().split())
        elif (entry := named_list(value))[0] == name.encode("latin-1"):
            patterns.update(entry[1])
    return Globs(patterns)
