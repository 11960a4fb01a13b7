"""The directives that are not rules, for the parts of the engine that they steer."""

from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Any, Self, TypeVar

from spamtune.engine.release import plugin_name

Derived = TypeVar("Derived")

_TRUTHS = {b"1": True, b"yes": True, b"0": False, b"no": False}


class Settings:
    """Directives in the order read, with conditionals resolved and comments removed.

    Names are lower case, with `_` for `-`, and `welcomelist` and `blocklist` for their old
    spellings. Plug-ins that come with SpamAssassin go by their last name, such as `FreeMail`.
    """

    def __init__(
        self, directives: Iterable[tuple[str, bytes]] = (), plugins: Collection[str] = ()
    ) -> None:
        self.directives = tuple(directives)
        self.plugins = frozenset(plugins)
        self._values: dict[str, list[bytes]] = {}
        for name, value in self.directives:
            self._values.setdefault(name, []).append(value)
        self._derived: dict[Callable[[Settings], Any], Any] = {}

    @classmethod
    def of(cls, directives: Iterable[tuple[str, str]], packages: Iterable[str]) -> Self:
        """From the text that a resolved configuration keeps, and its plug-ins' packages."""
        return cls(
            (
                (canonical_name(n), value.encode(errors="surrogateescape"))
                for n, value in directives
            ),
            [*map(plugin_name, packages)],
        )

    def lines(self, *names: str) -> list[tuple[str, bytes]]:
        """The lines of several directives, interleaved as read: for `x`, `unx` and `clear_x`."""
        return [line for line in self.directives if line[0] in names]

    def values(self, name: str, cleared_by: str | None = None) -> list[bytes]:
        """What follows each `name`, since the last `cleared_by` line."""
        if cleared_by not in self._values:
            return list(self._values.get(name, ()))
        values: list[bytes] = []
        for directive, value in self.lines(name, cleared_by):
            if directive == name:
                values.append(value)
            else:
                values.clear()
        return values

    def words(self, name: str, cleared_by: str | None = None) -> list[bytes]:
        return b" ".join(self.values(name, cleared_by)).split()

    def last(self, name: str, default: bytes = b"") -> bytes:
        return next(filter(None, reversed(self.values(name))), default)

    def flag(self, name: str, default: bool) -> bool:
        """The last valid value: SpamAssassin skips a line that it cannot parse."""
        valid = [_TRUTHS[word] for word in map(bytes.lower, self.values(name)) if word in _TRUTHS]
        return valid[-1] if valid else default

    def number(self, name: str, default: float) -> float:
        valid = [value for value in self.values(name) if is_number(value)]
        return float(valid[-1]) if valid else default

    def derived(self, build: Callable[["Settings"], Derived]) -> Derived:
        """`build(self)`, worked out once: for tables that many rules or messages share."""
        if build not in self._derived:
            self._derived[build] = build(self)
        result: Derived = self._derived[build]
        return result


@lru_cache(maxsize=1024)
def canonical_name(directive: str) -> str:
    name = directive.lower().replace("-", "_").replace("required_hits", "required_score")
    return name.replace("whitelist", "welcomelist").replace("blacklist", "blocklist")


def is_number(text: bytes) -> bool:
    """SpamAssassin takes plain decimals only: no exponent, `+`, or bare point at either end."""
    whole, point, fraction = text.removeprefix(b"-").partition(b".")
    return whole.isdigit() and (not point or fraction.isdigit())
