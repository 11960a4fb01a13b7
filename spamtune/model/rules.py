"""SpamAssassin's resolved configuration."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

Scores = tuple[float, float, float, float]  # one for each score set

NETWORK_BIT = 1
BAYES_BIT = 2

# Plug-ins that bring their own score for each message.
DYNAMIC_RULES = frozenset({"AWL", "TXREP", "SHORTCIRCUIT"})


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    kind: str  # the directive: header, body, rawbody, full, uri, mimeheader, meta, askdns, ...
    definition: str  # what follows the name, such as `Subject =~ /x/i` or `eval:f('1')`
    scores: Scores
    tflags: frozenset[str] = frozenset()  # as written, without what a meta inherits
    depends_on: tuple[str, ...] = ()  # the names that a meta mentions
    description: str = ""
    defined_in: str = ""
    scored_in: str = ""  # the file with the winning score line, if any

    @property
    def is_subrule(self) -> bool:
        return self.name.startswith("__")


@dataclass(frozen=True)
class RuleSet:
    rules: Mapping[str, Rule]
    required_score: float
    fingerprint: str  # changes with any rule, score or setting that bears on a total
    version: str = ""  # SpamAssassin's
    # Resolved values under SpamAssassin's own names: use_bayes, bayes_auto_learn, ...
    settings: Mapping[str, str] = field(default_factory=dict)
    # Rules, and "required_score", that the admin sets where spamtune's block cannot change them.
    held: frozenset[str] = frozenset()

    def with_dependents(self, names: Iterable[str]) -> frozenset[str]:
        """`names`, and every meta that rests on one of them at any depth."""
        found = set(names)
        pending = list(found)
        while pending:
            fresh = self._users.get(pending.pop(), set()) - found
            found |= fresh
            pending.extend(fresh)
        return frozenset(found)

    @cached_property
    def network_rules(self) -> frozenset[str]:
        """The rules that a local rescan cannot judge."""
        return self.with_dependents(n for n, rule in self.rules.items() if "net" in rule.tflags)

    @cached_property
    def _users(self) -> dict[str, set[str]]:
        users: dict[str, set[str]] = {}
        for rule in self.rules.values():
            for name in rule.depends_on:
                users.setdefault(name, set()).add(rule.name)
        return users
