"""From the searches to a proposal, or to the reason why there is none."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from spamtune.config import Config
from spamtune.errors import UsageError
from spamtune.model import Guard, Label, OperatingPoint, SiteRules, Trial, Tuning
from spamtune.optimise.algorithms import NAMES
from spamtune.optimise.satrain import tokens_for
from spamtune.scoring.matrix import Floats, HeldOut, HitMatrix, Ints
from spamtune.scoring.metrics import chance_of_gain, count_errors
from spamtune.scoring.totals import auto_learns, totals
from spamtune.siteconf.policy import threshold_range
from spamtune.tune import guards
from spamtune.tune.guards import LEAST_CONFIDENCE, costs
from spamtune.tune.search import Fronts, assemble, choose, live_choices, search

# --- Meet each round's pick with the mail that came after it.

HAM_COSTS_SHOWN = (1, 3, 9, 30, 100)
_THRESHOLD_STEP = 0.5


def held_out_rows(searched: Fronts) -> Ints:
    return np.concatenate([each.later_rows for each in searched.rounds])


def held_out(searched: Fronts, site: SiteRules, config: Config) -> HeldOut:
    matrix, rows = searched.rounds[0].matrix, held_out_rows(searched)
    threshold = site.stock_rules.required_score

    def under(tuning: Tuning | None) -> Floats:
        # With all that Bayes could have learned, even where the search teaches it less.
        return np.concatenate(
            [totals((r.fully_taught or r).later, site.stock_rules, tuning) for r in searched.rounds]
        )

    return HeldOut(
        keys=matrix.keys[rows].tolist(),
        mailboxes=matrix.mailboxes[rows].tolist(),
        is_spam=matrix.is_spam[rows],
        received=matrix.received[rows],
        stock=under(None),
        live=under(site.live),
        proposed=_proposed(searched, config.ham_cost, config.max_fp_rate),
        stock_threshold=threshold,
        live_threshold=site.live.required_score,
        proposed_threshold=threshold,
    )


def operating_points(searched: Fronts, judged: HeldOut) -> tuple[OperatingPoint, ...]:
    flagged = {c: _proposed(searched, c, None) >= judged.stock_threshold for c in HAM_COSTS_SHOWN}
    return tuple(OperatingPoint(c, count_errors(judged.is_spam, f)) for c, f in flagged.items())


def better_threshold(
    searched: Fronts, judged: list[HeldOut], site: SiteRules, config: Config
) -> float:
    """Choose on the earlier half of the held-out mail; move if every set's later half agrees."""
    own = site.stock_rules.required_score
    low, high = threshold_range(site.stock_rules, config.required_score_range)
    levels = [own, *np.arange(low, high + 1e-9, _THRESHOLD_STEP).round(3).tolist()]
    first_half = sum(len(r.later_rows) for r in searched.rounds[: len(searched.rounds) // 2])
    groups = searched.rounds[0].matrix.duplicates[held_out_rows(searched)][first_half:]

    def cost(each: HeldOut, level: float) -> Floats:
        return costs(each.is_spam, each.proposed >= level, config.ham_cost)

    best: float = min(levels, key=lambda level: cost(judged[0], level)[:first_half].sum())
    gains = [(cost(each, own) - cost(each, best))[first_half:] for each in judged]
    wins = all(chance_of_gain(gain, groups, config.ham_cost) >= LEAST_CONFIDENCE for gain in gains)
    return best if wins else own


def _proposed(searched: Fronts, ham_cost: float, max_fp_rate: float | None) -> Floats:
    parts = []
    for each, front in zip(searched.rounds[:-1], searched.fronts, strict=False):
        stock_rules, score_set = each.stock_rules, each.matrix.score_set
        choice = choose(front, stock_rules, score_set, ham_cost, max_fp_rate)
        tuning = assemble(stock_rules, {score_set: choice}, stock_rules.required_score)
        parts.append(totals(each.later, stock_rules, tuning))
    return np.concatenate(parts)


# --- Search, judge on later mail, run the guards, and put the proven score sets together.

Searcher = Callable[[HitMatrix, SiteRules, Config], Fronts]


@dataclass(frozen=True)
class Decision:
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
) -> Decision:
    """The first of `matrices` decides. A second, its twin without Bayes, joins if it passes too."""
    check_algorithm(config)
    main, *twins = matrices
    if config.algorithm == "satrain":
        tokens_for("satrain", matrices[main])
    enough = guards.enough_mail(matrices[main])
    if not enough.passed:
        return Decision(site.live, enough.detail)

    searched = {each: searcher(matrix, site, config) for each, matrix in matrices.items()}
    judged = {each: held_out(found, site, config) for each, found in searched.items()}
    plain = matrices[twins[0] if twins else main]
    sense = guards.labels_make_sense(judged[main], totals(plain, site.stock_rules), plain.is_spam)
    case = _Case(site, config, searched, traffic or {}, (enough, sense))

    result = case.decide(judged)
    if has_every_set_in_use and all(trial.passed for trial in result.trials):
        level = better_threshold(searched[main], list(judged.values()), site, config)
        if level != site.stock_rules.required_score:
            moved = case.decide(
                {n: replace(h, proposed_threshold=level) for n, h in judged.items()}
            )
            result = moved if all(trial.passed for trial in moved.trials) else result
    return _unless_up_to_date(result, searched[main].rounds[-1].train, site)


@dataclass(frozen=True)
class _Case:
    site: SiteRules
    config: Config
    searched: Mapping[int, Fronts]
    traffic: Mapping[int, HitMatrix]
    about_the_mail: tuple[Guard, ...]

    def decide(self, judged: Mapping[int, HeldOut]) -> Decision:
        """The twin goes first, since its scores drive auto-learning in the main set."""
        stock_rules, config = self.site.stock_rules, self.config
        choices = live_choices(self.site, config.pinned, config.generated_rules)
        trials: list[Trial] = []
        for score_set, held_out in reversed(list(judged.items())):
            front = self.searched[score_set].fronts[-1]
            choice = choose(front, stock_rules, score_set, config.ham_cost, config.max_fp_rate)
            tuning = assemble(
                stock_rules, choices | {score_set: choice}, held_out.proposed_threshold
            )
            trials.insert(0, self._trial(score_set, held_out, tuning))
            if trials[0].passed:
                choices[score_set] = choice
        reason = next((guard.detail for guard in trials[0].guards if not guard.passed), None)
        everything = self.searched[score_set].rounds[-1].matrix
        return Decision(tuning, reason, tuple(trials), held_out, _to_teach(everything))

    def _trial(self, score_set: int, held_out: HeldOut, tuning: Tuning) -> Trial:
        site, config, searched = self.site, self.config, self.searched[score_set]
        labelled = searched.rounds[-1].train
        duplicates = searched.rounds[-1].matrix.duplicates[held_out_rows(searched)]
        thresholds = [held_out.stock_threshold, held_out.live_threshold, *config.outside_thresholds]
        checks = [
            *self.about_the_mail,
            guards.beats_stock(held_out, duplicates, config.ham_cost),
            guards.good_mail_kept(held_out, config.ham_cost, config.max_fp_rate),
            *guards.holds_at(held_out, thresholds, config.ham_cost),
            *guards.none_rejected(held_out, config.reject_levels),
        ]
        if auto_learns(site.stock_rules):
            checks.append(guards.auto_learning(labelled, site, tuning))
        if score_set in self.traffic:
            checks.append(guards.live_traffic(self.traffic[score_set], labelled, site, tuning))
        return Trial(
            score_set,
            stock=count_errors(held_out.is_spam, held_out.stock >= held_out.stock_threshold),
            live=count_errors(held_out.is_spam, held_out.live >= held_out.live_threshold),
            proposed=count_errors(held_out.is_spam, held_out.proposed >= tuning.required_score),
            front=operating_points(searched, held_out),
            guards=tuple(checks),
        )


def _unless_up_to_date(result: Decision, labelled: HitMatrix, site: SiteRules) -> Decision:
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
