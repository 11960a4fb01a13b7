"""Meta rules over whole columns of hits. A meta over an unknown is unknown unless it is settled."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

import numpy as np

from spamtune.engine.expressions import Expression, Operation, parse
from spamtune.engine.rules import expanded_meta, hit_limit
from spamtune.engine.spans import ONE, UNBOUNDED, ZERO, Span, choose, exactly, operate, truth
from spamtune.engine.unknown import Unknown
from spamtune.model.evidence import Floats
from spamtune.model.rules import NETWORK_BIT, Rule, RuleSet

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
