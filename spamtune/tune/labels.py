"""How far each label can be believed, and how much each message counts.

Mail that lies where the filter put it only repeats the filter's opinion. Users move some share of
the filter's mistakes, and those show what the rest look like. So a model of the mail's words is
fitted to the labels, the two rates of correction are fitted to who moved what, and each weak label
is weighed again: wrong if the message looks like a mistake that nobody happened to correct.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array, diags_array, hstack
from scipy.special import expit

from spamtune.model import Basis, RuleSet
from spamtune.optimise.convex import softplus
from spamtune.scoring.matrix import Floats, HitMatrix, Mask, joined
from spamtune.scoring.metrics import grouped_folds
from spamtune.scoring.totals import totals
from spamtune.tune.parameters import DEFAULTS, Parameters


def with_verdicts(matrix: HitMatrix, rescan_flags: Mask) -> HitMatrix:
    """Fill in the verdicts at delivery that no record shows from a rescan's."""
    _, mailbox = np.unique(matrix.mailboxes, return_inverse=True)
    in_junk, flagged = (
        np.bincount(mailbox, rows) for rows in (rescan_flags & matrix.is_spam, rescan_flags)
    )
    # Where flagged mail is not filed apart, its being in the inbox is no sign of a rescue.
    is_filed = (2 * in_junk > flagged)[mailbox] | (matrix.bases != Basis.PLACED)
    guess = rescan_flags & (matrix.is_spam | is_filed)
    return replace(matrix, flagged=np.where(np.isnan(matrix.flagged), guess, matrix.flagged))


def is_weak(matrix: HitMatrix) -> Mask:
    return np.asarray((matrix.bases == Basis.PLACED) & (matrix.flagged == matrix.is_spam))


def has_only_corrections(matrix: HitMatrix, parameters: Parameters = DEFAULTS) -> bool:
    """Whether the spam is what a Junk button collects: nearly all of it got past the filter."""
    missed = matrix.flagged[matrix.is_spam] == 0
    is_sorted = (matrix.bases == Basis.SORTED).all()
    return bool(is_sorted and len(missed) and missed.mean() >= parameters.only_corrections)


def with_unlabelled_traffic(
    matrix: HitMatrix, traffic: HitMatrix | None, parameters: Parameters
) -> HitMatrix:
    """Beside a Junk button's corrections, each delivery that nobody corrected is a weak label."""
    if not traffic or matrix.bayes_counts or not has_only_corrections(matrix, parameters):
        return matrix
    is_seen = traffic.received <= traffic.received.max() - parameters.seconds_to_be_seen
    # From before the first correction, silence may only mean that there was no button yet.
    rows = np.flatnonzero(
        (traffic.keys == "") & is_seen & (traffic.received >= matrix.received[matrix.is_spam].min())
    )
    weak = replace(
        traffic.take(rows),
        keys=np.array([f"scan {row}" for row in rows], object),
        bases=np.full(len(rows), Basis.PLACED, np.int8),
        flagged=traffic.is_spam[rows].astype(float),
    )
    both = joined([matrix, weak])
    return replace(both, unknown=matrix.unknown | traffic.unknown) if len(rows) else matrix


def weigh_weak_labels(
    matrix: HitMatrix, margins: Floats, parameters: Parameters = DEFAULTS
) -> HitMatrix:
    """Give each weak label the more likely value, and its chance of being right.

    `margins` are the live scores'. Good mail that the filter loses again and again would vouch for
    itself as spam, so the model learns nothing from what was only just flagged.
    """
    weak, flagged = is_weak(matrix), matrix.flagged == 1
    if not weak.any() or len(np.unique(matrix.is_spam)) < 2:
        return matrix
    features = _features(matrix, parameters)
    rng = np.random.default_rng(0)
    folds = grouped_folds(matrix.duplicates, matrix.is_spam, parameters.label_folds, rng)
    model = np.zeros((features.shape[1], parameters.label_folds))
    spam_chance = matrix.is_spam.astype(float)
    near = min(parameters.only_just_flagged, np.median(margins[matrix.is_spam]))
    is_marginal = weak & flagged & (margins < near)
    counts = (folds[:, None] != np.arange(parameters.label_folds)) & ~is_marginal[:, None]
    for _ in range(parameters.label_rounds):
        model = _fit_each_fold(features, spam_chance, counts, model, parameters)
        odds = (features @ model)[np.arange(len(matrix)), folds]
        wrong = weak * _chance_of_mistake(matrix, odds, flagged, parameters)
        spam_chance = np.where(matrix.is_spam, 1 - wrong, wrong)
    beliefs = np.maximum(spam_chance, 1 - spam_chance)
    beliefs[beliefs >= parameters.sure_label] = 1
    return replace(matrix, is_spam=spam_chance > 0.5, beliefs=beliefs)


def _features(matrix: HitMatrix, parameters: Parameters) -> csr_array:
    size = len(matrix)
    sender = np.unique(matrix.senders, return_inverse=True)[1]
    senders = csr_array((np.ones(size), (np.arange(size), sender)))
    parts = [(senders, parameters.sender_weight)]
    if matrix.words is None:
        parts.append((matrix.hits > 0, 1.0))
    else:
        parts += [(matrix.words, 1.0), (matrix.hits > 0, parameters.hit_weight)]
    scaled = [weight * _tf_idf(part, parameters.fewest_with_feature) for part, weight in parts]
    return hstack([*scaled, csr_array(np.ones((size, 1)))], format="csr", dtype=np.float32)


def _tf_idf(present: csr_array, fewest: int) -> csr_array:
    counts = np.bincount(present.indices, minlength=present.shape[1])
    kept = np.flatnonzero(counts >= fewest)
    rarity = np.log(present.shape[0] / counts[kept]).astype(np.float32)
    weighted = present[:, kept] @ diags_array(rarity)
    return diags_array(1 / np.sqrt(weighted.power(2).sum(axis=1) + 1e-9)) @ weighted


def _fit_each_fold(
    features: csr_array, spam_chance: Floats, counts: Mask, start: Floats, parameters: Parameters
) -> Floats:
    """A logistic model for each fold, from the rows that count in it, all in one product."""
    target, l2 = spam_chance[:, None], parameters.label_l2

    def loss(model: Floats) -> tuple[float, Floats]:
        odds = (features @ model.reshape(start.shape).astype(np.float32)).astype(float)
        value = (counts * (softplus(odds) - target * odds)).sum() + l2 * model @ model / 2
        gradient = features.T @ (counts * (expit(odds) - target)).astype(np.float32)
        return value, gradient.ravel() + l2 * model

    options = {"maxiter": parameters.label_iterations, "maxcor": 5}
    fitted = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(fitted.x.reshape(start.shape))


def _chance_of_mistake(
    matrix: HitMatrix, odds: Floats, flagged: Mask, parameters: Parameters
) -> Floats:
    """For each message, the chance that the filter was wrong, given that nobody moved it."""
    moved, weights = flagged != matrix.is_spam, matrix.weights
    expected, spread = np.array(parameters.calibration_prior).T

    def mistake_and_correction(calibration: Floats) -> tuple[Floats, Floats]:
        steepness, if_delivered, if_flagged, report, rescue = calibration
        spam_odds = steepness * odds + np.where(flagged, if_flagged, if_delivered)
        return np.where(flagged, -spam_odds, spam_odds), expit(np.where(flagged, rescue, report))

    def surprise(calibration: Floats) -> float:
        mistake, rate = mistake_and_correction(calibration)
        chance = np.clip(expit(mistake) * rate, 1e-9, 1 - 1e-9)
        prior = (((calibration - expected) / spread) ** 2).sum() / 2
        return float(prior - weights @ np.where(moved, np.log(chance), np.log1p(-chance)))

    calibration = minimize(surprise, expected, method="L-BFGS-B").x
    mistake, rate = mistake_and_correction(calibration)
    # Were a regular sender's mail spam, someone would have reported a piece of it by now.
    unnoticed = -np.log1p(-expit(calibration[3])) * _unreported_from_sender(matrix, flagged)
    for_ham = np.minimum(unnoticed, parameters.most_sender_evidence)
    return np.asarray(expit(mistake + np.log1p(-rate) + np.where(flagged, for_ham, -for_ham)))


def _unreported_from_sender(matrix: HitMatrix, flagged: Mask) -> Floats:
    """How many of each sender's other messages lie in inboxes; none if any was reported."""
    sender = np.unique(matrix.senders, return_inverse=True)[1]
    kept, reported = ~flagged & ~matrix.is_spam, ~flagged & matrix.is_spam
    others = np.bincount(sender, kept)[sender] - kept
    return np.asarray(others * (np.bincount(sender, reported)[sender] == 0))


def label_belief(is_spam: Mask, stock: Floats, parameters: Parameters = DEFAULTS) -> Floats:
    """The chance that each label is right, given the messages' stock totals.

    The mail that the stock scores are surest of shows how often a class is misfiled. Every
    stretch of scores is expected to hold that share of misfiled mail; only the rest is believed.
    """
    belief = np.ones(len(is_spam))
    for own, score in ((is_spam, stock), (~is_spam, -stock)):
        if not own.any():
            continue
        shares = np.linspace(0, 1 - parameters.surest_share, parameters.stretches)
        edges = np.quantile(score[own], shares)
        surest = score > edges[-1]
        misfiled = max((surest & ~own).sum() - 1, 0) / max((surest & own).sum(), 1)
        stretch = np.searchsorted(edges, score)
        expected = min(misfiled, parameters.most_misfiled) * np.bincount(stretch, own)
        doubt = np.minimum(expected / np.maximum(np.bincount(stretch, ~own), 1), 1)
        belief[~own] = 1 - doubt[stretch[~own]]
    return belief


def ham_emphasis(is_spam: Mask) -> float:
    """How many good messages each labelled one stands for.

    Spam is the easier to collect, so a shortage of good mail is taken to be the folders' and not
    the site's: the good mail always weighs at least as much as the spam.
    """
    return max(1.0, float(is_spam.sum() / max((~is_spam).sum(), 1)))


def with_volumes(matrix: HitMatrix, parameters: Parameters = DEFAULTS) -> HitMatrix:
    """Scale the weights to one a message. Beside a hook's corrections, the ham is a sample."""
    weights, is_ham = matrix.weights.copy(), ~matrix.is_spam
    if has_only_corrections(matrix, parameters):
        wanted = parameters.ham_per_missed_spam * weights[~is_ham].sum()
        weights[is_ham] *= max(wanted / max(weights[is_ham].sum(), 1), 1)
    return replace(matrix, weights=weights * len(weights) / max(weights.sum(), 1))


def message_weights(
    matrix: HitMatrix, stock_rules: RuleSet, parameters: Parameters
) -> tuple[Floats, Floats]:
    """How much each message counts as good mail, and as spam."""
    _, campaign, sizes = np.unique(matrix.duplicates, return_inverse=True, return_counts=True)
    weights = matrix.weights * np.minimum(parameters.largest_campaign / sizes, 1)[campaign]
    weights *= misfiling_discount(matrix, totals(matrix, stock_rules), parameters)
    spam = np.where(matrix.is_spam, matrix.beliefs, 1 - matrix.beliefs)
    return weights * (1 - spam) * ham_emphasis(matrix.is_spam), weights * spam


def misfiling_discount(matrix: HitMatrix, stock: Floats, parameters: Parameters) -> Floats:
    """`label_belief`, except for corrections: those go against the stock scores by their nature."""
    if (matrix.bases != Basis.SORTED).any() or has_only_corrections(matrix, parameters):
        return np.ones(len(matrix))
    return label_belief(matrix.is_spam, stock, parameters)
