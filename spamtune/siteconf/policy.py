"""What spamtune may change. The optimiser searches inside these ranges and `apply` enforces them.

No range is crossed at zero: a score inside one is still at least SMALLEST_SCORE from it.
"""

import logging
import re
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache

from spamtune.errors import UsageError
from spamtune.model import (
    DYNAMIC_RULES,
    GENERATED_PREFIX,
    OUT_OF_REACH,
    SCORE_LIMIT,
    SMALLEST_SCORE,
    BayesBand,
    GeneratedRule,
    Rule,
    RuleSet,
    Tally,
    hit_limit,
)
from spamtune.scoring import shortcircuit

log = logging.getLogger(__name__)

Range = tuple[float, float]

EITHER_SIGN: Range = (-SCORE_LIMIT, SCORE_LIMIT)  # for Bayes bands
POSITIVE: Range = (SMALLEST_SCORE, SCORE_LIMIT)
NEGATIVE: Range = (-SCORE_LIMIT, -SMALLEST_SCORE)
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
    if any(_pins(pattern, name) for pattern in pinned):
        return "it is pinned in the config"
    if name in stock_rules.held:
        return "you set its score below spamtune's block, or after an apply"
    if rule.shortcircuit:
        return "it short-circuits the scan"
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
    if name in stock_rules.own.decisive:
        return "your score for it reaches required_score alone"
    if stock_rules.exempting and not rule.is_subrule and hit_limit(rule) != 1:
        return "it can hit many times, so a change could outweigh a rule of yours that decides"
    return None


def require_pinned_rules(stock_rules: RuleSet, pinned: Sequence[str]) -> None:
    """A misspelt name would leave the rule that was meant to the tuner."""
    for pattern in pinned:
        if any(_pins(pattern, name) for name in stock_rules.rules):
            continue
        if re.search(r"[*?[]", pattern):  # it may be meant for rules to come
            _warn_once(f"`pinned` in the config has {pattern!r}, which matches no rule")
            continue
        near = get_close_matches(pattern.upper(), stock_rules.rules, n=1, cutoff=0.75)
        raise UsageError(
            f"`pinned` in the config names {pattern!r}, but no such rule is installed; "
            + (f"write {near[0]} if you meant that, or remove it" if near else "mend or remove it")
        )


def _pins(pattern: str, name: str) -> bool:
    return fnmatchcase(name.upper(), pattern.strip().upper())


@cache
def _warn_once(warning: str) -> None:
    log.warning("%s", warning)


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
    allowed = EITHER_SIGN if is_bayes_band(rule) else POSITIVE if stock > 0 else NEGATIVE
    return _sparing_short_circuits(stock_rules, rule, score_set, stock, allowed)


def generated_range(stock_rules: RuleSet, rule: GeneratedRule, score_set: int) -> Range:
    """The scores that a generated rule may take in one set. 0 switches it off there."""
    low = -SCORE_LIMIT if isinstance(rule, BayesBand | Tally) else 0.0
    high = 0.0 if isinstance(rule, Tally) else SCORE_LIMIT
    return _sparing_short_circuits(stock_rules, rule, score_set, 0.0, (low, high))


def threshold_range(stock_rules: RuleSet, configured: Sequence[float]) -> Range:
    """Where `required_score` may move, given `required_score_range`. It may always stay put."""
    own = stock_rules.required_score
    if THRESHOLD in stock_rules.held:
        return own, own
    wanted = configured or (own, own + _DEFAULT_THRESHOLD_RISE)
    low, high = min(wanted), max(wanted)
    least, most = shortcircuit.score_limits(stock_rules)
    least, most = min(least, own), max(most, own)
    for score_set in range(4):
        for _, is_for_spam in _close_short_circuits(stock_rules, score_set):
            least, most = (least, own) if is_for_spam else (own, most)
    return min(max(low, least), most), max(min(high, most), least)


def _sparing_short_circuits(
    stock_rules: RuleSet, rule: Rule | GeneratedRule, score_set: int, stock: float, allowed: Range
) -> Range:
    """What has run when a scan is cut short makes its total, and may not turn its verdict."""
    low, high = allowed
    for stage, is_for_spam in _close_short_circuits(stock_rules, score_set):
        if shortcircuit.stage(stock_rules, rule) <= stage:
            low, high = (max(low, stock), high) if is_for_spam else (low, min(high, stock))
    # A lower negative score could end the scan before the admin's decisive rule has run.
    if stock_rules.own.decisive and shortcircuit.score_limits(stock_rules)[0] > -OUT_OF_REACH:
        low = max(low, min(stock, 0))
    return min(low, high), high


def _close_short_circuits(
    stock_rules: RuleSet, score_set: int
) -> list[tuple[shortcircuit.Stage, bool]]:
    """Those whose points could be outweighed: the stage of each, and whether it is for spam."""
    found = []
    for rule in stock_rules.short_circuits:
        own = 0 if rule.is_subrule else rule.scores[score_set]
        points = own + shortcircuit.added_points(stock_rules, rule)
        if rule.scores[score_set] and abs(points) < OUT_OF_REACH:
            found.append((shortcircuit.stage(stock_rules, rule), points > 0))
    return found
