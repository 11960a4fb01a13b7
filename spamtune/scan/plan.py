"""What an engine is asked to run."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from spamtune.config import Config
from spamtune.model import BAYES_BIT, DYNAMIC_RULES, Failed, Rule, RuleSet, Scanned
from spamtune.scoring.metas import reachable
from spamtune.siteconf.policy import is_bayes_band
from spamtune.spamassassin.resolved import Resolved, digest

# --- What the hit cache asks of an engine.


@dataclass(frozen=True)
class Job:
    config: Config
    rules: RuleSet  # to be run in score set 0
    names: frozenset[str]  # the rules to run: all on, and all that their metas need
    tokens: bool  # whether Bayes tokens are wanted too
    resolved: Resolved  # the configuration in force, which every worker must have too


Read = Callable[[str], bytes]  # a message by its key; only for the calling thread
Results = Iterator[tuple[str, Scanned | Failed]]  # one for each key, in any order
Engine = Callable[[Job, Sequence[str], Read], Results]


# --- Which rules a rescan runs, and when a cached result for one of them still holds.

_CAPTURES_A_TAG = re.compile(r"\(\?P?[<'][A-Z]")
_USES_A_TAG = re.compile(r"%\{[A-Z]")
# FreeMail blanks some addresses in the very lines that later body rules are matched against.
_EDITS_THE_BODY = re.compile(r"^eval:\s*check_freemail_(body|replyto)\b")


def uses_a_tag(rule: Rule) -> bool:
    return _USES_A_TAG.search(rule.definition) is not None


class ScanPlan:
    """One scan serves both local score sets: it runs every rule that is on in either."""

    def __init__(self, stock_rules: RuleSet) -> None:
        rules = dict(stock_rules.rules)
        for name, rule in rules.items():
            is_local = not (is_bayes_band(rule) or name in DYNAMIC_RULES)
            score = (rule.scores[0] or rule.scores[BAYES_BIT]) if is_local else 0.0
            if score != rule.scores[0]:
                rules[name] = replace(rule, scores=(score, *rule.scores[1:]))
        self.rules = replace(stock_rules, rules=rules)
        self.names = frozenset(name for name, rule in rules.items() if rule.scores[0])

    def with_needs(self, names: Iterable[str]) -> frozenset[str]:
        """`names`, and the rules that must run for them to hit as they do in a full scan."""
        return self.names & reachable(names, self._needs)

    def signatures(self, own: Mapping[str, str]) -> dict[str, str]:
        """Widen each rule's own signature by those of its needs, and by which of them are on."""
        whole: dict[str, str] = {}

        def sign(name: str) -> str:
            if name not in whole:
                whole[name] = own.get(name, "")  # stands while a circle is being followed
                if needs := self._needs(name):
                    whole[name] = digest(whole[name], [(sign(n), n in self.names) for n in needs])
            return whole[name]

        return {name: sign(name) for name in sorted(self.names)}

    def _needs(self, name: str) -> tuple[str, ...]:
        rule = self.rules.rules.get(name)
        if rule is None:
            return ()
        capturing = self._capturing if uses_a_tag(rule) else ()
        return rule.depends_on + capturing + (self._editing if rule.kind == "body" else ())

    @cached_property
    def _capturing(self) -> tuple[str, ...]:
        return self._matching(_CAPTURES_A_TAG)

    @cached_property
    def _editing(self) -> tuple[str, ...]:
        return self._matching(_EDITS_THE_BODY)

    def _matching(self, pattern: re.Pattern[str]) -> tuple[str, ...]:
        return tuple(
            n for n in sorted(self.names) if pattern.search(self.rules.rules[n].definition)
        )
