"""Declare a config key. Validation and the reference are both made from these declarations."""

from dataclasses import field
from typing import Any, TypeVar

Value = TypeVar("Value")


def setting(
    default: Value, about: str, *, least: float | None = None, most: float | None = None
) -> Value:
    """A dataclass field with its description and, for numbers, its range.

    Its annotation may be bool, int, float, str, Path, a Literal, `tuple[X, ...]`, a union of
    these (None included), or another frozen dataclass of settings.
    """
    metadata: dict[str, Any] = {"about": about, "least": least, "most": most}
    return field(default=default, metadata=metadata)
