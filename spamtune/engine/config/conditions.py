"""The conditions of `if` lines."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from spamtune.engine import release
from spamtune.errors import Unknown
from spamtune.scoring.expressions import Expression, Operation, parse

_QUESTION = re.compile(r"\b(plugin|can|has)\s*\(\s*([\w:]+)\s*\)", re.ASCII)
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "&&": lambda left, right: left and right,
    "||": lambda left, right: left or right,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


@dataclass
class Abilities:
    """What conditions ask about. It grows as the configuration is read."""

    version: str = release.VERSION
    plugins: set[str] = field(default_factory=set)  # as `release.plugin_name` gives them
    compatibilities: set[str] = field(default_factory=set)

    def holds(self, condition: str) -> bool:
        """False also for a condition that SpamAssassin would refuse."""
        try:
            return bool(self._value(parse(_QUESTION.sub(self._answer, condition))))
        except (Unknown, KeyError, ArithmeticError, RecursionError):
            return False

    def _answer(self, question: re.Match[str]) -> str:
        if question[1] == "plugin":
            return f" {release.plugin_name(question[2]) in self.plugins:d} "
        package, _, function = question[2].rpartition("::")
        return f" {self._has(package, function):d} "

    def _has(self, package: str, function: str) -> bool:
        if package == "Mail::SpamAssassin::Conf":
            compatibilities = (f"compat_{name}" for name in self.compatibilities)
            return function in release.CORE_FEATURES or function in compatibilities
        plugin = release.plugin_name(package)
        if plugin not in self.plugins:
            return False
        # Rules are written for the plug-in that comes with them.
        is_third_party = plugin not in release.STOCK_PLUGINS
        features = release.PLUGIN_FEATURES.get(plugin, frozenset())
        return is_third_party or function.removeprefix("has_") in features

    def _value(self, expression: Expression) -> float:
        if isinstance(expression, str):
            return float(
                {"version": self.version, "perl_version": release.PERL_VERSION}[expression]
            )
        if not isinstance(expression, Operation):
            return expression
        values = [*map(self._value, expression.operands)]
        if expression.operator == "?":
            return values[1] if values[0] else values[2]
        if expression.operator == "!":
            return not values[0]
        return reduce(_OPERATORS[expression.operator], values)
