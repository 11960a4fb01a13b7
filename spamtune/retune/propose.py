"""Search, judge on later mail, run the guards, and put the proven score sets together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from spamtune.config.schema import Config
from spamtune.errors import UsageError
from spamtune.model.evidence import HitMatrix
from spamtune.model.held_out import HeldOut
from spamtune.model.mail import Label
from spamtune.model.outcome import Guard, Trial
from spamtune.model.tuning import SiteRules, Tuning
from spamtune.optimise.algorithms import NAMES
from spamtune.optimise.satrain import tokens_for
from spamtune.retune import judge
from spamtune.retune.assemble import assemble, choose, live_choices
from spamtune.retune.search import Searched, search
from spamtune.verdict import guards
from spamtune.verdict.autolearn import auto_learns
from spamtune.verdict.metrics import count_errors
from spamtune.verdict.scoring import totals

Searcher = Callable[[HitMatrix, SiteRules, Config], Searched]


@dataclass(frozen=True)
class Result:
    tuning: Tuning  # refitted on all the mail; fit to go live only where there is no `reason`
    reason: str | None  # why it is refused
    trials: tuple[Trial, ...] = ()
    held_out: HeldOut | None = None  # of the first score set
    teach: Mapping[str, Label] = field(default_factory=dict)


def check_algorithm(config: Config) -> None:
    if config.algorithm not in NAMES:
        raise UsageError(f"unknown algorithm {config.algorithm!r}; use one of {', '.join(NAMES)}")


def propose(
    site: SiteRules,
    matrices: Mapping[int, HitMatrix],
    config: Config,
    *,
    traffic: Mapping[int, HitMatrix] | None = None,
    has_every_set_in_use: bool = False,
    searcher: Searcher = search,
) -> Result:
    """The first of `matrices` decides. A second, its twin without Bayes, joins if it passes too."""
    check_algorithm(config)
    main, *twins = matrices
    if config.algorithm == "satrain":
        tokens_for("satrain", matrices[main])
    enough = guards.enough_mail(matrices[main])
    if not enough.passed:
        return Result(site.live, enough.detail)

    searched = {each: searcher(matrix, site, config) for each, matrix in matrices.items()}
    judged = {each: judge.held_out(found, site, config) for each, found in searched.items()}
    plain = matrices[twins[0] if twins else main]
    sense = guards.labels_make_sense(judged[main], totals(plain, site.baseline), plain.is_spam)
    case = _Case(site, config, searched, traffic or {}, (enough, sense))

    result = case.decide(judged)
    if has_every_set_in_use and all(trial.passed for trial in result.trials):
        level = judge.better_threshold(searched[main], list(judged.values()), site, config)
        if level != site.baseline.required_score:
            moved = case.decide(
                {n: replace(h, proposed_threshold=level) for n, h in judged.items()}
            )
            result = moved if all(trial.passed for trial in moved.trials) else result
    return _unless_up_to_date(result, searched[main].rounds[-1].train, site)


@dataclass(frozen=True)
class _Case:
    site: SiteRules
    config: Config
    searched: Mapping[int, Searched]
    traffic: Mapping[int, HitMatrix]
    about_the_mail: tuple[Guard, ...]

    def decide(self, judged: Mapping[int, HeldOut]) -> Result:
        """The twin goes first, since its scores drive auto-learning in the main set."""
        baseline, config = self.site.baseline, self.config
        choices = live_choices(self.site, config.pinned, config.generated_rules)
        trials: list[Trial] = []
        for score_set, held_out in reversed(list(judged.items())):
            front = self.searched[score_set].fronts[-1]
            choice = choose(front, baseline, score_set, config.ham_cost, config.max_fp_rate)
            tuning = assemble(baseline, choices | {score_set: choice}, held_out.proposed_threshold)
            trials.insert(0, self._trial(score_set, held_out, tuning))
            if trials[0].passed:
                choices[score_set] = choice
        reason = next((guard.detail for guard in trials[0].guards if not guard.passed), None)
        everything = self.searched[score_set].rounds[-1].matrix
        return Result(tuning, reason, tuple(trials), held_out, _to_teach(everything))

    def _trial(self, score_set: int, held_out: HeldOut, tuning: Tuning) -> Trial:
        site, config, searched = self.site, self.config, self.searched[score_set]
        labelled = searched.rounds[-1].train
        duplicates = searched.rounds[-1].matrix.duplicates[judge.held_out_rows(searched)]
        thresholds = [held_out.stock_threshold, held_out.live_threshold, *config.outside_thresholds]
        checks = [
            *self.about_the_mail,
            guards.beats_stock(held_out, duplicates, config.ham_cost),
            guards.good_mail_kept(held_out, config.ham_cost, config.max_fp_rate),
            *guards.holds_at(held_out, thresholds, config.ham_cost),
            *guards.none_rejected(held_out, config.reject_levels),
        ]
        if auto_learns(site.baseline):
            checks.append(guards.auto_learning(labelled, site, tuning))
        if score_set in self.traffic:
            checks.append(guards.live_traffic(self.traffic[score_set], labelled, site, tuning))
        return Trial(
            score_set,
            stock=count_errors(held_out.is_spam, held_out.stock >= held_out.stock_threshold),
            live=count_errors(held_out.is_spam, held_out.live >= held_out.live_threshold),
            proposed=count_errors(held_out.is_spam, held_out.proposed >= tuning.required_score),
            front=judge.operating_points(searched, held_out),
            guards=tuple(checks),
        )


def _unless_up_to_date(result: Result, labelled: HitMatrix, site: SiteRules) -> Result:
    guard = guards.worth_a_reload(labelled, site, result.tuning)
    first, *others = result.trials
    trials = (replace(first, guards=(*first.guards, guard)), *others)
    reason = result.reason or (None if guard.passed else guard.detail)
    return replace(result, trials=trials, reason=reason)


def _to_teach(matrix: HitMatrix) -> dict[str, Label]:
    counts = matrix.bayes_counts
    if counts is None or not counts.needs_teaching:
        return {}
    learned = zip(matrix.keys[counts.learned], matrix.is_spam[counts.learned], strict=True)
    return {key: Label.SPAM if is_spam else Label.HAM for key, is_spam in learned}
