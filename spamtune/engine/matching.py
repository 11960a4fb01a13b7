"""Run many patterns over one text."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter import Filters, compile_literals, pattern_key, reported
from spamtune.errors import Unknown

Result = TypeVar("Result")

_FEWEST_WORTH_FILTERING = 4
_MOST_REMEMBERED = 4096
_LONGEST_REMEMBERED = 512


@dataclass(frozen=True, slots=True, eq=False)
class PatternRule:
    name: str
    pattern: Pattern
    limit: int | None = 1  # the most hits that count
    is_negated: bool = False
    if_unset: bytes = b""


# How often each rule matched, if at all; None if its pattern ran away.
Matches = dict[PatternRule, int | None]
Candidate = tuple[PatternRule, Pattern]  # with its pattern, or the branch of it that may match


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
        self._all = [(rule, rule.pattern) for rule in rules]
        self._always: list[Candidate] = []
        groups: dict[tuple[int, tuple[str, ...]], list[Candidate]] = defaultdict(list)
        for rule, whole in self._all:
            if not (branches := filters.literals.get(pattern_key(whole), ())):
                self._always.append((rule, whole))
            for source, times, spellings in branches:
                pattern = Pattern(source.encode("latin-1"), whole.flags) if source else whole
                groups[times, tuple(spellings)].append((rule, pattern))
        self._filtered = [*groups.values()]
        self._times = {number: times for number, (times, _) in enumerate(groups) if times > 1}
        is_worthwhile = sum(map(len, self._filtered)) >= _FEWEST_WORTH_FILTERING
        literals = [spellings for _, spellings in groups]
        self._database = compile_literals(literals, self._times) if is_worthwhile else None

    def candidates(self, text: bytes | str) -> Sequence[Candidate]:
        if self._database is None or isinstance(text, str):
            return self._all
        if not (numbers := reported(self._database, text)):
            return self._always
        found, lacking = self._always.copy(), self._times.copy()
        for number in numbers:
            if number in lacking:
                lacking[number] -= 1
                if lacking[number]:
                    continue
            found += self._filtered[number]
        return found

    def matches(self, text: bytes | str) -> Matches:
        found: Matches = {}
        for rule, pattern in self.candidates(text):
            try:
                if pattern.matches(text) and not found.get(rule):
                    found[rule] = 1 if rule.limit == 1 else rule.pattern.count(text, rule.limit)
            except Unknown:
                found.setdefault(rule, None)
        return found
