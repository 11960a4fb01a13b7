"""From labelled mail to a pruning that has been tried in SpamAssassin."""

import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from spamtune.config.schema import Config
from spamtune.deploy import pruned
from spamtune.errors import SpamtuneError
from spamtune.evidence.gather import Gathered
from spamtune.model.evidence import HitMatrix, Ints
from spamtune.model.outcome import Errors
from spamtune.model.tuning import SiteRules
from spamtune.progress import track
from spamtune.spamassassin.install import is_installed
from spamtune.spamassassin.site import lint, resolve
from spamtune.spamassassin.timing import Profile, profile
from spamtune.store.messages import read_bytes
from spamtune.study.prune import protected, tradeoff
from spamtune.study.prune.features import sample
from spamtune.study.prune.trial import Candidate, Read, Trial, try_out
from spamtune.verdict.guards import enough_mail
from spamtune.verdict.metrics import count_errors
from spamtune.verdict.scoring import totals
from spamtune.verdict.splits import time_blocks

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
    if config.site_dir.is_dir() and (found := pruned.installed(config)):
        raise SpamtuneError(
            f"{min(found)} already switches rules off; move it out of {config.site_dir} and run "
            "again, so that they are judged afresh"
        )


def prune(database: sqlite3.Connection, config: Config, gathered: Gathered, aim: Aim) -> Pruning:
    site, matrices = gathered.site, gathered.matrices
    first = next(iter(matrices.values()))
    is_newer = time_blocks(first, [_OLDER_SHARE]) > 0
    if obstacle := _obstacle(gathered, first.take(np.flatnonzero(is_newer))):
        return Pruning(obstacle)
    older, newer = (_taken(matrices, np.flatnonzero(rows)) for rows in (~is_newer, is_newer))
    read = partial(read_bytes, database)

    times = _profile(config, older[first.score_set], read)
    kept = protected.protected(site, matrices, older, config, resolve(config).directives)
    path = tradeoff.cuts(site, older, config, kept, times.by_rule)
    cut = tradeoff.choose(path, aim.saving * times.seconds, aim.tolerance * _TOLERANCE_SPENT)
    trials = _trials(config, site, newer, cut.removed, read, aim) if cut.removed else []
    on = protected.running(site, matrices)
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
        is_small=not protected.is_large(first),
    )


def as_file(
    config: Config, site: SiteRules, removed: Collection[str], score_sets: Collection[int]
) -> bytes:
    scores = tradeoff.zeroed(site, removed, score_sets)
    return pruned.render(scores, score_sets, pruned.install_path(config).name).encode()


def _obstacle(gathered: Gathered, newer: HitMatrix) -> str | None:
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
    edited = {pruned.install_path(config): as_file(config, site, removed, newer)}
    lint(config, edited=edited)
    candidate = Candidate(removed, tradeoff.without(site, removed, newer), edited)
    rows = sample(np.arange(len(newer[min(newer)])), aim.sample, config.seed)
    return [try_out(config, site, candidate, m, rows, read, aim.tolerance) for m in newer.values()]


def _reason(gathered: Gathered, trials: Sequence[Trial], saving: float) -> str | None:
    if not trials:
        return "Every rule is protected, or would cost more than the tolerance allows."
    for trial in trials:
        for guard in trial.guards:
            if not guard.passed:
                return f"Score set {trial.score_set} fails a check. {guard.detail}"
    if saving < _LEAST_SAVING:
        return f"It would save less than {_LEAST_SAVING:.0%} of the scan time."
    return gathered.missing and f"It holds for local tests only, but {gathered.missing}."


def _too_old(matrix: HitMatrix) -> str | None:
    """Held-out mail is as old as the rest, so no guard can show what newer spam would need."""
    is_old = np.median(matrix.received[matrix.is_spam]) < time.time() - _FRESH_SECONDS
    if not (is_old and protected.is_large(matrix)):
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
        flagged = totals(held_out, site.baseline, tuning) >= tuning.required_score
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
    hits = dict(zip(matrix.names, protected.distinct_hits(matrix), strict=True))
    rules = [
        TimedRule(n, times.by_rule.get(n, 0.0), hits.get(n, 0), n in removed, kept.get(n))
        for n in sorted(names)
    ]
    return sorted(rules, key=lambda rule: -rule.seconds)
