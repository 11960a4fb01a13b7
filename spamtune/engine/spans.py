"""Perl's operators over columns of values that may be known only to lie in a range.

That is what lets `A + B + UNKNOWN > 2` be settled for most messages.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

Values = Any  # a float, or an array with one for each message

UNBOUNDED = 1e18  # finite, so that multiplying it by zero gives zero


class Span(NamedTuple):
    """`low is high` where everything is known, and then each operator does half the work."""

    low: Values
    high: Values

    @property
    def is_exact(self) -> bool:
        return self.low is self.high


def exactly(values: Values) -> Span:
    return Span(values, values)


ZERO = exactly(0.0)
ONE = exactly(1.0)
ANYTHING = Span(-UNBOUNDED, UNBOUNDED)


def truth(span: Span) -> Span:
    """Masks of where it surely is, and where it may be, other than zero."""
    if span.is_exact:
        return exactly(span.low != 0)
    return Span((span.low > 0) | (span.high < 0), (span.low != 0) | (span.high != 0))


def choose(condition: Span, chosen: Span, other: Span) -> Span:
    if condition is ZERO:
        return other
    surely, maybe = truth(condition)
    if surely is maybe and chosen.is_exact and other.is_exact:
        return exactly(np.where(surely, chosen.low, other.low))
    low = np.where(maybe, np.minimum(chosen.low, other.low), other.low)
    high = np.where(maybe, np.maximum(chosen.high, other.high), other.high)
    return Span(np.where(surely, chosen.low, low), np.where(surely, chosen.high, high))


def _and(left: Span, right: Span) -> Span:
    return ZERO if right is ZERO else choose(left, right, ZERO)


def _or(left: Span, right: Span) -> Span:
    if right is ZERO:
        return left
    if left.is_exact:
        return choose(left, left, right)
    # Where `left` is chosen it is not zero, so `UNKNOWN || HIT` is surely true.
    return choose(left, Span(np.where(left.low == 0, 1e-9, left.low), left.high), right)


def _not(span: Span) -> Span:
    if span is ZERO:
        return ONE
    if span.is_exact:
        return exactly(1.0 * (span.low == 0))
    surely, maybe = truth(span)
    return Span(1.0 - maybe, 1.0 - surely)


def _add(left: Span, right: Span) -> Span:
    if left is ZERO or right is ZERO:
        return right if left is ZERO else left
    low = left.low + right.low
    return Span(low, low if left.is_exact and right.is_exact else left.high + right.high)


def _subtract(left: Span, right: Span) -> Span:
    return _add(left, exactly(-right.low) if right.is_exact else Span(-right.high, -right.low))


def _corners(operate: Callable[[Values, Values], Values], left: Span, right: Span) -> Span:
    if left.is_exact and right.is_exact:
        return exactly(operate(left.low, right.low))
    corners = [operate(one, other) for one in left for other in right]
    return Span(reduce(np.minimum, corners), reduce(np.maximum, corners))


def _divide(left: Span, right: Span) -> Span:
    may_be_zero = (right.low <= 0) & (right.high >= 0)
    divisor = choose(exactly(may_be_zero), ONE, right)
    return choose(exactly(may_be_zero), ANYTHING, _corners(np.divide, left, divisor))


def _exclusive_or(left: Span, right: Span) -> Span:
    known = (left.low == left.high) & (right.low == right.high) & (left.low >= 0) & (right.low >= 0)
    bits = np.asarray(left.low).astype(np.int64) ^ np.asarray(right.low).astype(np.int64)
    return choose(exactly(known), exactly(1.0 * bits), Span(0.0, UNBOUNDED))


def _less(left: Span, right: Span) -> Span:
    low = 1.0 * (left.high < right.low)
    return Span(low, low if left.is_exact and right.is_exact else 1.0 * (left.low < right.high))


def _unequal(left: Span, right: Span) -> Span:
    return _not(_not(_subtract(left, right)))


_BINARY: dict[str, Callable[[Span, Span], Span]] = {
    "&&": _and,
    "||": _or,
    "^": _exclusive_or,
    "+": _add,
    "-": _subtract,
    "*": lambda left, right: _corners(np.multiply, left, right),
    "/": _divide,
    "<": _less,
    ">": lambda left, right: _less(right, left),
    "<=": lambda left, right: _not(_less(right, left)),
    ">=": lambda left, right: _not(_less(left, right)),
    "==": lambda left, right: _not(_subtract(left, right)),
    "!=": _unequal,
}


def operate(operator: str, operands: list[Span]) -> Span:
    if operator == "!":
        return _not(*operands)
    if operator == "?":
        return choose(*operands)
    return reduce(_BINARY[operator], operands)
