"""What spamtune may change. The optimiser searches inside these ranges and `apply` enforces them.

No range is crossed at zero: a score inside one is still at least SMALLEST_SCORE from it.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from spamtune.model import (
    DYNAMIC_RULES,
    GENERATED_PREFIX,
    SCORE_LIMIT,
    SMALLEST_SCORE,
    Rule,
    RuleSet,
)

Range = tuple[float, float]

EITHER_SIGN: Range = (-SCORE_LIMIT, SCORE_LIMIT)  # for Bayes bands
POSITIVE: Range = (SMALLEST_SCORE, SCORE_LIMIT)  # also for the meta of a sub-rule
NEGATIVE: Range = (-SCORE_LIMIT, -SMALLEST_SCORE)  # also for tallies
MOST_GENERATED_RULES = 500
MOST_TALLY_TERMS = 40
LARGEST_WEIGHT = 100
THRESHOLD = "required_score"
_DEFAULT_THRESHOLD_RISE = 2.0

# Welcome and block lists, many of which lack `userconf`, and rules that report on the scan.
_POLICY_NAME = re.compile(r"USER_IN_|D_SENT_BY_|TIME_LIMIT_EXCEEDED$")
_LIST_NAME = re.compile(r"(WELCOME|WHITE|BLOCK|BLACK)LIST")


def is_bayes_band(rule: Rule) -> bool:
    return re.match(r"eval:\s*check_bayes\s*\(", rule.definition) is not None


def is_blocked_notice(name: str) -> bool:
    """Whether the rule reports that a DNS list refused the query."""
    return "_BLOCKED_" in f"{name}_" and not name.startswith("__")


def policy_reason(stock_rules: RuleSet, name: str, pinned: Sequence[str]) -> str | None:
    """Why the rule is the admin's alone: never rescored, and never a term of a generated meta."""
    rule = stock_rules.rules.get(name)
    if rule is None:
        return "no such rule is installed"
    if any(fnmatchcase(name, pattern) for pattern in pinned):
        return "it is pinned in the config"
    if name in stock_rules.held:
        return "its score is set after spamtune's block"
    if name in DYNAMIC_RULES:
        return "it brings its own score"
    if name.startswith(GENERATED_PREFIX):
        return "it is a generated rule outside spamtune's block"
    # A DNS list is evidence like any other rule, whatever it is called.
    is_own_list = _LIST_NAME.search(name) and name not in stock_rules.network_rules
    is_named = is_own_list or _POLICY_NAME.match(name) or is_blocked_notice(name)
    if is_named or "userconf" in rule.tflags:
        return "it is site policy"
    if max(map(abs, rule.scores)) > SCORE_LIMIT:
        return f"its score is beyond {SCORE_LIMIT:g} points"
    return None


def allowed_range(
    stock_rules: RuleSet, name: str, score_set: int, pinned: Sequence[str]
) -> Range | None:
    """The scores that the rule may take in one set; None where it keeps the one it has."""
    if policy_reason(stock_rules, name, pinned):
        return None
    rule = stock_rules.rules[name]
    stock = rule.scores[score_set]
    if rule.is_subrule or stock == 0:
        return None
    if is_bayes_band(rule):
        return EITHER_SIGN
    return POSITIVE if stock > 0 else NEGATIVE


def threshold_range(stock_rules: RuleSet, configured: Sequence[float]) -> Range:
    """Where `required_score` may move, given `required_score_range`. It may always stay put."""
    own = stock_rules.required_score
    if THRESHOLD in stock_rules.held:
        return own, own
    if configured:
        return min(configured), max(configured)
    return own, own + _DEFAULT_THRESHOLD_RISE
