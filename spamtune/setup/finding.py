"""What a check says."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

_NAMES_SHOWN = 4


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "problem"]
    text: str
    mend: str = ""
    details: tuple[str, ...] = ()


def some(names: Iterable[object]) -> str:
    listed = sorted(map(str, names))
    more = f" and {len(listed) - _NAMES_SHOWN:,} more" if listed[_NAMES_SHOWN:] else ""
    return ", ".join(listed[:_NAMES_SHOWN]) + more
