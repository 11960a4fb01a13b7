"""Which rules may go, and in what order."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.special import expit

from spamtune.config import Config
from spamtune.model import BayesBand, RuleSet, Scores, SiteRules, Tuning
from spamtune.prune.selection import rule_features, select
from spamtune.scoring.matrix import Floats, HitMatrix, Ints
from spamtune.scoring.metas import reachable
from spamtune.scoring.totals import totals
from spamtune.siteconf.policy import is_bayes_band, policy_reason
from spamtune.tune.guards import costs

# --- The rules that no pruning may switch off.
# Rules that lower a score all stay, and so does all that a kept meta needs. A pruning can therefore
# only lower a message's total: it may miss spam, but cannot lose good mail.

LARGE_CORPUS = 1000  # distinct spams; a rule that hits none of so many hits under 0.3% of spam
LEAST_HITS = 10  # for a smaller corpus to judge a rule by

_ACTING_DIRECTIVES = frozenset({"shortcircuit", "subjprefix", "dns_block_rule"})
_READ_BY_PLUGINS = frozenset({"__TRUNCATED"})
_SETS_A_TAG = re.compile(r"\(\?(P?<|')[A-Z]")
_NEGATED = re.compile(r"!\s*(__\w+)")


def live_scores(site: SiteRules, name: str) -> Scores:
    return site.live.scores.get(name, site.stock_rules.rules[name].scores)


def with_needs(stock_rules: RuleSet, names: Iterable[str]) -> set[str]:
    """Through metas that are off too: what they come to decides whether those above them run."""
    rules = stock_rules.rules
    return reachable(names, lambda n: rules[n].depends_on if n in rules else ()) & rules.keys()


def running(site: SiteRules, score_sets: Collection[int]) -> set[str]:
    return {n for n in site.stock_rules.rules if any(live_scores(site, n)[s] for s in score_sets)}


def roots(site: SiteRules, score_sets: Collection[int]) -> set[str]:
    """The rules that run for their own sake: scored ones, and sub-rules that no meta names."""
    rules, on = site.stock_rules.rules, running(site, score_sets)
    named = {need for name in on for need in rules[name].depends_on}
    return {name for name in on if not rules[name].is_subrule or name not in named}


def protected_rules(
    site: SiteRules,
    matrices: Mapping[int, HitMatrix],
    older: Mapping[int, HitMatrix],
    config: Config,
    directives: Iterable[tuple[str, str]],
) -> dict[str, str]:
    """Why each running rule must stay. Only the labels of `older` have a say."""
    stock_rules, rules = site.stock_rules, site.stock_rules.rules
    on = running(site, matrices)
    bands = [name for name, rule in rules.items() if is_bayes_band(rule) or "learn" in rule.tflags]
    unknown = {name for matrix in matrices.values() for name in matrix.unknown}
    generated = [rule for rule in site.live.generated if not isinstance(rule, BayesBand)]
    is_enough = is_large(matrices[min(matrices)])
    reasons: dict[str, Iterable[str]] = {
        "policy": [name for name in on if policy_reason(stock_rules, name, config.pinned)],
        "network or Bayes": stock_rules.network_rules | stock_rules.with_dependents(bands),
        "not evaluated": unknown,
        "speaks for good mail": _speaking_for_good_mail(site, older),
        "does more than score": _with_side_effects(stock_rules, directives),
        "term of a generated rule": [term for rule in generated for term in rule.terms],
        "selected by CFS": _selected(older[min(older)], stock_rules, config.seed),
        "too little mail to judge": () if is_enough else _seldom_seen(site, older),
    }
    found: dict[str, str] = {}
    for reason, names in reasons.items():
        found = dict.fromkeys(on.intersection(names), reason) | found
    return dict.fromkeys(with_needs(stock_rules, found) & on, "needed by one of those") | found


def is_large(matrix: HitMatrix) -> bool:
    return len(np.unique(matrix.duplicates[matrix.is_spam])) >= LARGE_CORPUS


def _speaking_for_good_mail(site: SiteRules, older: Mapping[int, HitMatrix]) -> set[str]:
    rules = [rule for rule in site.stock_rules.rules.values() if not rule.is_subrule]
    negative = {r.name for r in rules if any(live_scores(site, r.name)[s] < 0 for s in older)}
    return negative | _excuses(site.stock_rules, older[min(older)])


def _excuses(stock_rules: RuleSet, matrix: HitMatrix) -> set[str]:
    """Sub-rules by which metas spare good mail. The next update's metas will count on them too."""
    metas = " ".join(rule.definition for rule in stock_rules.rules.values() if rule.kind == "meta")
    in_ham, in_spam = ((matrix.hits[s] > 0).mean(axis=0) for s in (~matrix.is_spam, matrix.is_spam))
    return set(_NEGATED.findall(metas)).difference(compress(matrix.names, in_spam > in_ham))


def _with_side_effects(stock_rules: RuleSet, directives: Iterable[tuple[str, str]]) -> set[str]:
    acting = [value.split() for directive, value in directives if directive in _ACTING_DIRECTIVES]
    return {words[0] for words in acting if words} | {
        name
        for name, rule in stock_rules.rules.items()
        if name in _READ_BY_PLUGINS
        or "autolearn_force" in rule.tflags
        or _SETS_A_TAG.search(rule.definition)
    }


def _selected(matrix: HitMatrix, stock_rules: RuleSet, seed: int) -> Iterable[str]:
    features = rule_features(matrix, stock_rules, seed)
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


# --- Give up rules one by one, each time the one that loses least for the time that it frees.
# A candidate is a scored rule with all that it needs. A sub-rule's time is freed only with the last
# of its users, so until then each user is credited with an equal share.

_SOFTNESS = 0.5  # points; a spam this near the threshold stands for others just across it


@dataclass(frozen=True)
class Stakes:
    """What the candidates do for the spam at one threshold."""

    points: csc_array  # spams x candidates
    margins: Floats  # each spam's total less the threshold
    unseen: Floats  # for each candidate, the points to expect from it on one more spam
    cost: float  # of today's errors, which a loss is a share of


@dataclass(frozen=True)
class Elimination:
    freed: Ints  # the rules that nothing needs any more
    loss: float  # so far: the expected rise in cost, as a share, where it is largest


def eliminate(
    needs: csr_array, own: Ints, seconds: Floats, stakes: Sequence[Stakes]
) -> Iterator[Elimination]:
    """`needs` is candidates x rules, and `own` each candidate's own column in it."""
    kept = np.ones(len(own), dtype=bool)
    users = np.asarray(needs.sum(axis=0))
    margins = [each.margins.copy() for each in stakes]
    lost = np.zeros(len(stakes))
    while True:
        gains = needs @ (seconds / np.maximum(users, 1))
        open_to_go = np.flatnonzero(kept & (users[own] == 1) & (gains > 0))
        if not len(open_to_go):
            return
        losses = np.array([_losses(*pair) for pair in zip(stakes, margins, strict=True)])
        prices = losses.sum(axis=0)[open_to_go] / gains[open_to_go]
        chosen = open_to_go[np.lexsort((-gains[open_to_go], prices))[0]]
        kept[chosen] = False
        lost += losses[:, chosen]
        for each, margin in zip(stakes, margins, strict=True):
            cells = slice(*each.points.indptr[chosen : chosen + 2])
            margin[each.points.indices[cells]] -= each.points.data[cells]
        needed = needs.indices[slice(*needs.indptr[chosen : chosen + 2])]
        users[needed] -= 1
        yield Elimination(needed[users[needed] == 0], float(lost.max()))


def _losses(stakes: Stakes, margins: Floats) -> Floats:
    """Good mail that a rule hits earns its removal no credit: that is for tuning to mend."""
    points = stakes.points
    caught = expit(margins / _SOFTNESS)
    falls = caught[points.indices] - expit((margins[points.indices] - points.data) / _SOFTNESS)
    seen = csc_array((falls, points.indices, points.indptr), shape=points.shape).sum(axis=0)
    lost_by_a_point = (caught - expit((margins - 1) / _SOFTNESS)).sum()
    return np.asarray((seen + stakes.unseen * lost_by_a_point) / stakes.cost)


# --- Ever deeper prunings, in an order that is learned from the older mail alone.


@dataclass(frozen=True)
class Cut:
    removed: frozenset[str]
    seconds: float  # that the removed rules take
    loss: float  # the expected rise in cost, as a share


def cuts(
    site: SiteRules,
    older: Mapping[int, HitMatrix],
    config: Config,
    kept: Collection[str],
    seconds: Mapping[str, float],
) -> list[Cut]:
    """From removing nothing to removing all but `kept`. Each holds the one before it."""
    free = running(site, older).difference(kept)
    names, candidates = sorted(free), sorted(roots(site, older) & free)
    columns = {name: column for column, name in enumerate(names)}
    needs = _incidence([with_needs(site.stock_rules, [name]) for name in candidates], columns)
    own = np.array([columns[name] for name in candidates], dtype=np.int64)
    times = np.array([seconds.get(name, 0.0) for name in names])
    stakes = [
        _stakes(site, matrix, candidates, level, config.ham_cost)
        for matrix in older.values()
        for level in thresholds(site, config)
    ]
    found = [Cut(frozenset(), 0.0, 0.0)]
    for step in eliminate(needs, own, times, stakes):
        removed = found[-1].removed.union(names[column] for column in step.freed)
        found.append(Cut(removed, found[-1].seconds + float(times[step.freed].sum()), step.loss))
    return found


def choose(path: Sequence[Cut], seconds: float, most_loss: float) -> Cut:
    """The first cut that saves `seconds`, or else the last within `most_loss`."""
    allowed = [cut for cut in path if cut.loss <= most_loss]
    return next((cut for cut in allowed if cut.seconds >= seconds), allowed[-1])


def thresholds(site: SiteRules, config: Config) -> list[float]:
    return list(dict.fromkeys([site.live.required_score, *config.outside_thresholds]))


def zeroed(site: SiteRules, names: Iterable[str], score_sets: Collection[int]) -> dict[str, Scores]:
    def scores(name: str) -> Scores:
        a, b, c, d = (0.0 if n in score_sets else s for n, s in enumerate(live_scores(site, name)))
        return a, b, c, d

    return {name: scores(name) for name in names}


def without(site: SiteRules, names: Iterable[str], score_sets: Collection[int]) -> Tuning:
    """Exact so long as no rule that stays rests on one of `names`."""
    return replace(site.live, scores={**site.live.scores, **zeroed(site, names, score_sets)})


def _stakes(
    site: SiteRules, matrix: HitMatrix, candidates: Sequence[str], level: float, ham_cost: float
) -> Stakes:
    rules = site.stock_rules.rules
    scores = np.array(
        [0 if rules[n].is_subrule else live_scores(site, n)[matrix.score_set] for n in candidates]
    )
    spam = matrix.take(np.flatnonzero(matrix.is_spam))
    picks = _incidence([[name] for name in candidates], matrix.columns)
    total = totals(matrix, site.stock_rules, site.live)
    unseen = _unseen_hits(picks @ np.array(distinct_hits(spam)), scores) / max(len(spam), 1)
    return Stakes(
        points=((spam.hits @ picks.T) * scores).tocsc(),
        margins=total[matrix.is_spam] - level,
        unseen=unseen * scores,
        cost=max(float(costs(matrix.is_spam, total >= level, ham_cost).sum()), 1),
    )


def _unseen_hits(counts: Floats, scores: Floats) -> Floats:
    """Good and Turing: together, the rules that never hit are due as many as hit just once."""
    tally = Counter(counts[scores > 0].tolist())
    return np.where(counts == 0, (tally[1] + 1) / (tally[0] + 1), 0)


def _incidence(rows: Sequence[Iterable[str]], columns: Mapping[str, int]) -> csr_array:
    places = [sorted(columns[name] for name in row if name in columns) for row in rows]
    indices = np.array([place for row in places for place in row], dtype=np.int64)
    ends = np.cumsum([0, *map(len, places)])
    return csr_array((np.ones(len(indices)), indices, ends), shape=(len(rows), len(columns)))
