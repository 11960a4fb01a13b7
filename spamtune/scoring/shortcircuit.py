"""The order in which SpamAssassin runs rules, and what ends a scan before all have run.

Rules run by priority, and within a priority kind by kind. A short circuit lets the present stage
finish and skips the rest. The order was found by running version 4.0.1.
"""

import math
from collections.abc import Iterable

from spamtune.model import BayesBand, GeneratedRule, Rule, RuleSet

Stage = tuple[int, int]  # a priority, and a place in _KINDS

_KINDS = (
    *("header", "header eval", "body", "uri", "body eval"),
    *("rawbody", "rawbody eval", "full", "full eval", "meta"),
)
_METAS = _KINDS.index("meta")
_BODY_EVALS = _KINDS.index("body eval")
_POINTS = {"spam": 100.0, "ham": -100.0}


def stage(rules: RuleSet, rule: Rule | GeneratedRule) -> Stage:
    if isinstance(rule, BayesBand):
        return 0, _BODY_EVALS
    if isinstance(rule, GeneratedRule):
        return meta_stage(rules, rule.terms)
    if rule.kind == "meta":
        return meta_stage(rules, rule.depends_on)
    if "net" in rule.tflags:  # its answer is taken to come once the ordinary local rules have run
        return max(rule.priority, 0), _METAS
    kind = rule.kind + " eval" * rule.definition.startswith("eval:")
    return rule.priority, _KINDS.index(kind) if kind in _KINDS else _BODY_EVALS


def meta_stage(rules: RuleSet, terms: Iterable[str]) -> Stage:
    """A meta's own priority does not count: it runs when the last rule below it has."""
    seen, pending = set(), list(terms)
    priorities = []
    while pending:
        rule = rules.rules.get(pending.pop())
        if rule and rule.name not in seen:
            seen.add(rule.name)
            pending += rule.depends_on
            if rule.kind != "meta":
                priorities.append(stage(rules, rule)[0])
    return max(priorities, default=0), _METAS


def added_points(rules: RuleSet, rule: Rule) -> float:
    """What SHORTCIRCUIT scores when `rule` ends the scan."""
    default = _POINTS.get(rule.shortcircuit, 0.0)
    return float(rules.settings.get(f"shortcircuit_{rule.shortcircuit}_score", default))


def score_limits(rules: RuleSet) -> tuple[float, float]:
    """A hit ends the scan if the total before it is below the first or above the second."""
    return (
        float(rules.settings.get("shortcircuit_min_ham_score") or -math.inf),
        float(rules.settings.get("shortcircuit_max_spam_score") or math.inf),
    )


def can_stop_early(rules: RuleSet) -> bool:
    return bool(rules.short_circuits) or score_limits(rules) != (-math.inf, math.inf)
