"""`body`, `rawbody`, `full` and `uri` rules: patterns over each of a message's texts."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from spamtune.engine.matching import PatternRule, PatternSet
from spamtune.engine.message import Message
from spamtune.engine.prefilter import LiteralTable
from spamtune.engine.steps import Findings

Texts = Callable[[Message], Sequence[bytes | str]]

TEXTS: dict[str, Texts] = {
    "body": lambda message: message.body_lines,
    "body nosubject": lambda message: message.body_lines[message.subject_line_count :],
    "rawbody": lambda message: message.rawbody_chunks,
    "full": lambda message: [message.full],
    "uri": lambda message: [*message.uris, *message.wide_uris],
}

# Footers, links and most header values come again and again.
REMEMBERED_TEXTS = 2048
LONGEST_REMEMBERED = 512


class TextRules:
    def __init__(self, texts: Texts, rules: Sequence[PatternRule], table: LiteralTable) -> None:
        self.names = [rule.name for rule in rules]
        self._texts = texts
        self._matches = PatternSet(rules, table).matches
        self._remembered = lru_cache(REMEMBERED_TEXTS)(self._matches)

    def run(self, message: Message, findings: Findings) -> None:
        values, ran_away = findings.values, []
        for text in self._texts(message):
            matches = self._remembered if len(text) <= LONGEST_REMEMBERED else self._matches
            for rule, count in matches(text):
                if count is None:
                    ran_away.append(rule)
                elif rule.limit == 1:
                    values[rule.name] = 1
                else:
                    total = values.get(rule.name, 0) + count
                    values[rule.name] = min(total, rule.limit or total)
        # A rule that reached its limit on other texts is settled.
        findings.unknown.update(r.name for r in ran_away if values.get(r.name, 0) != r.limit)
