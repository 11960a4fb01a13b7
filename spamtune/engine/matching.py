"""Run many patterns over one text."""

from collections.abc import Sequence
from dataclasses import dataclass

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter import LiteralTable, Prefilter, pattern_key
from spamtune.engine.unknown import Unknown

_FEWEST_WORTH_FILTERING = 4


@dataclass(frozen=True, slots=True, eq=False)
class PatternRule:
    name: str
    pattern: Pattern
    limit: int | None = 1  # the most hits that count
    is_negated: bool = False
    if_unset: bytes = b""


# A rule that matched and how often; None if its pattern ran away.
Matches = list[tuple[PatternRule, int | None]]


class PatternSet:
    def __init__(self, rules: Sequence[PatternRule], table: LiteralTable) -> None:
        self.rules = rules
        literals = {
            number: spellings
            for number, rule in enumerate(rules)
            if (spellings := table.get(pattern_key(rule.pattern)))
        }
        if len(literals) < _FEWEST_WORTH_FILTERING:
            literals = {}
        self._prefilter = Prefilter(literals) if literals else None
        self._always = [rule for number, rule in enumerate(rules) if number not in literals]

    def candidates(self, text: bytes | str) -> Sequence[PatternRule]:
        if isinstance(text, str):
            return self.rules
        if self._prefilter is None:
            return self._always
        return [*self._always, *map(self.rules.__getitem__, self._prefilter.candidates(text))]

    def matches(self, text: bytes | str) -> Matches:
        found: Matches = []
        for rule in self.candidates(text):
            try:
                if rule.pattern.matches(text):
                    found.append(
                        (rule, 1 if rule.limit == 1 else rule.pattern.count(text, rule.limit))
                    )
            except Unknown:
                found.append((rule, None))
        return found
