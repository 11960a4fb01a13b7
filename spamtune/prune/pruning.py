"""Find a pruning, and try it in SpamAssassin."""

import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from spamtune.config import Config
from spamtune.errors import SpamtuneError
from spamtune.evidence.gather import Evidence
from spamtune.mail.messages import read_bytes
from spamtune.model import BAYES_BIT, SCORE_DECIMALS, Errors, Guard, RuleSet, SiteRules, Tuning
from spamtune.output import counted, track
from spamtune.prune import tradeoff, zeros
from spamtune.prune.selection import sample
from spamtune.prune.tradeoff import distinct_hits, is_large, protected_rules, running, thresholds
from spamtune.scoring.matrix import Floats, HitMatrix, Ints
from spamtune.scoring.metrics import (
    cost_holds,
    count_errors,
    errors_at,
    ham_holds,
    learning_holds,
    time_blocks,
)
from spamtune.scoring.totals import auto_learns, margins, mislearned, totals
from spamtune.spamassassin.helper import is_installed
from spamtune.spamassassin.scanner import NONE_FINISHED, Profile, Stopwatch, Timing, profile
from spamtune.spamassassin.site import Edits, lint, read_rules, resolve
from spamtune.tune.guards import enough_mail

# --- Try a pruning's own file in SpamAssassin, on mail that had no say in it.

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
    before, after = (totals(held_out, site.stock_rules, t) for t in (site.live, candidate.tuning))
    # A local rescan has no network or Bayes hits. Those rules all stay, so their points do too.
    change = _scanned_totals(pruned, read_rules(config, edited=candidate.edited), score_set)
    change -= _scanned_totals(today, read_rules(config), score_set)
    after[rows] = (before[rows] + change).round(SCORE_DECIMALS)

    levels = thresholds(site, config)
    errors = {
        level: errors_at(level, held_out.is_spam, before, after)
        for level in (*levels, *config.reject_levels)
    }
    guards = [
        _others_unchanged(today, pruned, candidate.removed),
        *(cost_holds(level, *errors[level], config.ham_cost, tolerance) for level in levels),
        *(ham_holds(level, *pair) for level, pair in errors.items()),
    ]
    if score_set & BAYES_BIT and auto_learns(site.stock_rules):
        tunings = site.live, candidate.tuning
        guards.append(learning_holds(*(mislearned(held_out, site.stock_rules, t) for t in tunings)))
    seconds = [float(np.mean([scan.seconds for scan in scans])) for scans in (today, pruned)]
    return Trial(score_set, len(rows), seconds[0], seconds[1], *errors[levels[0]], guards)


def _side_by_side(
    config: Config, score_set: int, candidate: Candidate, messages: Iterable[bytes]
) -> Iterator[tuple[Timing | None, ...]]:
    """Both scan each message at the same moment, so the machine's load bears on both alike."""
    with (
        ThreadPoolExecutor(2) as threads,
        closing(Stopwatch(config, score_set)) as today,
        closing(Stopwatch(config, score_set, candidate.edited)) as pruned,
    ):
        for message in messages:
            yield tuple(threads.map(Stopwatch.measure, (today, pruned), (message, message)))


def _scanned_totals(scans: Iterable[Timing], in_force: RuleSet, score_set: int) -> Floats:
    scores = {
        n: rule.scores[score_set] for n, rule in in_force.rules.items() if not rule.is_subrule
    }
    return np.array(
        [sum(scores.get(name, 0.0) * hits for name, hits in s.hits.items()) for s in scans], float
    )


def _others_unchanged(
    today: Iterable[Timing], pruned: Iterable[Timing], removed: frozenset[str]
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
        f"In the rescan, {counted(len(changed), 'rule')} changed unexpectedly, such as "
        f"{min(changed)}; add the rules that it works with to `pinned` in the config.",
    )


# --- From labelled mail to a pruning that has been tried in SpamAssassin.

_OLDER_SHARE = 2 / 3
_MOST_PROFILED = 200
_TOLERANCE_SPENT = 0.5  # on the older mail; the rest is for chance and for newer spam
_LEAST_SAVING = 0.01
_FRESH_SECONDS = 183 * 86_400
_SAVINGS_SHOWN = np.arange(0, 1, 0.1)


@dataclass(frozen=True)
class Aim:
    saving: float  # the share of scan time at which to stop
    tolerance: float  # the share by which held-out cost may rise
    sample: int  # messages to rescan
    allows_old_mail: bool


@dataclass(frozen=True)
class Point:
    rules_kept: int
    time_saved: float  # a share, by the rules' own times
    errors: Errors  # on held-out mail
    cost: float
    is_chosen: bool


@dataclass(frozen=True)
class TimedRule:
    name: str
    seconds: float
    hits: int  # distinct messages
    is_removed: bool
    protected: str | None  # why it could not be


@dataclass(frozen=True)
class Pruning:
    reason: str | None  # why it is not proposed
    score_sets: list[int] = field(default_factory=list)
    profiled: int = 0  # messages that the rules were timed on
    removed: list[str] = field(default_factory=list)
    protected: dict[str, int] = field(default_factory=dict)  # how many rules, by reason
    trade_off: list[Point] = field(default_factory=list)  # in the first of the score sets
    trials: list[Trial] = field(default_factory=list)
    rules: list[TimedRule] = field(default_factory=list)  # all that run, the slowest first
    is_small: bool = False  # so that rules which seldom hit all stay


def refuse_if_pruned(config: Config) -> None:
    """Rules that are off leave no hits to judge by, and the two tolerances would add up."""
    if config.site_dir.is_dir() and (found := zeros.installed(config)):
        raise SpamtuneError(
            f"{min(found)} already switches rules off; move it out of {config.site_dir} and run "
            "again, so that they are judged afresh"
        )


def prune(database: sqlite3.Connection, config: Config, gathered: Evidence, aim: Aim) -> Pruning:
    site, matrices = gathered.site, gathered.matrices
    first = next(iter(matrices.values()))
    is_newer = time_blocks(first, [_OLDER_SHARE]) > 0
    if obstacle := _obstacle(gathered, first.take(np.flatnonzero(is_newer))):
        return Pruning(obstacle)
    older, newer = (_taken(matrices, np.flatnonzero(rows)) for rows in (~is_newer, is_newer))
    read = partial(read_bytes, database)

    times = _profile(config, older[first.score_set], read)
    kept = protected_rules(site, matrices, older, config, resolve(config).directives)
    path = tradeoff.cuts(site, older, config, kept, times.by_rule)
    cut = tradeoff.choose(path, aim.saving * times.seconds, aim.tolerance * _TOLERANCE_SPENT)
    trials = _trials(config, site, newer, cut.removed, read, aim) if cut.removed else []
    on = running(site, matrices)
    too_old = None if aim.allows_old_mail else _too_old(first)
    return Pruning(
        reason=_reason(gathered, trials, cut.seconds / times.seconds) or too_old,
        score_sets=list(matrices),
        profiled=times.messages,
        removed=sorted(cut.removed),
        protected=dict(Counter(kept.values()).most_common()),
        trade_off=_points(config, site, newer[first.score_set], path, cut, times, len(on)),
        trials=trials,
        rules=_timed_rules(on, first, times, cut.removed, kept),
        is_small=not is_large(first),
    )


def as_file(
    config: Config, site: SiteRules, removed: Collection[str], score_sets: Collection[int]
) -> bytes:
    scores = tradeoff.zeroed(site, removed, score_sets)
    return zeros.render(scores, score_sets, zeros.install_path(config).name).encode()


def _obstacle(gathered: Evidence, newer: HitMatrix) -> str | None:
    if not gathered.mail:
        return "Logs cannot be timed or rescanned; give the mail itself with --ham and --spam."
    if not is_installed():
        return "Rules are timed and tried in SpamAssassin, which is not installed."
    if not (enough := enough_mail(next(iter(gathered.matrices.values())))).passed:
        return enough.detail
    if newer.is_spam.all() or not newer.is_spam.any():
        return "The newer mail only repeats the older, so none can be held out; label more."
    return None


def _taken(matrices: Mapping[int, HitMatrix], rows: Ints) -> dict[int, HitMatrix]:
    return {n: replace(matrix, bayes_counts=None).take(rows) for n, matrix in matrices.items()}


def _profile(config: Config, matrix: HitMatrix, read: Read) -> Profile:
    keys = matrix.keys[sample(np.arange(len(matrix)), _MOST_PROFILED, config.seed)]
    return profile(config, matrix.score_set, map(read, track(keys, "Timing rules", len(keys))))


def _trials(
    config: Config,
    site: SiteRules,
    newer: Mapping[int, HitMatrix],
    removed: frozenset[str],
    read: Read,
    aim: Aim,
) -> list[Trial]:
    edited = {zeros.install_path(config): as_file(config, site, removed, newer)}
    lint(config, edited=edited)
    candidate = Candidate(removed, tradeoff.without(site, removed, newer), edited)
    rows = sample(np.arange(len(newer[min(newer)])), aim.sample, config.seed)
    return [try_out(config, site, candidate, m, rows, read, aim.tolerance) for m in newer.values()]


def _reason(gathered: Evidence, trials: Sequence[Trial], saving: float) -> str | None:
    if not trials:
        return "Every rule is protected, or would cost more than the tolerance allows."
    for trial in trials:
        for guard in trial.guards:
            if not guard.passed:
                advice = "A lower --save may pass."
                return f"Score set {trial.score_set} fails a check. {guard.detail} {advice}"
    if saving < _LEAST_SAVING:
        return f"It would save less than {_LEAST_SAVING:.0%} of the scan time."
    scope = "local tests" if gathered.local_only else "spamtune's own scan"
    return gathered.missing and f"It was tested with {scope} only, but {gathered.missing}."


def _too_old(matrix: HitMatrix) -> str | None:
    """Held-out mail is as old as the rest, so no guard can show what newer spam would need."""
    is_old = np.median(matrix.received[matrix.is_spam]) < time.time() - _FRESH_SECONDS
    if not (is_old and is_large(matrix)):
        return None
    return (
        "Most of this spam is undated or over six months old, and the rules that it never hits "
        "may be the ones that catch today's. Label recent spam, or give --old-mail if the file "
        "is meant for mail like this."
    )


def _points(
    config: Config,
    site: SiteRules,
    held_out: HitMatrix,
    path: Sequence[tradeoff.Cut],
    chosen: tradeoff.Cut,
    times: Profile,
    rules: int,
) -> list[Point]:
    def point(cut: tradeoff.Cut) -> Point:
        tuning = tradeoff.without(site, cut.removed, [held_out.score_set])
        flagged = margins(held_out, site.stock_rules, tuning) >= 0
        errors = count_errors(held_out.is_spam, flagged)
        saved, cost = cut.seconds / times.seconds, errors.cost(config.ham_cost)
        return Point(rules - len(cut.removed), saved, errors, cost, cut is chosen)

    shown = {tradeoff.choose(path, share * times.seconds, np.inf) for share in _SAVINGS_SHOWN}
    return [point(cut) for cut in path if cut is chosen or cut in shown]


def _timed_rules(
    names: Collection[str],
    matrix: HitMatrix,
    times: Profile,
    removed: Collection[str],
    kept: Mapping[str, str],
) -> list[TimedRule]:
    hits = dict(zip(matrix.names, distinct_hits(matrix), strict=True))
    rules = [
        TimedRule(n, times.by_rule.get(n, 0.0), hits.get(n, 0), n in removed, kept.get(n))
        for n in sorted(names)
    ]
    return sorted(rules, key=lambda rule: -rule.seconds)
