"""Ever deeper prunings, in an order that is learned from the older mail alone."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from spamtune.config.schema import Config
from spamtune.model.evidence import Floats, HitMatrix
from spamtune.model.rules import Scores
from spamtune.model.tuning import SiteRules, Tuning
from spamtune.optimise.selection.elimination import Stakes, eliminate
from spamtune.study.prune.protected import distinct_hits, live_scores, roots, running, with_needs
from spamtune.verdict.guards import costs
from spamtune.verdict.scoring import totals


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
    needs = _incidence([with_needs(site.baseline, [name]) for name in candidates], columns)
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
    rules = site.baseline.rules
    scores = np.array(
        [0 if rules[n].is_subrule else live_scores(site, n)[matrix.score_set] for n in candidates]
    )
    spam = matrix.take(np.flatnonzero(matrix.is_spam))
    picks = _incidence([[name] for name in candidates], matrix.columns)
    total = totals(matrix, site.baseline, site.live)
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
