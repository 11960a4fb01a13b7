"""`header` rules with a pattern or `exists:`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import itemgetter

from spamtune.engine.headers import Headers, is_pseudo
from spamtune.engine.matching import Matches, Memory, PatternRule, PatternSet
from spamtune.engine.message import Message
from spamtune.engine.prefilter import Filters
from spamtune.engine.steps import Cases, Findings, Step

_ALWAYS = b":"  # no field has this name


def header_key(spec: str) -> str:
    """Equal for the spellings of one header and its modifiers."""
    name, colon, modifiers = spec.partition(":")
    return spec if is_pseudo(name) else name.lower() + colon + modifiers


def header_texts(spec: str, if_unset: bytes, message: Message) -> list[bytes]:
    value = message.derived(Headers).get(spec)
    return [if_unset if value is None else value]


class HeaderRules(Step):
    """Starts from the hits of a message without headers, and visits only the fields it has."""

    def __init__(
        self,
        patterns: Mapping[str, Sequence[PatternRule]],
        existence: Mapping[str, Sequence[str]],
        filters: Filters,
    ) -> None:
        self.names: list[str] = []
        self._when_unset: dict[str, int] = {}
        self._by_field: dict[bytes, list[_Header]] = defaultdict(list)
        for spec in {*patterns, *existence}:
            header = _Header(spec, patterns.get(spec, ()), existence.get(spec, ()), filters)
            self.names += header.names
            self._when_unset |= header.when_unset
            name = spec.partition(":")[0]
            self._by_field[_ALWAYS if is_pseudo(name) else name.encode()].append(header)

    def run_all(self, cases: Cases) -> None:
        having: dict[bytes, list[tuple[Headers, Findings]]] = defaultdict(list)
        for message, findings in cases:
            findings.values.update(self._when_unset)
            case = message.derived(Headers), findings
            fields = {_ALWAYS, *[name.lower() for name, _ in message.fields]}
            for field in self._by_field.keys() & fields:
                having[field].append(case)
        for field, some in having.items():
            for header in self._by_field[field]:
                header.run(some)


class _Header:
    def __init__(
        self, spec: str, rules: Sequence[PatternRule], existence: Sequence[str], filters: Filters
    ) -> None:
        self.spec = spec
        self.names = [*existence, *(rule.name for rule in rules)]
        self._patterns = PatternSet(rules, filters)
        self._without_a_match = dict.fromkeys(
            [*existence, *(r.name for r in rules if r.is_negated)], 1
        )
        self._outcomes = Memory(lambda values: map(self._outcome, self._patterns.matches(values)))
        unset = self._outcomes.results(rule.if_unset for rule in rules)
        self.when_unset = {
            rule.name: count for rule in rules if (count := unset[rule.if_unset][0].get(rule.name))
        }

    def run(self, cases: Sequence[tuple[Headers, Findings]]) -> None:
        present = []
        for headers, findings in cases:
            try:
                if (value := headers.get(self.spec)) is not None:
                    present.append((value, findings))
            except Exception as error:
                findings.give_up(self.names, error)
        outcomes = self._outcomes.results(map(itemgetter(0), present))
        for value, findings in present:
            for name in self.when_unset:
                del findings.values[name]
            hits, unknown = outcomes[value]
            if hits:
                findings.values.update(hits)
            if unknown:
                findings.unknown.update(unknown)

    def _outcome(self, matches: Matches) -> tuple[dict[str, int], tuple[str, ...]]:
        """The hits, and the rules that are unknown."""
        if not matches:
            return self._without_a_match, ()
        hits = self._without_a_match.copy()
        for rule, count in matches.items():
            if count is not None and rule.is_negated:
                del hits[rule.name]
            elif count is not None:
                hits[rule.name] = count
        return hits, tuple(rule.name for rule, count in matches.items() if count is None)
