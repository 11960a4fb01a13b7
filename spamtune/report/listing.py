"""Choose and order the rules that `spamtune rules` lists."""

import difflib
import fnmatch
import sqlite3
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from spamtune.config.schema import Config
from spamtune.deploy.target import target_path
from spamtune.errors import UsageError
from spamtune.model.inputs import Inputs
from spamtune.report.labelled import as_last_tuned
from spamtune.report.rule_stats import RuleStats, rule_stats
from spamtune.store.proposal import load_proposal

# The largest comes first, and ties go by name.
_ORDERS: dict[str, Callable[[RuleStats], float]] = {
    "hits": lambda rule: rule.ham + rule.spam,
    "ham": lambda rule: rule.ham,
    "spam": lambda rule: rule.spam,
    "share": lambda rule: -1 if rule.spam_share is None else rule.spam_share,
    "score": lambda rule: rule.live or 0,
    "change": lambda rule: abs(rule.change),
    "name": lambda rule: 0,
}


@dataclass(frozen=True)
class Listing:
    score_set: int
    ham: int
    spam: int
    has_proposal: bool
    rules: list[RuleStats]


def list_rules(
    database: sqlite3.Connection,
    config: Config,
    inputs: Inputs,
    patterns: Sequence[str],
    order: str,
    only_remarked: bool,
) -> Listing:
    """Without `patterns`, the scored rules that hit or are tuned."""
    gathered = as_last_tuned(database, config, inputs)
    site, matrix = gathered.site, next(iter(gathered.matrices.values()))
    proposal = load_proposal(config.state_dir)
    proposed = proposal.tuning if proposal else None
    generated = (*site.live.generated, *(proposed.generated if proposed else ()))
    known = {*site.baseline.rules, *(rule.name for rule in generated)}
    named = {name for pattern in patterns for name in _matching(pattern, known)}
    block_file = str(target_path(config))
    rules = [
        rule
        for rule in rule_stats(
            site, matrix, proposed, config.ham_cost, also=named, block_file=block_file
        )
        if (rule.name in named or not patterns) and (rule.is_amiss or not only_remarked)
    ]
    rules.sort(key=_ORDERS[order], reverse=True)
    spam = int(matrix.is_spam.sum())
    return Listing(matrix.score_set, len(matrix) - spam, spam, proposal is not None, rules)


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    if found := fnmatch.filter(names, pattern) or fnmatch.filter(names, pattern.upper()):
        return found
    hint = "".join(
        f"; did you mean {n}?" for n in difflib.get_close_matches(pattern.upper(), names, 1)
    )
    raise UsageError(f"no rule is named {pattern}{hint}")
