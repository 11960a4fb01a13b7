"""Meta rules over whole columns of hits, some of which may be unknown."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack, vstack

from spamtune.errors import Unknown
from spamtune.model import (
    NETWORK_BIT,
    Rule,
    RuleSet,
    expanded_meta,
    hit_limit,
)
from spamtune.scoring.expressions import Expression, Operation, parse
from spamtune.scoring.matrix import Floats, HitMatrix, Ints

# --- Perl's operators over columns of values that may be known only to lie in a range.
# That is what lets `A + B + UNKNOWN > 2` be settled for most messages.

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


# --- Meta rules over whole columns of hits. A meta over an unknown is unknown unless it is settled.

_UNKNOWN = Span(0.0, UNBOUNDED)


def evaluate(
    rules: RuleSet, score_set: int, names: Iterable[str], columns: Mapping[str, Floats], rows: int
) -> dict[str, Floats]:
    """For each meta in `names`: 1 where it hits, 0 where it misses and NaN where that is unknown.

    `columns` holds counts, NaN where unknown; a rule without a column never hits. Other metas
    below `names` keep the column that they are given, and are worked out if they have none.
    """
    return Metas(rules, score_set, names).evaluate(columns, rows)


class Metas:
    """`evaluate`, prepared once for many sets of columns."""

    def __init__(
        self, rules: RuleSet, score_set: int, names: Iterable[str], unknown: Container[str] = ()
    ) -> None:
        self._rules = rules
        self._score_set = score_set
        self._wanted = dict.fromkeys(names)
        order, self._circular = _in_order(rules, self._wanted)
        self._order = [
            (rules.rules[name], Unknown() if name in unknown else _parsed(rules.rules[name]))
            for name in order
        ]

    def evaluate(self, columns: Mapping[str, Floats], rows: int) -> dict[str, Floats]:
        evaluation = _Evaluation(self._rules, self._score_set, columns)
        evaluation.values |= dict.fromkeys(self._circular, _UNKNOWN)
        for rule, expression in self._order:
            given = None if rule.name in self._wanted else columns.get(rule.name)
            evaluation.add_meta(rule, expression, given)
        return {name: _as_column(evaluation.value_of(name), rows) for name in self._wanted}


def problems(rules: RuleSet) -> dict[str, str]:
    """The metas that cannot be evaluated whatever their rules do, each with the reason."""
    order, circular = _in_order(
        rules, [n for n, rule in rules.rules.items() if rule.kind == "meta"]
    )
    found = dict.fromkeys(circular, "it depends on itself")
    for name in order:
        if isinstance(reason := _parsed(rules.rules[name]), Unknown):
            found[name] = str(reason)
    return found


def _parsed(rule: Rule) -> Expression | Unknown:
    try:
        return parse(expanded_meta(rule))
    except Unknown as reason:
        return reason


class _Evaluation:
    def __init__(self, rules: RuleSet, score_set: int, columns: Mapping[str, Floats]) -> None:
        self._rules = rules.rules
        self._score_set = score_set
        self._columns = columns
        self.values = {"local_tests_only": ZERO if score_set & NETWORK_BIT else ONE}
        # SpamAssassin never marks a meta as done if it scores zero and comes out true, so the
        # metas above it wait for ever. These are the rows where a meta is not done.
        self._unfinished: dict[str, Span] = {}

    def value_of(self, name: str) -> Span:
        if name not in self.values:
            rule, column = self._rules.get(name), self._columns.get(name)
            if rule is None or column is None or not rule.scores[self._score_set]:
                return ZERO
            self.values[name] = _as_span(column, _largest_value(rule))
        return self.values[name]

    def add_meta(self, rule: Rule, expression: Expression | Unknown, given: Floats | None) -> None:
        value = (
            _UNKNOWN
            if isinstance(expression, Unknown)
            else _as_hit_value(self._evaluate(expression))
        )
        waits = [self._unfinished[name] for name in rule.depends_on if name in self._unfinished]
        if not rule.scores[self._score_set]:
            waits.append(value)
        if waits and (waiting := operate("||", waits)) is not ZERO:
            self._unfinished[rule.name] = waiting
            value = choose(waiting, ZERO, value) if rule.scores[self._score_set] else ZERO
        if given is not None and rule.scores[self._score_set]:
            value = choose(_as_span(given, 1), operate("||", [value, ONE]), ZERO)
        self.values[rule.name] = value

    def _evaluate(self, expression: Expression) -> Span:
        if isinstance(expression, str):
            return self.value_of(expression)
        if not isinstance(expression, Operation):
            return exactly(expression)
        operator, (first, *others) = expression
        operands = [self._evaluate(first)]
        if operator == "&&" and operands[0] is ZERO:
            return ZERO
        return operate(operator, [*operands, *map(self._evaluate, others)])


def _in_order(rules: RuleSet, names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The metas at and below `names`, each after those that it needs; and those in a circle."""
    metas = {name for name, rule in rules.rules.items() if rule.kind == "meta"}
    needs: dict[str, set[str]] = {}
    pending = [name for name in names if name in metas]
    while pending:
        if (name := pending.pop()) not in needs:
            needs[name] = metas.intersection(rules.rules[name].depends_on)
            pending.extend(needs[name])
    sorter = TopologicalSorter(needs)
    with suppress(CycleError):  # the sorter still gives every meta that no circle holds up
        sorter.prepare()
    order: list[str] = []
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    return order, sorted(needs.keys() - set(order))


def _largest_value(rule: Rule) -> float:
    """An eval function may return any number, but the network ones only ever say yes or no."""
    if rule.definition.startswith("eval:") and "net" not in rule.tflags:
        return UNBOUNDED
    return hit_limit(rule) or UNBOUNDED


def _as_hit_value(span: Span) -> Span:
    """What other metas see: a negative result is a hit of value 1."""
    if span is ZERO or np.min(span.low, initial=0) >= 0:
        return span
    if span.is_exact:
        return exactly(np.where(span.low < 0, 1.0, span.low))
    return choose(operate("<", [span, ZERO]), ONE, Span(*(np.maximum(end, 0) for end in span)))


def _as_span(column: Floats, largest: float) -> Span:
    unknown = np.isnan(column)
    if not unknown.any():
        return exactly(column)
    return Span(np.where(unknown, 0.0, column), np.where(unknown, largest, column))


def _as_column(span: Span, rows: int) -> Floats:
    column = np.zeros(rows)
    if span is not ZERO:
        surely, maybe = truth(span)
        column[:] = surely if surely is maybe else np.where(surely == maybe, surely, np.nan)
    return column


# --- Named columns of hit counts in which NaN stands for "could not tell".

_ROWS_AT_ONCE = 8192  # metas work on dense columns


@dataclass(frozen=True, eq=False)
class Columns:
    names: tuple[str, ...]
    counts: csr_array  # a rule that has no column never hit

    def __len__(self) -> int:
        return int(self.counts.shape[0])

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    def take(self, rows: Ints) -> "Columns":
        return Columns(self.names, self.counts[rows])

    def only(self, names: Collection[str]) -> "Columns":
        kept = [column for column, name in enumerate(self.names) if name in names]
        if len(kept) == len(self.names):
            return self
        return Columns(tuple(self.names[column] for column in kept), self.counts[:, kept])

    def overlaid(self, other: "Columns") -> "Columns":
        """These columns, with `other`'s in place of their namesakes."""
        if not other.names:
            return self
        rest = self.only(self.positions.keys() - other.positions.keys())
        return Columns(rest.names + other.names, hstack([rest.counts, other.counts], format="csr"))

    def dense(self, rows: slice) -> dict[str, Floats]:
        block = self.counts[rows].astype(np.float64).toarray(order="F")
        return dict(zip(self.names, block.T, strict=True))

    def settled(self) -> tuple["Columns", frozenset[str]]:
        """Whole counts for the rules that hit, and the names of those unknown for any message."""
        counts = self.counts.copy()
        is_unknown = np.isnan(counts.data)
        unknown = self._named(counts.indices[is_unknown])
        counts.data[is_unknown] = 0
        counts.eliminate_zeros()
        whole = Columns(self.names, counts.astype(np.int32))
        return whole.only(self._named(counts.indices)), unknown

    def _named(self, columns: NDArray[np.int32]) -> frozenset[str]:
        return frozenset(self.names[column] for column in np.flatnonzero(np.bincount(columns)))


def redo_metas(
    columns: Columns,
    rules: RuleSet,
    score_set: int,
    changed: Iterable[str],
    *,
    unknown: Collection[str] = (),
    fallback: Columns | None = None,
) -> Columns:
    """Work out again each meta that is among, or rests on, the `changed` rules.

    The `unknown` rules are so for every message. Where a meta cannot be settled, its column in
    `fallback` stands.
    """
    above = (rules.rules.get(name) for name in sorted(rules.with_dependents(changed)))
    stale = [rule.name for rule in above if rule and rule.kind == "meta"]
    names = [name for name in stale if rules.rules[name].scores[score_set]]
    if not names or not len(columns):
        return columns
    below = reachable(names, lambda n: rules.rules[n].depends_on if n in rules.rules else ())
    needed = below - set(stale)
    given = columns.only(needed)
    blocks = []
    for start in range(0, len(columns), _ROWS_AT_ONCE):
        rows = slice(start, min(start + _ROWS_AT_ONCE, len(columns)))
        size = rows.stop - start
        inputs = dict.fromkeys(needed.intersection(unknown), np.full(size, np.nan))
        inputs |= {name: column for name, column in given.dense(rows).items() if name not in inputs}
        found = evaluate(rules, score_set, names, inputs, size)
        if fallback:
            spare = fallback.only(found).dense(rows)
            found = {n: np.where(np.isnan(c), spare.get(n, 0), c) for n, c in found.items()}
        blocks.append(csr_array(np.array([found[name] for name in names], np.float32).T))
    return columns.overlaid(Columns(tuple(names), vstack(blocks, format="csr")))


def reachable(names: Iterable[str], needs: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(names)
    pending = list(found)
    while pending:
        fresh = set(needs(pending.pop())) - found
        found |= fresh
        pending.extend(fresh)
    return found


def with_metas_redone(matrix: HitMatrix, stock_rules: RuleSet, changed: set[str]) -> HitMatrix:
    """A meta that also rests on an unknown rule keeps its hits where they cannot be settled."""
    columns = Columns(matrix.names, matrix.hits)
    # Without network tests, a network rule is known not to hit.
    unknown = matrix.unknown - (
        stock_rules.network_rules if not matrix.score_set & NETWORK_BIT else set()
    )
    redone = redo_metas(
        columns, stock_rules, matrix.score_set, changed, unknown=unknown, fallback=columns
    )
    if redone is columns:
        return matrix
    doubtful = stock_rules.with_dependents(changed) & stock_rules.with_dependents(unknown)
    hits = redone.counts.astype(matrix.hits.dtype)
    return replace(matrix, names=redone.names, hits=hits, unknown=matrix.unknown | doubtful)
