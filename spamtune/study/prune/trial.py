"""Try a pruning's own file in SpamAssassin, on mail that had no say in it."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from spamtune.config.schema import Config
from spamtune.errors import SpamtuneError
from spamtune.model.evidence import Floats, HitMatrix, Ints
from spamtune.model.outcome import Errors, Guard
from spamtune.model.rules import BAYES_BIT, RuleSet
from spamtune.model.tuning import SCORE_DECIMALS, SiteRules, Tuning
from spamtune.progress import track
from spamtune.spamassassin.site import Edits, read_rules
from spamtune.spamassassin.timing import NONE_FINISHED, Measured, Stopwatch
from spamtune.study.prune.tradeoff import thresholds
from spamtune.text import counted
from spamtune.verdict.autolearn import auto_learns, mislearned
from spamtune.verdict.metrics import count_errors
from spamtune.verdict.scoring import totals

Read = Callable[[str], bytes]  # a message by its key


@dataclass(frozen=True)
class Candidate:
    removed: frozenset[str]
    tuning: Tuning  # the live one, with zeros
    edited: Edits  # the file, in the place that it is meant for


@dataclass(frozen=True)
class Trial:
    score_set: int
    rescanned: int
    seconds_before: float  # CPU time for the average message
    seconds_after: float
    before: Errors
    after: Errors
    guards: list[Guard]


def try_out(
    config: Config,
    site: SiteRules,
    candidate: Candidate,
    held_out: HitMatrix,
    rows: Ints,
    read: Read,
    tolerance: float,
) -> Trial:
    """Rescan `rows`, whose totals then move as SpamAssassin says; the others' as the hits say."""
    score_set = held_out.score_set
    keys = track(held_out.keys[rows], f"Rescanning in score set {score_set}", len(rows))
    pairs = list(_side_by_side(config, score_set, candidate, map(read, keys)))
    rows = rows[[all(pair) for pair in pairs]]
    if not len(rows):
        raise SpamtuneError(NONE_FINISHED)
    today, pruned = zip(*((a, b) for a, b in pairs if a and b), strict=True)
    before, after = (totals(held_out, site.baseline, t) for t in (site.live, candidate.tuning))
    # A local rescan has no network or Bayes hits. Those rules all stay, so their points do too.
    change = _points(pruned, read_rules(config, edited=candidate.edited), score_set)
    change -= _points(today, read_rules(config), score_set)
    after[rows] = (before[rows] + change).round(SCORE_DECIMALS)

    def errors(level: float) -> tuple[Errors, Errors]:
        is_spam = held_out.is_spam
        return count_errors(is_spam, before >= level), count_errors(is_spam, after >= level)

    levels = thresholds(site, config)
    guards = [
        _others_unchanged(today, pruned, candidate.removed),
        *(_within(tolerance, level, *errors(level), config.ham_cost) for level in levels),
        *(_good_mail_kept(level, *errors(level)) for level in (*levels, *config.reject_levels)),
    ]
    if score_set & BAYES_BIT and auto_learns(site.baseline):
        guards.append(_auto_learning(held_out, site, candidate.tuning))
    seconds = [float(np.mean([scan.seconds for scan in scans])) for scans in (today, pruned)]
    return Trial(score_set, len(rows), seconds[0], seconds[1], *errors(levels[0]), guards)


def _side_by_side(
    config: Config, score_set: int, candidate: Candidate, messages: Iterable[bytes]
) -> Iterator[tuple[Measured | None, ...]]:
    """Both scan each message at the same moment, so the machine's load bears on both alike."""
    with (
        ThreadPoolExecutor(2) as threads,
        closing(Stopwatch(config, score_set)) as today,
        closing(Stopwatch(config, score_set, candidate.edited)) as pruned,
    ):
        for message in messages:
            yield tuple(threads.map(Stopwatch.measure, (today, pruned), (message, message)))


def _points(scans: Iterable[Measured], in_force: RuleSet, score_set: int) -> Floats:
    scores = {
        n: rule.scores[score_set] for n, rule in in_force.rules.items() if not rule.is_subrule
    }
    return np.array(
        [sum(scores.get(name, 0.0) * hits for name, hits in s.hits.items()) for s in scans], float
    )


def _others_unchanged(
    today: Iterable[Measured], pruned: Iterable[Measured], removed: frozenset[str]
) -> Guard:
    name = "other rules unchanged"
    changed = {
        rule
        for before, after in zip(today, pruned, strict=True)
        for rule in before.hits | after.hits
        if after.hits[rule] != (0 if rule in removed else before.hits[rule])
    }
    if not changed:
        return Guard(name, True, "In the rescan, every rule that stays hit just as before.")
    return Guard(
        name,
        False,
        f"In the rescan, {counted(len(changed), 'rule')} hit otherwise than expected, such as "
        f"{min(changed)}; add the rules that it works with to `pinned` in the config.",
    )


def _within(tolerance: float, level: float, before: Errors, after: Errors, cost: float) -> Guard:
    passed = after.cost(cost) <= before.cost(cost) * (1 + tolerance)
    detail = (
        f"At {level:g} points the errors cost {after.cost(cost):,g}, against "
        f"{before.cost(cost):,g} today: {'within' if passed else 'beyond'} the tolerance of "
        f"{tolerance * 100:g}%."
    )
    return Guard(f"cost at {level:g}", passed, detail + ("" if passed else " Try a lower --save."))


def _good_mail_kept(level: float, before: Errors, after: Errors) -> Guard:
    detail = (
        f"{counted(after.false_positives, 'good message')} would reach {level:g} points, "
        f"against {before.false_positives:,} today."
    )
    passed = after.false_positives <= before.false_positives
    return Guard(f"good mail kept at {level:g}", passed, detail)


def _auto_learning(held_out: HitMatrix, site: SiteRules, tuning: Tuning) -> Guard:
    before, after = (int(mislearned(held_out, site.baseline, t).sum()) for t in (site.live, tuning))
    detail = f"Bayes would mislearn {counted(after, 'message')}, against {before:,} today."
    if after > before:
        detail += " Try a lower --save, or set bayes_auto_learn 0."
    return Guard("auto-learning", after <= before, detail)
