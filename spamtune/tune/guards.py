"""The checks that a proposal must pass. Each says in a sentence what it found."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from spamtune.model import Errors, Guard, SiteRules, Tuning
from spamtune.output import counted
from spamtune.scoring.matrix import Floats, HeldOut, HitMatrix, Ints, Mask
from spamtune.scoring.metrics import (
    area_under_curve,
    chance_of_gain,
    cost_holds,
    count_errors,
    errors_at,
    ham_holds,
    interval,
    learning_holds,
)
from spamtune.scoring.totals import margins, mislearned
from spamtune.tune.labels import ham_emphasis
from spamtune.tune.parameters import DEFAULTS, Parameters
from spamtune.tune.unseen import Safeguard, risk_under

_WITH_STOCK = "with the stock scores"


def enough_mail(matrix: HitMatrix, parameters: Parameters = DEFAULTS) -> Guard:
    needs = []
    fewest, spams = parameters.least_messages, matrix.is_spam.sum()
    least_ham = np.clip(spams // parameters.spam_for_each_ham, fewest, parameters.ample_ham)
    classes = (("good message", ~matrix.is_spam, least_ham), ("spam", matrix.is_spam, fewest))
    for noun, members, least in classes:
        distinct = len(np.unique(matrix.duplicates[members]))
        if (more := int(least - members.sum())) > 0:
            needs.append(counted(more, f"more {noun}"))
        elif (more := parameters.least_distinct - distinct) > 0:
            needs.append(f"{counted(more, f'more {noun}')} unlike the others")
    have = f"{(~matrix.is_spam).sum():,} good messages and {spams:,} spams"
    detail = f"There are {have}; label {' and '.join(needs)}." if needs else f"There are {have}."
    return Guard("enough mail", not needs, detail)


def labels_make_sense(
    held_out: HeldOut, stock_ranking: float | None, parameters: Parameters = DEFAULTS
) -> Guard:
    """Bayes learns swapped labels as readily as right ones, so the other rules are asked too."""
    name = "labels make sense"
    if stock_ranking is not None and stock_ranking < parameters.swapped_ranking:
        return Guard(name, False, "The good mail scores higher than the spam: are they swapped?")
    ranking = area_under_curve(held_out.is_spam, held_out.proposed) or 0
    detail = f"A spam outscores a good message {ranking:.1%} of the time."
    if ranking < parameters.least_ranking:
        detail += " The rules cannot tell the two apart; check the labels with `spamtune review`."
    return Guard(name, ranking >= parameters.least_ranking, detail)


def costs(is_spam: Mask, flagged: Mask | Floats, ham_cost: float) -> Floats:
    return np.where(is_spam, 1.0 - flagged, ham_cost * flagged)


def errors(held_out: HeldOut, margins: Floats) -> Errors:
    return count_errors(held_out.is_spam, margins >= 0)


def chance_that_better(
    held_out: HeldOut,
    before: Floats,
    after: Floats,
    duplicates: Ints,
    ham_cost: float,
    parameters: Parameters = DEFAULTS,
    weights: Floats | Mask | float = 1.0,
) -> float:
    """How sure it is that the margins `after` cost less on other mail too; 0 if not on this mail.

    So few good messages are lost that their bare count says little; how many came within a point
    of it says much more. A weak label counts each way by its chance of being right.
    """
    is_spam, beliefs = held_out.is_spam, held_out.beliefs
    emphasis = ham_emphasis(is_spam)
    weights = weights * held_out.weights

    def gain(old: Mask | Floats, new: Mask | Floats) -> Floats:
        if_right, if_wrong = (
            costs(label, old, ham_cost * emphasis) - costs(label, new, ham_cost * emphasis)
            for label in (is_spam, ~is_spam)
        )
        return weights * (beliefs * if_right + (1 - beliefs) * if_wrong)

    if gain(before >= 0, after >= 0).sum() <= 0:
        return 0.0
    old, new = (np.clip(0.5 + m / parameters.near_miss / 2, 0, 1) for m in (before, after))
    return chance_of_gain(gain(old, new), duplicates, ham_cost * emphasis)


def beats_stock(
    held_out: HeldOut,
    duplicates: Ints,
    ham_cost: float,
    misfiling_discount: Floats | float = 1.0,
    parameters: Parameters = DEFAULTS,
) -> Guard:
    """The gain must also stand without the labels that the stock scores put in doubt."""
    before, after = held_out.margins("stock"), held_out.margins("proposed")
    confidence = min(
        chance_that_better(held_out, before, after, duplicates, ham_cost, parameters, weights)
        for weights in (1.0, misfiling_discount)
    )
    old, new = (errors(held_out, each).cost(ham_cost) for each in (before, after))
    detail = f"On held-out mail the errors cost {new:,g}, against {old:,g} {_WITH_STOCK}"
    return _gain("beats the stock scores", confidence, new < old, detail, parameters)


def beats_live(
    held_out: HeldOut, duplicates: Ints, ham_cost: float, is_new: Mask, parameters: Parameters
) -> Guard:
    """The live scores were fitted to much of the held-out mail, so what is new to them decides.

    They lose too if they cannot win even on the mail that they know.
    """
    before, after = held_out.margins("live"), held_out.margins("proposed")
    on_new, on_all = (
        chance_that_better(held_out, before, after, duplicates, ham_cost, parameters, weights)
        for weights in (is_new, 1.0)
    )
    rows = np.ones_like(is_new) if on_all > on_new else is_new
    old, new = (
        count_errors(held_out.is_spam[rows], each[rows] >= 0).cost(ham_cost)
        for each in (before, after)
    )
    name = "beats the live scores"
    if not rows.any():
        return Guard(name, False, "The live scores are up to date: there is too little new mail.")
    which = "" if rows.all() else " new to the live scores"
    detail = (
        f"On {counted(int(rows.sum()), 'held-out message')}{which} the errors cost {new:,g}, "
        f"against {old:,g} today"
    )
    return _gain(name, max(on_new, on_all), new < old, detail, parameters)


def _gain(
    name: str, confidence: float, is_less: bool, detail: str, parameters: Parameters
) -> Guard:
    if confidence >= parameters.least_confidence:
        return Guard(name, True, f"{detail}: a gain beyond chance.")
    if is_less:
        ending = "a gain that could be chance. More labelled mail may prove it."
        return Guard(name, False, f"{detail}: {ending}")
    return Guard(name, False, f"{detail}: nothing better was found.")


def good_mail_kept(held_out: HeldOut, ham_cost: float, max_fp_rate: float | None) -> Guard:
    before = errors(held_out, held_out.margins("stock"))
    after = errors(held_out, held_out.margins("proposed"))
    detail = (
        f"{after.false_positives:,} of {counted(after.ham, 'good message')} would be lost, "
        f"against {before.false_positives:,} {_WITH_STOCK}"
    )
    if max_fp_rate is not None and after.false_positives > max_fp_rate * after.ham:
        return Guard("good mail kept", False, f"{detail}: more than max_fp_rate {max_fp_rate:g}.")
    rises = after.false_positives > before.false_positives
    if rises and after.cost(ham_cost) > before.cost(ham_cost):
        return Guard("good mail kept", False, f"{detail}: the extra spam caught is not worth that.")
    return Guard("good mail kept", True, f"{detail}.")


def unseen_mail_kept(
    safeguards: Sequence[Safeguard], site: SiteRules, tuning: Tuning, parameters: Parameters
) -> Guard:
    def is_harmed(each: Safeguard) -> bool:
        risk = risk_under(each.stand_ins, site.stock_rules, tuning, parameters)
        return risk > each.most_risk + parameters.risk_allowance / 2  # scores are rounded

    harmed = [each for each in safeguards if is_harmed(each)]
    kinds = "; ".join(dict.fromkeys(each.description for each in harmed or safeguards))
    outcome = "would be at more risk" if harmed else "are at no more risk"
    detail = f"The kinds of good mail that are missing from your labelled mail {outcome}: {kinds}."
    return Guard("unseen good mail kept", not harmed, detail)


def holds_at(held_out: HeldOut, thresholds: Iterable[float], ham_cost: float) -> list[Guard]:
    return [
        cost_holds(level, *_errors_at(level, held_out), ham_cost, against=_WITH_STOCK)
        for level in sorted(set(thresholds) - {held_out.proposed_threshold})
    ]


def none_rejected(held_out: HeldOut, levels: Iterable[float]) -> list[Guard]:
    return [
        ham_holds(level, *_errors_at(level, held_out), against=_WITH_STOCK)
        for level in sorted(set(levels))
    ]


def _errors_at(level: float, held_out: HeldOut) -> tuple[Errors, Errors]:
    return errors_at(level, held_out.is_spam, held_out.stock, held_out.proposed)


def auto_learning(matrix: HitMatrix, site: SiteRules, tuning: Tuning) -> Guard:
    stock = Tuning(site.stock_rules.required_score)
    before, after = (mislearned(matrix, site.stock_rules, t) for t in (stock, tuning))
    return learning_holds(before, after, against=_WITH_STOCK)


def live_traffic(
    traffic: HitMatrix,
    labelled: HitMatrix,
    site: SiteRules,
    tuning: Tuning,
    parameters: Parameters = DEFAULTS,
) -> Guard:
    """Far more newly flagged mail than the labels predict is good mail that nobody labelled."""
    flagged, newly = _flagged_now_and_newly(traffic, site, tuning)
    known_flagged, known_newly = _flagged_now_and_newly(labelled, site, tuning)
    is_spam = labelled.is_spam
    caught = int((known_flagged & is_spam).sum())
    # Labelled mail is seldom a fair sample, so the spam in the traffic is reckoned from what
    # the live scores catch of it.
    spam_share = is_spam.mean()
    if caught >= parameters.least_caught:
        spam_share = min(flagged.mean() * is_spam.sum() / caught, 1)
    expected = len(traffic) * (
        spam_share * interval(known_newly[is_spam].sum(), is_spam.sum())[1]
        + (1 - spam_share) * known_newly[~is_spam].mean()
    )
    unlabelled = int((newly & (traffic.keys == "")).sum())
    passed = bool(unlabelled <= parameters.traffic_margin * expected + 3 * math.sqrt(expected + 1))
    detail = (
        f"Of {counted(int((~flagged).sum()), 'message')} delivered lately, {unlabelled:,} without "
        f"a label would newly be flagged; the labelled mail predicts up to {expected:,.0f}."
    )
    if not passed:
        detail += " They may be good mail: `spamtune review` lists them; label some."
    return Guard("live traffic", passed, detail)


def worth_a_reload(
    matrix: HitMatrix, site: SiteRules, tuning: Tuning, parameters: Parameters = DEFAULTS
) -> Guard:
    live, proposed = (margins(matrix, site.stock_rules, t) for t in (site.live, tuning))
    changed = int(((live >= 0) != (proposed >= 0)).sum())
    is_near = np.minimum(np.abs(live), np.abs(proposed)) < parameters.near_threshold
    moves = (proposed - live)[is_near]
    difference = float(np.sqrt(np.mean(moves**2))) if len(moves) else 0.0
    enough_change = changed > parameters.least_changed * len(matrix)
    passed = difference >= parameters.least_difference or enough_change
    detail = (
        f"Against the live scores, {counted(changed, 'labelled verdict')} would change, and totals "
        f"near the threshold would move by {difference:.2f}"
    )
    return Guard("worth a reload", passed, detail + ("." if passed else ": they are up to date."))


def _flagged_now_and_newly(matrix: HitMatrix, site: SiteRules, tuning: Tuning) -> tuple[Mask, Mask]:
    now, then = (margins(matrix, site.stock_rules, t) >= 0 for t in (site.live, tuning))
    return now, then & ~now
