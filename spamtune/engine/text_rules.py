"""`body`, `rawbody`, `full` and `uri` rules: patterns over each of a message's texts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from spamtune.engine.matching import Matches, Memory, PatternRule, PatternSet
from spamtune.engine.message import Message
from spamtune.engine.prefilter import Filters, pattern_key, reported
from spamtune.engine.prefilter.outline import is_plain, load_outline
from spamtune.engine.steps import Cases, Findings, Step
from spamtune.errors import Unknown

Texts = Callable[[Message], Sequence[bytes | str]]

TEXTS: dict[str, Texts] = {
    "body": lambda message: message.body_lines,
    "body nosubject": lambda message: message.body_lines[message.subject_line_count :],
    "rawbody": lambda message: message.rawbody_chunks,
    "full": lambda message: [message.full],
    "uri": lambda message: [*message.uris, *message.wide_uris],
}
LONG_TEXTS = TEXTS.keys() - {"uri"}  # worth an outline, and always bytes


def text_steps(kind: str, rules: Sequence[PatternRule], filters: Filters) -> Iterator[Step]:
    outlined = _OutlinedRules(kind, rules, filters if kind in LONG_TEXTS else Filters())
    yield _TextRules(kind, [rule for rule in rules if rule not in outlined.rules], filters)
    if outlined.rules:
        yield outlined


class _TextRules(Step):
    def __init__(self, kind: str, rules: Sequence[PatternRule], filters: Filters) -> None:
        self.names = [rule.name for rule in rules]
        self._texts = TEXTS[kind]
        self._matches = Memory(PatternSet(rules, filters).matches)

    def run_all(self, cases: Cases) -> None:
        read = self.read(self._texts, cases)
        known = self._matches.results(chain.from_iterable(texts for texts, _ in read))
        for texts, findings in read:
            _add_up(filter(None, map(known.__getitem__, texts)), findings)


def _add_up(each_text: Iterable[Matches], findings: Findings) -> None:
    values, ran_away = findings.values, []
    for matches in each_text:
        for rule, count in matches.items():
            if count is None:
                ran_away.append(rule)
            elif rule.limit == 1:
                values[rule.name] = 1
            else:
                total = values.get(rule.name, 0) + count
                values[rule.name] = min(total, rule.limit or total)
    # A rule that reached its limit on other texts is settled.
    for rule in ran_away:
        if values.get(rule.name, 0) != rule.limit:
            findings.unknown.add(rule.name)


class _Databases:
    def __init__(self, rules: Iterable[PatternRule], compiled: Mapping[str, str]) -> None:
        by_key = defaultdict(list)
        for rule in rules:
            by_key[pattern_key(rule.pattern)].append(rule)
        self._databases: list[tuple[Any, list[list[PatternRule]]]] = []
        for keys, text in compiled.items():
            members = [by_key[key] for key in keys.split()]
            if any(members) and (database := load_outline(text)) is not None:
                self._databases.append((database, members))
        self.rules = {rule for _, members in self._databases for same in members for rule in same}

    def candidates(self, text: bytes) -> list[PatternRule]:
        return [
            rule
            for database, members in self._databases
            for number in reported(database, text)
            for rule in members[number]
        ]


class _OutlinedRules(Step):
    """Those of `rules` that have outlines."""

    def __init__(self, kind: str, rules: Sequence[PatternRule], filters: Filters) -> None:
        self._texts: Callable[[Message], Sequence[Any]] = TEXTS[kind]
        self._plain = _Databases(rules, filters.plain_outlines)
        self.rules = self._plain.rules
        self.names = [rule.name for rule in self.rules]
        self._full = _Databases(self.rules, filters.outlines)
        self._only_plain = [*self.rules - self._full.rules]

    def run_all(self, cases: Cases) -> None:
        work = defaultdict(list)
        for texts, findings in self.read(self._texts, cases):
            for rule, some in self._candidates(texts).items():
                work[rule].append((some, findings))
        for rule, places in work.items():
            for some, findings in places:
                if (count := _count(rule, some)) is None:
                    findings.unknown.add(rule.name)
                elif count:
                    findings.values[rule.name] = count

    def _candidates(self, texts: Sequence[bytes]) -> dict[PatternRule, Sequence[bytes]]:
        whole = b"".join(texts)
        where: dict[PatternRule, Sequence[bytes]] = {}
        if not is_plain(whole):
            others = [text for text in texts if not is_plain(text)]
            candidates = self._full.candidates(b"".join(others)) + self._only_plain
            where = dict.fromkeys(candidates, others)
        return where | dict.fromkeys(self._plain.candidates(whole), texts)


def _count(rule: PatternRule, texts: Sequence[bytes]) -> int | None:
    """None if the pattern ran away before it reached its limit."""
    pattern, limit = rule.pattern, rule.limit
    total, ran_away = 0, False
    if limit == 1:
        try:
            return 1 if pattern.among(texts) else 0
        except Unknown:
            pass
    for text in texts:
        try:
            total += pattern.count(text, limit and limit - total)
        except Unknown:
            ran_away = True
        if total == limit:
            return total
    return None if ran_away else total
