"""Run many patterns over many texts, a pattern at a time, while its code is in the cache."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from spamtune.engine.message.characters import Text
from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter import Filters, compile_literals, pattern_key, texts_reported
from spamtune.errors import Unknown

Result = TypeVar("Result")


_FEWEST_WORTH_FILTERING = 4
_MOST_BYTES_REMEMBERED = 2 << 20
_BYTES_OF_AN_ENTRY = 200


@dataclass(frozen=True, slots=True, eq=False)
class PatternRule:
    name: str
    pattern: Pattern
    limit: int | None = 1  # the most hits that count
    is_negated: bool = False
    if_unset: bytes = b""


# How often each rule matched, if at all; None if its pattern ran away.
Matches = dict[PatternRule, int | None]
Branch = tuple[PatternRule, Pattern]  # with its pattern, or one of the alternatives in it


class Memory(Generic[Result]):
    """Works out each text's result once. Footers, links and most header values keep recurring."""

    def __init__(self, work_out: Callable[[Sequence[Text]], Iterable[Result]]) -> None:
        self._work_out = work_out
        self._known: dict[Text, Result] = {}
        self._size = 0

    def results(self, texts: Iterable[Text]) -> Mapping[Text, Result]:
        """Those of `texts`, among others."""
        known = self._known
        if new := [*set(texts).difference(known)]:
            known.update(zip(new, [*self._work_out(new)], strict=True))
            self._size += sum(map(len, new)) + _BYTES_OF_AN_ENTRY * len(new)
            if self._size > _MOST_BYTES_REMEMBERED:
                self._known, self._size = {}, 0
        return known


class PatternSet:
    def __init__(self, rules: Sequence[PatternRule], filters: Filters) -> None:
        self._all = [(rule, rule.pattern) for rule in rules]
        self._always: list[Branch] = []
        groups: dict[tuple[int, tuple[str, ...]], list[Branch]] = defaultdict(list)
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

    def candidates(self, texts: Sequence[Text]) -> Iterator[tuple[list[Branch], Sequence[Text]]]:
        """Patterns, with the texts that they may match."""
        octets = [text for text in texts if isinstance(text, bytes)]
        if len(octets) < len(texts):
            yield self._all, [text for text in texts if isinstance(text, str)]
        if not octets:
            return
        if self._database is None:
            yield self._all, octets
            return
        yield self._always, octets
        for number, some in texts_reported(self._database, octets).items():
            if least := self._times.get(number):
                some = [text for text, times in Counter(some).items() if times >= least]
            if some:
                yield self._filtered[number], some

    def matches(self, texts: Sequence[Text]) -> list[Matches]:
        found: dict[Text, Matches] = {text: {} for text in texts}
        for branches, some in self.candidates(texts):
            for rule, pattern in branches:
                _match(rule, pattern, some, found)
        return [found[text] for text in texts]


def _match(
    rule: PatternRule, pattern: Pattern, texts: Sequence[Text], found: dict[Text, Matches]
) -> None:
    try:
        for text in pattern.among(texts):
            if rule.limit == 1:
                found[text][rule] = 1
            elif not found[text].get(rule):
                found[text][rule] = rule.pattern.count(text, rule.limit)
    except Unknown:
        for text in texts:
            if len(texts) == 1:
                found[text].setdefault(rule, None)
            else:
                _match(rule, pattern, [text], found)
