"""Meet each round's pick with the mail that came after it."""

import numpy as np

from spamtune.config.schema import Config
from spamtune.model.evidence import Floats, Ints
from spamtune.model.held_out import HeldOut
from spamtune.model.outcome import OperatingPoint
from spamtune.model.policy import threshold_range
from spamtune.model.tuning import SiteRules, Tuning
from spamtune.retune.assemble import assemble, choose
from spamtune.retune.search import Searched
from spamtune.verdict.chance import chance_of_gain
from spamtune.verdict.guards import LEAST_CONFIDENCE, costs
from spamtune.verdict.metrics import count_errors
from spamtune.verdict.scoring import totals

HAM_COSTS_SHOWN = (1, 3, 9, 30, 100)
_THRESHOLD_STEP = 0.5


def held_out_rows(searched: Searched) -> Ints:
    return np.concatenate([each.later_rows for each in searched.rounds])


def held_out(searched: Searched, site: SiteRules, config: Config) -> HeldOut:
    matrix, rows = searched.rounds[0].matrix, held_out_rows(searched)
    threshold = site.baseline.required_score

    def under(tuning: Tuning | None) -> Floats:
        # With all that Bayes could have learned, even where the search teaches it less.
        return np.concatenate(
            [totals((r.fully_taught or r).later, site.baseline, tuning) for r in searched.rounds]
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


def operating_points(searched: Searched, judged: HeldOut) -> tuple[OperatingPoint, ...]:
    flagged = {c: _proposed(searched, c, None) >= judged.stock_threshold for c in HAM_COSTS_SHOWN}
    return tuple(OperatingPoint(c, count_errors(judged.is_spam, f)) for c, f in flagged.items())


def better_threshold(
    searched: Searched, judged: list[HeldOut], site: SiteRules, config: Config
) -> float:
    """Choose on the earlier half of the held-out mail; move if every set's later half agrees."""
    own = site.baseline.required_score
    low, high = threshold_range(site.baseline, config.required_score_range)
    levels = [own, *np.arange(low, high + 1e-9, _THRESHOLD_STEP).round(3).tolist()]
    first_half = sum(len(r.later_rows) for r in searched.rounds[: len(searched.rounds) // 2])
    groups = searched.rounds[0].matrix.duplicates[held_out_rows(searched)][first_half:]

    def cost(each: HeldOut, level: float) -> Floats:
        return costs(each.is_spam, each.proposed >= level, config.ham_cost)

    best: float = min(levels, key=lambda level: cost(judged[0], level)[:first_half].sum())
    gains = [(cost(each, own) - cost(each, best))[first_half:] for each in judged]
    wins = all(chance_of_gain(gain, groups, config.ham_cost) >= LEAST_CONFIDENCE for gain in gains)
    return best if wins else own


def _proposed(searched: Searched, ham_cost: float, max_fp_rate: float | None) -> Floats:
    parts = []
    for each, front in zip(searched.rounds[:-1], searched.fronts, strict=False):
        baseline, score_set = each.baseline, each.matrix.score_set
        choice = choose(front, baseline, score_set, ham_cost, max_fp_rate)
        tuning = assemble(baseline, {score_set: choice}, baseline.required_score)
        parts.append(totals(each.later, baseline, tuning))
    return np.concatenate(parts)
