"""Rules with a `%{TAG}` in their pattern, which stands for what another rule captured."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from spamtune.engine.headers import Headers
from spamtune.engine.matching import PatternRule, PatternSet
from spamtune.engine.message import Message
from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter import Filters
from spamtune.engine.steps import Findings, Step
from spamtune.engine.text_rules import Texts
from spamtune.errors import Unknown

_TAG = rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)*"
_CAPTURE = re.compile(rb"\(\?P?[<'](%s)[>']" % _TAG)
_TEMPLATE = re.compile(rb"(?<!\\)%%\{(%s(?:\([^)}]*\))?)\}" % _TAG)
_HEADER_TAG = re.compile(r"HEADER\((.+)\)")


def captured_tags(source: bytes) -> set[str]:
    return {tag.decode() for tag in _CAPTURE.findall(source)}


def used_tag(source: bytes) -> str | None:
    """SpamAssassin 4.0.1 fills in only the last tag that a pattern names."""
    tags = _TEMPLATE.findall(source) if b"%{" in source else []
    return tags[-1].decode("latin-1") if tags else None


def filled(template: Pattern, tag: str, expression: bytes) -> Pattern:
    def fill(found: re.Match[bytes]) -> bytes:
        is_tag = found[1].decode("latin-1") == tag
        return b"(?:%s)" % expression if is_tag else rb"%%\{%s\}" % found[1]

    return Pattern(_TEMPLATE.sub(fill, template.source), template.flags)


@dataclass(frozen=True)
class Capturer:
    rule: PatternRule
    texts: Texts

    def capture(self, message: Message, tag: str) -> list[bytes]:
        matches = (m for text in self.texts(message) for m in self.rule.pattern.find_all(text))
        values = [*dict.fromkeys(filter(None, (m[tag] for m in islice(matches, self.rule.limit))))]
        if any(isinstance(value, str) for value in values):
            raise Unknown(f"{tag} has characters beyond Latin-1")
        return values


@dataclass(frozen=True)
class Tag:
    name: str
    capturers: tuple[Capturer, ...] = field(compare=False)
    is_needed: bool  # for a rule to run at all; otherwise a missing tag just matches nothing

    @property
    def is_header(self) -> bool:
        return bool(_HEADER_TAG.fullmatch(self.name))

    def values(self, message: Message) -> list[bytes]:
        if header := _HEADER_TAG.fullmatch(self.name):
            return [*filter(None, [message.derived(Headers).text(header[1])])]
        captures = [found for one in self.capturers if (found := one.capture(message, self.name))]
        if any(found != captures[0] for found in captures):
            raise Unknown(f"several rules capture {self.name}, in no fixed order")
        return captures[0] if captures else []


class TemplateRules(Step):
    """Rules on the same texts and tag. In `rules`, any text stands in for the tag."""

    def __init__(
        self,
        texts: Texts,
        tag: Tag,
        rules: Sequence[tuple[PatternRule, Pattern]],
        filters: Filters,
    ) -> None:
        self.names = [rule.name for rule, _ in rules]
        self._texts = texts
        self._tag = tag
        self._templates = dict(rules)
        self._negated = [rule for rule in self._templates if rule.is_negated]
        self._patterns = PatternSet([*self._templates], filters)
        self._fixed: bytes | None = None

    def fix_value(self, messages: Iterable[Message]) -> None:
        """Use the value in the first of `messages` that these rules run on, for all messages."""
        for message in messages:
            with suppress(Exception):  # the scan itself reports it
                if (values := self._tag.values(message)) and self._texts(message):
                    self._fixed = _any_of(values)
                    return

    def run(self, message: Message, findings: Findings) -> None:
        texts = self._texts(message)
        candidates = (rule for some, _ in self._patterns.candidates(texts) for rule, _ in some)
        rules = {*self._negated, *candidates}
        # Without the tag a rule is not run, so that even `!~` misses.
        values = self._tag.values(message) if rules else []
        if not values and self._tag.is_needed:
            return
        expression = self._fixed or _any_of(values)
        for rule in rules:
            try:
                pattern = _remembered(self._templates[rule], self._tag.name, expression)
                count = sum(pattern.count(text, rule.limit) for text in texts)
            except Unknown:
                findings.unknown.add(rule.name)
                continue
            if count := int(not count) if rule.is_negated else min(count, rule.limit or count):
                findings.values[rule.name] = count


def _any_of(values: list[bytes]) -> bytes:
    return b"|".join(b"".join(rb"\x%02x" % byte for byte in value) for value in values) or b"(?!)"


_remembered = lru_cache(maxsize=256)(filled)
