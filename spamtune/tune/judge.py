"""Meet each round's pick with the mail that came after it, and put the result to the guards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from spamtune.model import Guard, OperatingPoint, Trial, Tuning
from spamtune.scoring.matrix import Floats, HeldOut, HitMatrix, Ints, Mask
from spamtune.scoring.metrics import area_under_curve
from spamtune.scoring.totals import auto_learns, points_by_rule, totals
from spamtune.siteconf.policy import threshold_range
from spamtune.siteconf.site import tuned_sets
from spamtune.tune import guards
from spamtune.tune.labels import has_only_corrections, misfiling_discount
from spamtune.tune.replay import Task
from spamtune.tune.search import Fronts, SetScores, assemble, choose


@dataclass(frozen=True, eq=False)
class Option:
    """One change that could be made to a score set, with its results on later mail."""

    search: Fronts
    plain: HitMatrix  # the same mail without Bayes, where that is to be had
    is_bayes_on: bool  # today; if not, `plain` is what the site runs
    traffic: HitMatrix | None
    new_to_live: Mask | None  # the mail that the live scores were not fitted to, if they must lose
    only_teaches: bool = False  # the live scores stay
    threshold: float | None = None  # another `required_score` than the site's own

    @property
    def task(self) -> Task:
        return self.search.rounds[-1].task

    @property
    def score_set(self) -> int:
        return self.task.matrix.score_set

    @cached_property
    def rows(self) -> Ints:
        return np.concatenate([each.later_rows for each in self.search.rounds])

    @property
    def duplicates(self) -> Ints:
        return self.task.matrix.duplicates[self.rows]

    @property
    def required_score(self) -> float:
        site = self.task.site
        own = site.live if self.only_teaches else site.stock_rules
        return self.threshold or own.required_score

    def scores(self) -> SetScores:
        """Refitted on all the mail."""
        config, rules = self.task.config, self.task.site.stock_rules
        front = self.search.fronts[-1]
        return choose(front, rules, self.score_set, config.ham_cost, config.max_fp_rate)

    @cached_property
    def held_out(self) -> HeldOut:
        """Stock and live totals are with Bayes as it is today: teaching is part of the change."""
        site, config, matrix, rows = self.task.site, self.task.config, self.task.matrix, self.rows
        today = self._today
        return HeldOut(
            keys=matrix.keys[rows].tolist(),
            mailboxes=matrix.mailboxes[rows].tolist(),
            is_spam=matrix.is_spam[rows],
            received=matrix.received[rows],
            stock=np.concatenate([totals(mail, site.stock_rules) for mail in today]),
            live=np.concatenate([totals(mail, site.stock_rules, site.live) for mail in today]),
            proposed=self._totals(config.ham_cost, config.max_fp_rate),
            stock_threshold=site.stock_rules.required_score,
            live_threshold=site.live.required_score,
            proposed_threshold=self.required_score,
            thresholds=matrix.thresholds[rows],
            beliefs=matrix.beliefs[rows],
            weights=matrix.weights[rows],
        )

    @property
    def explained(self) -> HeldOut:
        """`held_out`, with the rules behind each verdict that changes."""
        site, config, held_out = self.task.site, self.task.config, self.held_out
        changed = set(compress(held_out.keys, held_out.is_changed))

        def points(mail: HitMatrix, tuning: Tuning) -> Iterator[dict[str, float]]:
            rows = [row for row, key in enumerate(mail.keys) if key in changed]
            return points_by_rule(mail.take(rows), site.stock_rules, tuning)

        before = (each for mail in self._today for each in points(mail, site.live))
        picks = self._picks(config.ham_cost, config.max_fp_rate)
        after = (each for pick in picks for each in points(*pick))
        keys = (key for key in held_out.keys if key in changed)
        return replace(held_out, points={k: p for k, *p in zip(keys, before, after, strict=True)})

    @cached_property
    def _today(self) -> list[HitMatrix]:
        if not self.is_bayes_on and self.plain.score_set != self.score_set:
            return [self.plain.take(self.rows)]
        return [each.later_untaught for each in self.search.rounds]

    def _totals(self, ham_cost: float, max_fp_rate: float | None) -> Floats:
        rules, picks = self.task.site.stock_rules, self._picks(ham_cost, max_fp_rate)
        return np.concatenate([totals(mail, rules, tuning) for mail, tuning in picks])

    def _picks(
        self, ham_cost: float, max_fp_rate: float | None
    ) -> Iterator[tuple[HitMatrix, Tuning]]:
        """Each round's later mail, and the scores that it meets."""
        site = self.task.site
        rules, tuning = site.stock_rules, site.live
        for each, front in zip(self.search.rounds[:-1], self.search.fronts, strict=False):
            if not self.only_teaches:
                scores = choose(front, rules, self.score_set, ham_cost, max_fp_rate)
                tuning = assemble(rules, {self.score_set: scores}, rules.required_score)
            yield each.later, tuning

    def beats(self, other: "Option") -> bool:
        """Whether it does better than `other` on the same mail, beyond chance."""
        before, after = (each.held_out.margins("proposed") for each in (other, self))
        return self.is_better(before, after)

    def is_better(self, before: Floats, after: Floats, rows: Mask | float = 1.0) -> bool:
        ham_cost, parameters = self.task.config.ham_cost, self.task.parameters
        chance = guards.chance_that_better(
            self.held_out, before, after, self.duplicates, ham_cost, parameters, rows
        )
        return chance >= parameters.least_confidence

    def trial(self, tuning: Tuning) -> Trial:
        """`tuning` is the whole block, since the set without Bayes drives auto-learning."""
        held_out = self.held_out
        return Trial(
            self.score_set,
            stock=guards.errors(held_out, held_out.margins("stock")),
            live=guards.errors(held_out, held_out.margins("live")),
            proposed=guards.errors(held_out, held_out.margins("proposed")),
            front=() if self.only_teaches else self._operating_points,
            guards=tuple(self._guards(tuning)),
        )

    @cached_property
    def _operating_points(self) -> tuple[OperatingPoint, ...]:
        def at(ham_cost: float) -> OperatingPoint:
            picked = replace(self.held_out, proposed=self._totals(ham_cost, None))
            return OperatingPoint(ham_cost, guards.errors(picked, picked.margins("proposed")))

        return tuple(map(at, self.task.parameters.ham_costs_shown))

    def _guards(self, tuning: Tuning) -> list[Guard]:
        task, held_out, labelled = self.task, self.held_out, self.search.rounds[-1].train
        site, config, parameters = task.site, task.config, task.parameters
        stock = totals(self.plain, site.stock_rules)
        # Corrections are the stock scores' mistakes, so those rank them the wrong way round.
        is_fair = not has_only_corrections(self.plain, parameters)
        ranking = area_under_curve(self.plain.is_spam, stock) if is_fair else None
        discount = misfiling_discount(task.matrix, stock, parameters)[self.rows]
        levels = [held_out.stock_threshold, held_out.live_threshold, *config.outside_thresholds]
        checks = [
            guards.enough_mail(task.matrix, parameters),
            guards.labels_make_sense(held_out, ranking, parameters),
            guards.beats_stock(held_out, self.duplicates, config.ham_cost, discount, parameters),
        ]
        if (is_new := self._rows_against_live()) is not None:
            checks.append(
                guards.beats_live(held_out, self.duplicates, config.ham_cost, is_new, parameters)
            )
        checks.append(guards.good_mail_kept(held_out, config.ham_cost, config.max_fp_rate))
        if task.safeguards:
            checks.append(guards.unseen_mail_kept(task.safeguards, site, tuning, parameters))
        checks += guards.holds_at(held_out, levels, config.ham_cost)
        checks += guards.none_rejected(held_out, config.reject_levels)
        if auto_learns(site.stock_rules):
            checks.append(guards.auto_learning(labelled, site, tuning))
        if self.traffic:
            checks.append(guards.live_traffic(self.traffic, labelled, site, tuning, parameters))
        if not task.lessons.any():
            checks.append(guards.worth_a_reload(labelled, site, tuning, parameters))
        elif not self.only_teaches:
            checks.append(self._safe_to_roll_back())
        return checks

    def _safe_to_roll_back(self) -> Guard:
        """Teaching outlasts the scores, so the live ones must bear it too."""
        site, held_out = self.task.site, self.held_out
        taught = [totals(each.later, site.stock_rules, site.live) for each in self.search.rounds]
        today, then = (
            held_out.margins("live"),
            replace(held_out, live=np.concatenate(taught)).margins("live"),
        )
        old, new = (
            guards.errors(held_out, m).cost(self.task.config.ham_cost) for m in (today, then)
        )
        detail = (
            f"After a rollback, with Bayes still taught, the errors would cost {new:,g}, "
            f"against {old:,g} today."
        )
        return Guard("safe to roll back", not self.is_better(then, today), detail)

    def _rows_against_live(self) -> Mask | None:
        """The held-out mail that is new to the live scores, in rounds that had more than they."""
        today = self.score_set if self.is_bayes_on else self.plain.score_set
        if today not in tuned_sets(self.task.site):
            return None
        if self.only_teaches:
            return np.ones(len(self.rows), bool)
        if (is_new := self.new_to_live) is None:
            return None
        rounds = self.search.rounds
        return np.concatenate([is_new[r.later_rows] & is_new[r.is_earlier].any() for r in rounds])


def better_threshold(options: Sequence[Option]) -> float | None:
    """Choose on the earlier half of the held-out mail; move if every set's later half agrees."""
    first = options[0]
    config, rules = first.task.config, first.task.site.stock_rules
    low, high = threshold_range(rules, config.required_score_range)
    steps = np.arange(low, high + 1e-9, first.task.parameters.threshold_step).round(3).tolist()

    def is_later(option: Option) -> Mask:
        rounds = option.search.rounds
        earlier = sum(len(each.later_rows) for each in rounds[: len(rounds) // 2])
        return np.arange(len(option.rows)) >= earlier

    def margins_at(option: Option, level: float) -> Floats:
        return replace(option.held_out, proposed_threshold=level).margins("proposed")

    def early_cost(level: float) -> float:
        flagged = margins_at(first, level) >= 0
        return float(
            guards.costs(first.held_out.is_spam, flagged, config.ham_cost) @ ~is_later(first)
        )

    own = rules.required_score
    best: float = min([own, *steps], key=early_cost)
    wins = all(o.is_better(margins_at(o, own), margins_at(o, best), is_later(o)) for o in options)
    return best if wins else None
