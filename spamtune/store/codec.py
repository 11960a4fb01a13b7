"""Dataclasses to JSON and back, checked against their annotations.

A field with a default may be missing and an unknown one is ignored, so a file outlives the version
that wrote it. Root reads what the daemon's user wrote, so no error repeats any of the input.
"""

import json
from typing import Any, NoReturn, TypeVar

import msgspec

from spamtune.model import BayesBand, GeneratedRule, SubruleMeta, Tally

Value = TypeVar("Value")

_LARGEST_NUMBER = 1 << 53


def encode(value: object) -> bytes:
    # The text is the standard library's, which alone can carry file names that are not UTF-8.
    return json.dumps(to_plain(value), allow_nan=False).encode()


def decode(data: bytes, kind: type[Value]) -> Value:
    """Raises ValueError. Every number in the result is finite, and exact as a float."""
    try:
        plain = json.loads(
            data,
            parse_int=lambda text: _bounded(int(text)),
            parse_float=lambda text: _bounded(float(text)),
            parse_constant=_refuse,
        )
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON, or a number is out of range") from None
    return from_plain(plain, kind)


def to_plain(value: object) -> Any:
    """Dicts, sequences, strings and numbers. numpy's scalars become Python's."""
    return msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item(), order="deterministic")


def from_plain(plain: object, kind: type[Value]) -> Value:
    try:
        return msgspec.convert(plain, kind, str_keys=True, dec_hook=_generated_rule)
    except ValueError:
        raise ValueError("a field is missing or malformed") from None


def _generated_rule(kind: type, plain: Any) -> GeneratedRule:
    """Files do not name a rule's kind; its fields show it."""
    if kind is not GeneratedRule:
        raise NotImplementedError(kind)
    if "weights" in plain:
        return from_plain(plain, Tally)
    return from_plain(plain, SubruleMeta) if "terms" in plain else from_plain(plain, BayesBand)


def _bounded(number: float) -> float:
    return number if abs(number) < _LARGEST_NUMBER else _refuse(number)


def _refuse(_: object) -> NoReturn:
    raise ValueError
