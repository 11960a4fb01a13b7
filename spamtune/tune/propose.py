"""Weigh the labels, search each score set, and put together the changes that pass the guards."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from spamtune.config import Config
from spamtune.errors import UsageError
from spamtune.model import BAYES_BIT, Basis, Label, SiteRules, Trial, Tuning
from spamtune.optimise.algorithms import NAMES
from spamtune.optimise.linear import tokens_for
from spamtune.scoring.bayes import is_on
from spamtune.scoring.matrix import HeldOut, HitMatrix, Mask
from spamtune.scoring.totals import margins
from spamtune.siteconf.site import tuned_sets
from spamtune.tune import guards, labels, unseen
from spamtune.tune.judge import Option, better_threshold
from spamtune.tune.parameters import DEFAULTS, Parameters
from spamtune.tune.replay import Task
from spamtune.tune.search import Fronts, assemble, live_choices, search

Searcher = Callable[[Task], Fronts]
SeenBy = Callable[[HitMatrix], Mask]

_ADD_OR_VOUCH = "Add such mail or, if the site gets none, say so with --fair-sample."


@dataclass(frozen=True)
class Context:
    """What is known of the site besides its labelled mail."""

    reference: HitMatrix | None = None  # ordinary good mail from elsewhere
    traffic: Mapping[int, HitMatrix] = field(default_factory=dict)  # the plug-in's latest scans
    shares: Mapping[int, float] = field(default_factory=dict)  # of that traffic in each score set
    # Which of some mail the live scores were fitted to; None if they were chosen with another aim.
    seen_by_live: SeenBy | None = None
    has_every_set: bool = False  # the matrices cover each score set that the site can get into


@dataclass(frozen=True)
class Decision:
    tuning: Tuning  # refitted on all the mail; fit to go live only where there is no `reason`
    reason: str | None  # why it is refused
    matrix: HitMatrix  # of the first trial's score set, with its weak labels weighed
    trials: tuple[Trial, ...] = ()
    held_out: HeldOut | None = None  # of the first trial
    teach: Mapping[str, Label] = field(default_factory=dict)
    advice: tuple[str, ...] = ()


def check_algorithm(config: Config) -> None:
    if config.algorithm not in NAMES:
        raise UsageError(f"unknown algorithm {config.algorithm!r}; use one of {', '.join(NAMES)}")


def propose(
    site: SiteRules,
    matrices: Mapping[int, HitMatrix],
    config: Config,
    context: Context = Context(),
    *,
    searcher: Searcher = search,
    parameters: Parameters = DEFAULTS,
) -> Decision:
    """Each score set is judged alone. There is a proposal if one that will be in use passes."""
    check_algorithm(config)
    if config.algorithm == "satrain":
        tokens_for("satrain", next(iter(matrices.values())))
    with_traffic = {
        each: labels.with_unlabelled_traffic(matrix, context.traffic.get(each), parameters)
        for each, matrix in matrices.items()
    }
    matrices = weighed(site, with_traffic, parameters)
    checks = {each: guards.enough_mail(matrix, parameters) for each, matrix in matrices.items()}
    widest = max(matrices, key=lambda each: len(matrices[each]))
    if not checks[widest].passed:
        return Decision(site.live, checks[widest].detail, matrices[widest])

    case = _Case(site, matrices, config, context, searcher, parameters)
    options = {each: case.options(each) for each in matrices if checks[each].passed}
    decision, chosen = case.decide(options)
    is_proven = len(chosen) == len(matrices) and all(trial.passed for trial in decision.trials)
    may_move = context.has_every_set and not any(option.only_teaches for option in chosen)
    if may_move and is_proven and (level := better_threshold(chosen)):
        moved, _ = case.decide({o.score_set: [replace(o, threshold=level)] for o in chosen})
        if len(moved.trials) == len(chosen) and all(trial.passed for trial in moved.trials):
            return moved
    return decision


def weighed(
    site: SiteRules, matrices: Mapping[int, HitMatrix], parameters: Parameters = DEFAULTS
) -> dict[int, HitMatrix]:
    """The matrices with their likeliest labels, as the one with the most mail shows them."""
    widest = max(matrices.values(), key=lambda m: (len(m), not m.score_set & BAYES_BIT))
    if (widest.bases == Basis.PLACED).any():
        # Mail with no recorded verdict came before the plug-in, so the stock scores judged it.
        judged = labels.with_verdicts(widest, margins(widest, site.stock_rules) >= 0)
        live = margins(widest, site.stock_rules, site.live)
        widest = labels.weigh_weak_labels(judged, live, parameters)
        matrices = {each: labelled_as(widest, matrix) for each, matrix in matrices.items()}
    return {each: labels.with_volumes(matrix, parameters) for each, matrix in matrices.items()}


def labelled_as(model: HitMatrix, matrix: HitMatrix) -> HitMatrix:
    _, ours, theirs = np.intersect1d(matrix.keys, model.keys, return_indices=True)
    columns = {name: getattr(matrix, name).copy() for name in ("is_spam", "beliefs", "flagged")}
    for name, column in columns.items():
        column[ours] = getattr(model, name)[theirs]
    return replace(matrix, words=None, **columns)


@dataclass(frozen=True)
class _Case:
    site: SiteRules
    matrices: Mapping[int, HitMatrix]
    config: Config
    context: Context
    searcher: Searcher
    parameters: Parameters

    @cached_property
    def gaps(self) -> list[unseen.Gap]:
        traffic = max(self.context.traffic.values(), key=len, default=None)
        return unseen.find_gaps(
            self.matrices[min(self.matrices)],
            self.site.stock_rules,
            self.context.reference,
            traffic,
            is_fair_sample=self.config.folders.fair_sample,
            parameters=self.parameters,
        )

    def options(self, score_set: int) -> list[Option]:
        """The ways to change a score set, the most wanted first."""
        matrix = self.matrices[score_set]
        nothing, lessons = np.zeros(len(matrix), bool), self._lessons(matrix)
        if not lessons.any():
            return [self._option(matrix, nothing)] if self._is_on(score_set) else []
        taught = self._option(matrix, lessons)
        options = [taught, replace(taught, only_teaches=True)]
        if score_set not in tuned_sets(self.site):
            options.sort(key=self._cost)
        if self._is_on(score_set) and self.gaps and len(self.matrices) > 1:
            untaught = self._option(matrix, nothing)
            options.insert(0 if untaught.beats(taught) else len(options), untaught)
        return options

    def _cost(self, option: Option) -> float:
        held_out = option.held_out
        return guards.errors(held_out, held_out.margins("proposed")).cost(self.config.ham_cost)

    def _lessons(self, matrix: HitMatrix) -> Mask:
        """What Bayes would be taught: sure labels that are news to it, if they switch it on."""
        counts, rules = matrix.bayes_counts, self.site.stock_rules
        if counts is None or not counts.needs_teaching:
            return np.zeros(len(matrix), bool)
        lessons = counts.learned & (matrix.beliefs == 1) & ~counts.known(matrix.is_spam)
        return np.asarray(lessons & is_on(matrix, rules, lessons))

    def _twin(self, score_set: int) -> HitMatrix:
        """The same messages without Bayes; failing that, with it."""
        matrix = self.matrices[score_set]
        twin = self.matrices.get(score_set & ~BAYES_BIT, matrix)
        if np.array_equal(twin.keys, matrix.keys):
            return twin
        rows = np.flatnonzero(np.isin(twin.keys, matrix.keys))
        return twin.take(rows) if np.array_equal(twin.keys[rows], matrix.keys) else matrix

    def _is_on(self, score_set: int) -> bool:
        """Whether the site can be in this set today, as far as Bayes goes."""
        return not score_set & BAYES_BIT or is_on(self.matrices[score_set], self.site.stock_rules)

    def _is_in_use(self, score_set: int) -> bool:
        if self.context.shares.get(score_set):
            return True
        with_bayes = score_set | BAYES_BIT
        has_moved_up = with_bayes in self.matrices and self._is_on(with_bayes)
        return has_moved_up == bool(score_set & BAYES_BIT)

    def _option(self, matrix: HitMatrix, lessons: Mask) -> Option:
        score_set, parameters, seen = matrix.score_set, self.parameters, self.context.seen_by_live
        is_new = None if seen is None else ~seen(matrix)
        if is_new is not None:
            # The last round learns from half of what is new, and meets the other half.
            *cuts, last = parameters.cuts
            last = np.clip(1 - is_new.mean() / 2, last, parameters.latest_cut)
            parameters = (
                replace(parameters, cuts=(*cuts, float(last))) if is_new.any() else parameters
            )
        is_bayes_on = self._is_on(score_set)
        safeguards = unseen.safeguards(
            self.gaps,
            self.site,
            score_set,
            teaches=bool(lessons.any()),
            is_bayes_on=is_bayes_on,
            parameters=parameters,
        )
        task = Task(self.site, matrix, self.config, lessons, safeguards, parameters)
        traffic = self.context.traffic.get(score_set)
        return Option(self.searcher(task), self._twin(score_set), is_bayes_on, traffic, is_new)

    def decide(self, options: Mapping[int, Sequence[Option]]) -> tuple[Decision, list[Option]]:
        """The set without Bayes goes first, since its scores drive auto-learning in the other."""
        rules, config = self.site.stock_rules, self.config
        choices = live_choices(self.site, config.pinned, config.generated_rules)
        results: dict[int, tuple[Option, Trial, Tuning]] = {}
        for score_set in sorted(options):
            attempts = []
            for option in options[score_set]:
                changes = {} if option.only_teaches else {score_set: option.scores()}
                tuning = assemble(rules, choices | changes, option.required_score)
                attempts.append((option, option.trial(tuning), tuning))
                if attempts[-1][1].passed and not self._is_outdone(option, results):
                    choices |= changes
                    results[score_set] = attempts[-1]
                    break
            else:
                if failed := [attempt for attempt in attempts if not attempt[1].passed]:
                    results[score_set] = failed[0]

        def rank(score_set: int) -> tuple[bool, bool]:
            option, trial, _ = results[score_set]
            counts = self._is_in_use(score_set) or bool(option.task.lessons.any())
            return not (counts and trial.passed), not counts

        order = sorted((each for each in options if each in results), key=rank)
        first, trial, tuning = results[order[0]]
        chosen = [results[each][0] for each in order if results[each][1].passed]
        if trial.passed:
            tuning = assemble(rules, choices, first.required_score)
        decision = Decision(
            tuning,
            self._reason(trial),
            first.task.matrix,
            tuple(results[each][1] for each in order),
            first.explained,
            {key: label for option in chosen for key, label in _to_teach(option)},
            tuple(self._advice(first.task.matrix)),
        )
        return decision, chosen

    def _is_outdone(
        self, option: Option, results: Mapping[int, tuple[Option, Trial, Tuning]]
    ) -> bool:
        """Whether a site whose Bayes is off does better to leave it so."""
        if option.is_bayes_on or not (twin := results.get(option.score_set & ~BAYES_BIT)):
            return False
        return twin[1].passed and twin[0].beats(option)

    def _reason(self, trial: Trial) -> str | None:
        failed = {guard.name: guard.detail for guard in trial.guards if not guard.passed}
        if not failed:
            return None
        is_sound = "labels make sense" not in failed and trial.score_set in tuned_sets(self.site)
        if is_sound and "worth a reload" in failed:
            return failed["worth a reload"]
        name, detail = next(iter(failed.items()))
        if self.gaps and name in ("beats the stock scores", "unseen good mail kept"):
            why = "" if name.startswith("unseen") else f" {self._held_back}"
            return f"{detail}{why} {_ADD_OR_VOUCH}"
        return detail

    @property
    def _held_back(self) -> str:
        kinds = "; ".join(dict.fromkeys(gap.description for gap in self.gaps))
        return (
            f"The scores are held back to protect good mail that your labelled mail lacks: {kinds}."
        )

    def _advice(self, matrix: HitMatrix) -> Iterator[str]:
        if self.gaps:
            yield f"{self._held_back} {_ADD_OR_VOUCH}"
        yield from unseen.advice(matrix, self.site.stock_rules, self.parameters)


def _to_teach(option: Option) -> Iterator[tuple[str, Label]]:
    matrix, lessons = option.task.matrix, option.task.lessons
    for key, is_spam in zip(matrix.keys[lessons], matrix.is_spam[lessons], strict=True):
        yield key, Label.SPAM if is_spam else Label.HAM
