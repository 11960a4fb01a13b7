"""The rules that no pruning may switch off.

Rules that lower a score all stay, and so does all that a kept meta needs. A pruning can
therefore only lower a message's total: it may miss spam, but cannot lose good mail.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import compress

import numpy as np

from spamtune.config.schema import Config
from spamtune.evidence.plan import reachable
from spamtune.model.evidence import HitMatrix
from spamtune.model.policy import is_bayes_band, policy_reason
from spamtune.model.rules import RuleSet, Scores
from spamtune.model.tuning import BayesBand, SiteRules
from spamtune.optimise.selection.cfs import select
from spamtune.study.prune.features import rule_features

LARGE_CORPUS = 1000  # distinct spams; a rule that hits none of so many hits under 0.3% of spam
LEAST_HITS = 10  # for a smaller corpus to judge a rule by

_ACTING_DIRECTIVES = frozenset({"shortcircuit", "subjprefix", "dns_block_rule"})
_READ_BY_PLUGINS = frozenset({"__TRUNCATED"})
_SETS_A_TAG = re.compile(r"\(\?(P?<|')[A-Z]")
_NEGATED = re.compile(r"!\s*(__\w+)")


def live_scores(site: SiteRules, name: str) -> Scores:
    return site.live.scores.get(name, site.baseline.rules[name].scores)


def with_needs(baseline: RuleSet, names: Iterable[str]) -> set[str]:
    """Through metas that are off too: what they come to decides whether those above them run."""
    rules = baseline.rules
    return reachable(names, lambda n: rules[n].depends_on if n in rules else ()) & rules.keys()


def running(site: SiteRules, score_sets: Collection[int]) -> set[str]:
    return {n for n in site.baseline.rules if any(live_scores(site, n)[s] for s in score_sets)}


def roots(site: SiteRules, score_sets: Collection[int]) -> set[str]:
    """The rules that run for their own sake: scored ones, and sub-rules that no meta names."""
    rules, on = site.baseline.rules, running(site, score_sets)
    named = {need for name in on for need in rules[name].depends_on}
    return {name for name in on if not rules[name].is_subrule or name not in named}


def protected(
    site: SiteRules,
    matrices: Mapping[int, HitMatrix],
    older: Mapping[int, HitMatrix],
    config: Config,
    directives: Iterable[tuple[str, str]],
) -> dict[str, str]:
    """Why each running rule must stay. Only the labels of `older` have a say."""
    baseline, rules = site.baseline, site.baseline.rules
    on = running(site, matrices)
    bands = [name for name, rule in rules.items() if is_bayes_band(rule) or "learn" in rule.tflags]
    unknown = {name for matrix in matrices.values() for name in matrix.unknown}
    generated = [rule for rule in site.live.generated if not isinstance(rule, BayesBand)]
    is_enough = is_large(matrices[min(matrices)])
    reasons: dict[str, Iterable[str]] = {
        "policy": [name for name in on if policy_reason(baseline, name, config.pinned)],
        "network or Bayes": baseline.network_rules | baseline.with_dependents(bands),
        "not evaluated": unknown,
        "speaks for good mail": _speaking_for_good_mail(site, older),
        "does more than score": _with_side_effects(baseline, directives),
        "term of a generated rule": [term for rule in generated for term in rule.terms],
        "selected by CFS": _selected(older[min(older)], baseline, config.seed),
        "too little mail to judge": () if is_enough else _seldom_seen(site, older),
    }
    found: dict[str, str] = {}
    for reason, names in reasons.items():
        found = dict.fromkeys(on.intersection(names), reason) | found
    return dict.fromkeys(with_needs(baseline, found) & on, "needed by one of those") | found


def is_large(matrix: HitMatrix) -> bool:
    return len(np.unique(matrix.duplicates[matrix.is_spam])) >= LARGE_CORPUS


def _speaking_for_good_mail(site: SiteRules, older: Mapping[int, HitMatrix]) -> set[str]:
    rules = [rule for rule in site.baseline.rules.values() if not rule.is_subrule]
    negative = {r.name for r in rules if any(live_scores(site, r.name)[s] < 0 for s in older)}
    return negative | _excuses(site.baseline, older[min(older)])


def _excuses(baseline: RuleSet, matrix: HitMatrix) -> set[str]:
    """Sub-rules by which metas spare good mail. The next update's metas will count on them too."""
    metas = " ".join(rule.definition for rule in baseline.rules.values() if rule.kind == "meta")
    in_ham, in_spam = ((matrix.hits[s] > 0).mean(axis=0) for s in (~matrix.is_spam, matrix.is_spam))
    return set(_NEGATED.findall(metas)).difference(compress(matrix.names, in_spam > in_ham))


def _with_side_effects(baseline: RuleSet, directives: Iterable[tuple[str, str]]) -> set[str]:
    acting = [value.split() for directive, value in directives if directive in _ACTING_DIRECTIVES]
    return {words[0] for words in acting if words} | {
        name
        for name, rule in baseline.rules.items()
        if name in _READ_BY_PLUGINS
        or "autolearn_force" in rule.tflags
        or _SETS_A_TAG.search(rule.definition)
    }


def _selected(matrix: HitMatrix, baseline: RuleSet, seed: int) -> Iterable[str]:
    features = rule_features(matrix, baseline, seed)
    chosen = select(features.values, features.is_spam, np.random.default_rng(seed))
    return compress(features.names, chosen)


def _seldom_seen(site: SiteRules, matrices: Mapping[int, HitMatrix]) -> set[str]:
    return roots(site, matrices) - {
        name
        for matrix in matrices.values()
        for name, count in zip(matrix.names, distinct_hits(matrix), strict=True)
        if count >= LEAST_HITS
    }


def distinct_hits(matrix: HitMatrix) -> list[int]:
    """For each column, the messages that it hit, with near-duplicates as one."""
    _, first = np.unique(matrix.duplicates, return_index=True)
    counts: list[int] = (matrix.hits[first] > 0).sum(axis=0).tolist()
    return counts
