"""Rules whose pattern only Perl can run. The engine still finds the texts, so nothing is parsed."""

from spamtune.engine.matching import PatternRule
from spamtune.engine.message import Message
from spamtune.engine.steps import Findings, Step
from spamtune.engine.text_rules import Texts


class ForeignRule(Step):
    def __init__(self, rule: PatternRule, texts: Texts) -> None:
        self.names = [rule.name]
        self._rule = rule
        self._texts = texts

    def run(self, message: Message, findings: Findings) -> None:
        texts = self._texts(message)
        if len(octets := [text for text in texts if isinstance(text, bytes)]) == len(texts):
            findings.texts[self._rule] = octets
