"""The checks that a proposal must pass. Each says in a sentence what it found."""

import math
from collections.abc import Iterable

import numpy as np

from spamtune.model import Guard, SiteRules, Tuning
from spamtune.output import counted
from spamtune.scoring.matrix import Floats, HeldOut, HitMatrix, Ints, Mask
from spamtune.scoring.metrics import area_under_curve, chance_of_gain, count_errors, interval
from spamtune.scoring.totals import mislearned, totals
from spamtune.tune.labels import ham_emphasis, label_belief

LEAST_MESSAGES = 50  # of each class
LEAST_DISTINCT = 20  # of each class, once near-duplicates count as one
# Much spam makes a bold fit, and a handful of good messages cannot show what it loses.
_SPAM_FOR_EACH_HAM, _AMPLE_HAM = 5, 200
LEAST_CONFIDENCE = 0.9
_NEAR_MISS = 1.0  # points
_LEAST_RANKING = 0.75  # the area under the curve; labels drawn by lot give 0.5
_SWAPPED_RANKING = 0.3
_LEAST_DIFFERENCE = 0.25  # points
_NEAR_THRESHOLD = 5.0  # points
_LEAST_CAUGHT = 10  # labelled spams, to estimate how much spam the traffic holds
_TRAFFIC_MARGIN = 1.5


def enough_mail(matrix: HitMatrix) -> Guard:
    needs = []
    least_ham = np.clip(matrix.is_spam.sum() // _SPAM_FOR_EACH_HAM, LEAST_MESSAGES, _AMPLE_HAM)
    classes = (
        ("good message", ~matrix.is_spam, least_ham),
        ("spam", matrix.is_spam, LEAST_MESSAGES),
    )
    for noun, members, least in classes:
        distinct = len(np.unique(matrix.duplicates[members]))
        if (more := int(least - members.sum())) > 0:
            needs.append(counted(more, f"more {noun}"))
        elif (more := LEAST_DISTINCT - distinct) > 0:
            needs.append(f"{counted(more, f'more {noun}')} unlike the others")
    have = f"{(~matrix.is_spam).sum():,} good messages and {matrix.is_spam.sum():,} spams"
    detail = f"There are {have}; label {' and '.join(needs)}." if needs else f"There are {have}."
    return Guard("enough mail", not needs, detail)


def labels_make_sense(held_out: HeldOut, without_bayes: Floats, is_spam: Mask) -> Guard:
    """Bayes learns swapped labels as readily as right ones, so the other rules are asked too."""
    name = "labels make sense"
    if (area_under_curve(is_spam, without_bayes) or 0) < _SWAPPED_RANKING:
        return Guard(name, False, "The good mail scores higher than the spam: are they swapped?")
    ranking = area_under_curve(held_out.is_spam, held_out.proposed) or 0
    detail = f"A spam outscores a good message {ranking:.1%} of the time."
    if ranking < _LEAST_RANKING:
        detail += " The rules cannot tell the two apart; check the labels with `spamtune review`."
    return Guard(name, ranking >= _LEAST_RANKING, detail)


def costs(is_spam: Mask, flagged: Mask | Floats, ham_cost: float) -> Floats:
    return np.where(is_spam, 1.0 - flagged, ham_cost * flagged)


def beats_stock(held_out: HeldOut, duplicates: Ints, ham_cost: float) -> Guard:
    """The errors must cost less, and the gain be beyond chance with near misses counted in part.

    So few good messages are lost that their bare count says little; how many came within a point
    of it says much more. The gain must also stand without the labels that are in doubt.
    """
    is_spam = held_out.is_spam
    margins = (
        held_out.stock - held_out.stock_threshold,
        held_out.proposed - held_out.proposed_threshold,
    )
    before, after = (costs(is_spam, margin >= 0, ham_cost) for margin in margins)
    nearly = [costs(is_spam, np.clip(0.5 + m / _NEAR_MISS / 2, 0, 1), ham_cost) for m in margins]
    emphasis = ham_emphasis(is_spam)
    weights = np.where(is_spam, 1, emphasis)
    beliefs = (weights, weights * label_belief(is_spam, held_out.stock))
    gains = min(((before - after) * belief).sum() for belief in beliefs) > 0
    confidence = min(
        chance_of_gain((nearly[0] - nearly[1]) * b, duplicates, ham_cost * emphasis)
        for b in beliefs
    )
    passed = bool(gains and confidence >= LEAST_CONFIDENCE)
    if passed:
        verdict = "a gain beyond chance."
    elif after.sum() < before.sum():
        verdict = "a gain that could be chance. More labelled mail may prove it."
    else:
        verdict = "nothing better was found."
    detail = f"On held-out mail the errors cost {after.sum():,g}, against {before.sum():,g} untuned"
    return Guard("beats the stock scores", passed, f"{detail}: {verdict}")


def good_mail_kept(held_out: HeldOut, ham_cost: float, max_fp_rate: float | None) -> Guard:
    before = count_errors(held_out.is_spam, held_out.stock >= held_out.stock_threshold)
    after = count_errors(held_out.is_spam, held_out.proposed >= held_out.proposed_threshold)
    detail = (
        f"{after.false_positives:,} of {counted(after.ham, 'good message')} would be lost, "
        f"against {before.false_positives:,} untuned"
    )
    if max_fp_rate is not None and after.false_positives > max_fp_rate * after.ham:
        return Guard("good mail kept", False, f"{detail}: more than max_fp_rate {max_fp_rate:g}.")
    rises = after.false_positives > before.false_positives
    if rises and after.cost(ham_cost) > before.cost(ham_cost):
        return Guard("good mail kept", False, f"{detail}: more than the spam caught pays for.")
    return Guard("good mail kept", True, f"{detail}.")


def holds_at(held_out: HeldOut, thresholds: Iterable[float], ham_cost: float) -> list[Guard]:
    guards = []
    for level in sorted(set(thresholds) - {held_out.proposed_threshold}):
        before, after = (
            costs(held_out.is_spam, scores >= level, ham_cost).sum()
            for scores in (held_out.stock, held_out.proposed)
        )
        detail = f"At {level:g} points the errors cost {after:,g}, against {before:,g} untuned."
        guards.append(Guard(f"holds at {level:g}", bool(after <= before), detail))
    return guards


def none_rejected(held_out: HeldOut, levels: Iterable[float]) -> list[Guard]:
    guards = []
    for level in sorted(set(levels)):
        before, after = (
            int((scores[~held_out.is_spam] >= level).sum())
            for scores in (held_out.stock, held_out.proposed)
        )
        detail = (
            f"{counted(after, 'good message')} would reach {level:g}, against {before} untuned."
        )
        guards.append(Guard(f"no more rejected at {level:g}", after <= before, detail))
    return guards


def auto_learning(matrix: HitMatrix, site: SiteRules, tuning: Tuning) -> Guard:
    stock = Tuning(site.stock_rules.required_score)
    before, after = (int(mislearned(matrix, site.stock_rules, t).sum()) for t in (stock, tuning))
    detail = f"Bayes would mislearn {counted(after, 'labelled message')}, against {before} untuned."
    if after > before:
        detail += " Set bayes_auto_learn 0, or lower bayes_auto_learn_threshold_nonspam."
    return Guard("auto-learning", after <= before, detail)


def live_traffic(traffic: HitMatrix, labelled: HitMatrix, site: SiteRules, tuning: Tuning) -> Guard:
    """Far more newly flagged mail than the labels predict is good mail that nobody labelled."""
    flagged, newly = _flagged_now_and_newly(traffic, site, tuning)
    known_flagged, known_newly = _flagged_now_and_newly(labelled, site, tuning)
    is_spam = labelled.is_spam
    caught = int((known_flagged & is_spam).sum())
    # Labelled mail is seldom a fair sample, so the spam in the traffic is reckoned from what
    # the live scores catch of it.
    spam_share = is_spam.mean()
    if caught >= _LEAST_CAUGHT:
        spam_share = min(flagged.mean() * is_spam.sum() / caught, 1)
    expected = len(traffic) * (
        spam_share * interval(known_newly[is_spam].sum(), is_spam.sum())[1]
        + (1 - spam_share) * known_newly[~is_spam].mean()
    )
    unlabelled = int((newly & (traffic.keys == "")).sum())
    passed = bool(unlabelled <= _TRAFFIC_MARGIN * expected + 3 * math.sqrt(expected + 1))
    detail = (
        f"Of {counted(int((~flagged).sum()), 'message')} delivered lately, {unlabelled:,} without "
        f"a label would newly be flagged; the labelled mail predicts up to {expected:,.0f}."
    )
    if not passed:
        detail += " They may be good mail: `spamtune review` lists them; label some."
    return Guard("live traffic", passed, detail)


def worth_a_reload(matrix: HitMatrix, site: SiteRules, tuning: Tuning) -> Guard:
    live, proposed = (
        totals(matrix, site.stock_rules, t) - t.required_score for t in (site.live, tuning)
    )
    changed = int(((live >= 0) != (proposed >= 0)).sum())
    moves = (proposed - live)[np.minimum(np.abs(live), np.abs(proposed)) < _NEAR_THRESHOLD]
    difference = float(np.sqrt(np.mean(moves**2))) if len(moves) else 0.0
    passed = difference >= _LEAST_DIFFERENCE or changed > len(matrix) // 1000
    detail = (
        f"Against the live scores, {counted(changed, 'labelled verdict')} would change, and totals "
        f"near the threshold would move by {difference:.2f}"
    )
    return Guard("worth a reload", passed, detail + ("." if passed else ": they are up to date."))


def _flagged_now_and_newly(matrix: HitMatrix, site: SiteRules, tuning: Tuning) -> tuple[Mask, Mask]:
    now, then = (
        totals(matrix, site.stock_rules, t) >= t.required_score for t in (site.live, tuning)
    )
    return now, then & ~now
