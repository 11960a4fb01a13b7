"""Attributes that are worked out at most once, even when the answer is `Unknown`."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from spamtune.errors import Unknown

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """Like `cached_property`, which would parse a bad part again for every rule that asks."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self._name = compute.__name__
        self._reason = f"_why_no_{self._name}"

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        known = vars(instance)
        if self._reason in known:
            kind, reason = known[self._reason]
            raise kind(reason)
        try:
            value = known[self._name] = self._compute(instance)
        except Unknown as unknown:
            known[self._reason] = type(unknown), str(unknown)
            raise
        return value
