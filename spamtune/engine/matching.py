"""Run many patterns over one text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter import Filters, compile_literals, pattern_key, reported
from spamtune.engine.unknown import Unknown

Result = TypeVar("Result")

_FEWEST_WORTH_FILTERING = 4
_MOST_REMEMBERED = 2048
_LONGEST_REMEMBERED = 512


@dataclass(frozen=True, slots=True, eq=False)
class PatternRule:
    name: str
    pattern: Pattern
    limit: int | None = 1  # the most hits that count
    is_negated: bool = False
    if_unset: bytes = b""


# A rule that matched and how often; None if its pattern ran away.
Matches = list[tuple[PatternRule, int | None]]


class Memory(dict[bytes | str, Result], Generic[Result]):
    """`memory[text]` is `work_out(text)`. Footers, links and most header values keep recurring."""

    def __init__(self, work_out: Callable[[bytes | str], Result]) -> None:
        self._work_out = work_out

    def __missing__(self, text: bytes | str) -> Result:
        result = self._work_out(text)
        if len(text) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[text] = result
        return result


class PatternSet:
    def __init__(self, rules: Sequence[PatternRule], filters: Filters) -> None:
        self._rules = rules
        literals = {
            number: spellings
            for number, rule in enumerate(rules)
            if (spellings := filters.literals.get(pattern_key(rule.pattern)))
        }
        if len(literals) < _FEWEST_WORTH_FILTERING:
            literals = {}
        self._database = compile_literals(literals) if literals else None
        self._always = [rule for number, rule in enumerate(rules) if number not in literals]

    def candidates(self, text: bytes | str) -> Sequence[PatternRule]:
        if self._database is None or isinstance(text, str):
            return self._rules
        return [*self._always, *map(self._rules.__getitem__, reported(self._database, text))]

    def matches(self, text: bytes | str) -> Matches:
        found: Matches = []
        for rule in self.candidates(text):
            try:
                if rule.pattern.matches(text):
                    count = 1 if rule.limit == 1 else rule.pattern.count(text, rule.limit)
                    found.append((rule, count))
            except Unknown:
                found.append((rule, None))
        return found
