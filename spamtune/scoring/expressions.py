"""The arithmetic of `meta` rules and `if` lines: a subset of Perl's, with its precedence."""

import re
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from spamtune.errors import Unknown


class Operation(NamedTuple):
    operator: str
    operands: tuple["Expression", ...]


Expression: TypeAlias = float | str | Operation  # a string is a name

_TOKEN = re.compile(r"[-+.\d]+|\w+|&&|\|\||[<>=!]=|\S", re.ASCII)
_NUMBER = re.compile(r"(?:0|[1-9]\d*)(?:\.\d+)?", re.ASCII)  # with a leading 0 it would be octal
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_LEVELS = (["||"], ["&&"], ["^"], ["==", "!="], ["<", "<=", ">", ">="], ["+", "-"], ["*", "/"])
_PRECEDENCE = {operator: level for level, group in enumerate(_LEVELS, 1) for operator in group}
_COMPARISONS = frozenset(_LEVELS[3] + _LEVELS[4])
# A sum or a list of alternatives may have thousands of terms, so these take any number.
_ASSOCIATIVE = frozenset({"||", "&&", "+"})


@lru_cache(maxsize=1 << 15)
def parse(text: str) -> Expression:
    tokens = ["", *reversed(_TOKEN.findall(text))]
    try:
        expression = _conditional(tokens)
    except RecursionError:
        raise Unknown("its expression is nested too deeply") from None
    _expect(tokens, "")
    return expression


def _conditional(tokens: list[str]) -> Expression:
    condition = _binary(tokens, 1)
    if tokens[-1] != "?":
        return condition
    tokens.pop()
    chosen = _conditional(tokens)
    _expect(tokens, ":")
    return Operation("?", (condition, chosen, _conditional(tokens)))


def _binary(tokens: list[str], lowest: int) -> Expression:
    left = _unary(tokens)
    while (level := _PRECEDENCE.get(operator := tokens[-1], 0)) >= lowest:
        tokens.pop()
        operands = [left, _binary(tokens, level + 1)]
        while operator in _ASSOCIATIVE and tokens[-1] == operator:
            tokens.pop()
            operands.append(_binary(tokens, level + 1))
        left = Operation(operator, tuple(operands))
        # Perl reads `1 < a < 5` as `1 < a && a < 5`.
        while operator in _COMPARISONS and _PRECEDENCE.get(tokens[-1]) == level:
            operator = tokens.pop()
            operands = [operands[-1], _binary(tokens, level + 1)]
            left = Operation("&&", (left, Operation(operator, tuple(operands))))
    return left


def _unary(tokens: list[str]) -> Expression:
    token = tokens.pop()
    if _NAME.fullmatch(token):
        return token
    if token == "(":
        inner = _conditional(tokens)
        _expect(tokens, ")")
        return inner
    if token == "!":
        return Operation("!", (_unary(tokens),))
    if token in ("+", "-"):
        return Operation(token, (0.0, _unary(tokens)))
    if _NUMBER.fullmatch(token):
        return float(token)
    raise _unexpected(token)


def _expect(tokens: list[str], wanted: str) -> None:
    if (token := tokens.pop()) != wanted:
        raise _unexpected(token)


def _unexpected(token: str) -> Unknown:
    return Unknown(f"its expression has an unexpected {repr(token) if token else 'end'}")
