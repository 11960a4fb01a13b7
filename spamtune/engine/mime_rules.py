"""`mimeheader` rules: patterns over the headers of each MIME part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from spamtune.engine.matching import Memory, PatternRule, PatternSet
from spamtune.engine.message import Message, Part
from spamtune.engine.prefilter import Filters
from spamtune.engine.reading import Reading
from spamtune.engine.rules import HeaderTest, header_test
from spamtune.engine.steps import Cases, Step
from spamtune.model import Rule, tflag_value

MOST_PARTS = MOST_HITS = 1000  # SpamAssassin's own limits

_RANGE = re.compile(r"(\d*)(-?)(\d*)", re.ASCII)


def is_ordinary(rule: Rule) -> bool:
    """It hits once if any part's header matches. Versions differ on the other kinds."""
    test = header_test(rule)
    has_options = any(flag.startswith(("multiple", "range", "concat")) for flag in rule.tflags)
    return not (has_options or test.is_negated or test.header.startswith("ALL"))


@dataclass(frozen=True)
class Selection:
    """Which texts a rule is matched against."""

    header: str
    if_unset: bytes
    first: int
    last: int
    is_joined: bool

    @classmethod
    def of(cls, rule: Rule, test: HeaderTest) -> Self:
        span = _RANGE.fullmatch(tflag_value(rule, "range") or "")
        first, dash, last = span.groups() if span else ("", "", "")
        last = last if dash else first
        is_joined = "concat" in rule.tflags
        return cls(test.header, test.if_unset, int(first or 1), int(last or MOST_PARTS), is_joined)

    def texts(self, message: Message) -> list[bytes]:
        if isinstance(message, Reading):
            values = message.in_parts[self.header][: self.last]
            return [self.if_unset if value is None else value for value in values]
        parts = message.parts[max(self.first - 1, 0) : self.last]
        texts = [self._value(part, part is message.parts[0]) for part in parts]
        if self.is_joined:
            return [b"".join(text.removesuffix(b"\n") + b"\n" for text in texts)]
        return texts

    def _value(self, part: Part, is_top: bool) -> bytes:
        name = self.header.removesuffix(":raw")
        is_raw = name != self.header
        if name == "ALL":
            return part.all_headers(is_raw)
        key = name.lower().encode()
        values = part.raw_header(key) if is_raw else part.header(key)
        is_hidden = is_top and key.startswith(b"x-spam-")
        return values[-1] if values and not is_hidden else self.if_unset


class MimeRules(Step):
    """A rule's hits are those in the first part that has any."""

    def __init__(
        self, selection: Selection, rules: Sequence[PatternRule], filters: Filters
    ) -> None:
        self.names = [rule.name for rule in rules]
        self._selection = selection
        # SpamAssassin 4.0.1 has a `!~` rule hit every message, whether or not it matches.
        self._always = {rule.name: 1 for rule in rules if rule.is_negated}
        others = [rule for rule in rules if not rule.is_negated]
        self._matches = Memory(PatternSet(others, filters).matches)

    def run_all(self, cases: Cases) -> None:
        read = self.read(self._selection.texts, cases)
        known = self._matches.results(text for texts, _ in read for text in texts)
        for texts, findings in read:
            values = findings.values
            values.update(self._always)
            for text in texts:
                for rule, count in known[text].items():
                    if rule.name in values:
                        continue
                    if count is None:
                        findings.unknown.add(rule.name)
                    else:
                        values[rule.name] = count
