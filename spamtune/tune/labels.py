"""What the labelled mail can be trusted to show."""

import math
from dataclasses import dataclass

import numpy as np

from spamtune.model import RuleSet
from spamtune.scoring.matrix import Floats, HitMatrix, Mask
from spamtune.scoring.metrics import indiscriminate

# --- How far the labels can be believed.

_SUREST_SHARE = 0.4  # of a class: the part that the stock scores are surest of
_STRETCHES = 12
_MOST_MISFILED = 0.1  # any more means that the stock scores rank badly, not that labels are wrong


def label_belief(is_spam: Mask, stock: Floats) -> Floats:
    """The chance that each label is right, given the messages' stock totals.

    The mail that the stock scores are surest of shows how often a class is misfiled. Every
    stretch of scores is expected to hold that share of misfiled mail; only the rest is believed.
    """
    belief = np.ones(len(is_spam))
    for own, score in ((is_spam, stock), (~is_spam, -stock)):
        if not own.any():
            continue
        edges = np.quantile(score[own], np.linspace(0, 1 - _SUREST_SHARE, _STRETCHES))
        surest = score > edges[-1]
        misfiled = max((surest & ~own).sum() - 1, 0) / max((surest & own).sum(), 1)
        stretch = np.searchsorted(edges, score)
        expected = min(misfiled, _MOST_MISFILED) * np.bincount(stretch, own)
        doubt = np.minimum(expected / np.maximum(np.bincount(stretch, ~own), 1), 1)
        belief[~own] = 1 - doubt[stretch[~own]]
    return belief


# --- Ways in which the labelled mail may be unlike the mail that is to come.

_LEAST_SHARE = 0.04  # far below a real mailbox's share of either kind
_NARROW_SHARE = 0.5
_LOPSIDED = 3
_TELLING_SCORE = 0.1


@dataclass(frozen=True)
class Kind:
    description: str
    rules: tuple[str, ...]
    hits: bool  # whether mail of the kind hits one of the rules, or none

    def members(self, matrix: HitMatrix) -> Mask:
        columns = [matrix.columns[name] for name in self.rules if name in matrix.columns]
        return np.asarray((matrix.hits[:, columns].sum(axis=1) > 0) == self.hits)

    def shortfall(self, matrix: HitMatrix) -> int:
        """How many more good messages of the kind the labelled mail needs."""
        is_ham = ~matrix.is_spam
        have = (self.members(matrix) & is_ham).sum()
        return max(0, math.floor(_LEAST_SHARE * is_ham.sum() - have))


HTML_MAIL = Kind("HTML mail, such as newsletters and receipts", ("HTML_MESSAGE",), hits=True)
FIRST_CONTACT = Kind(
    "mail that is neither a reply nor from a mailing list",
    ("__VIA_ML", "__THREADED", "MAILING_LIST_MULTI"),
    hits=False,
)


def ham_emphasis(is_spam: Mask) -> float:
    """How many good messages each labelled one stands for.

    Spam is the easier to collect, so a shortage of good mail is taken to be the folders' and not
    the site's: the good mail always weighs at least as much as the spam.
    """
    return max(1.0, float(is_spam.sum() / max((~is_spam).sum(), 1)))


def advice(matrix: HitMatrix, stock_rules: RuleSet) -> list[str]:
    """What to label next, and what to mend."""
    sentences = [
        f"The good mail holds hardly any {kind.description}. If your users get such mail, "
        f"label at least {missing:,} more, from many senders: the scores are unproven on it."
        for kind in (HTML_MAIL, FIRST_CONTACT)
        if (missing := kind.shortfall(matrix))
    ]
    senders = np.unique(matrix.senders[~matrix.is_spam], return_counts=True)[1]
    if len(senders) and (share := senders.max() / senders.sum()) > _NARROW_SHARE:
        sentences.append(
            f"{share:.0%} of the good mail is from one list or sender. Label mail from others too."
        )
    if ham_emphasis(matrix.is_spam) > _LOPSIDED:
        sentences.append("There is far more spam than good mail. Label more good mail.")
    for name in indiscriminate(matrix):
        rule = stock_rules.rules[name]
        if not rule.is_subrule and abs(rule.scores[matrix.score_set]) >= _TELLING_SCORE:
            sentences.append(
                f"{name} hits nearly all mail, so the new scores do not rely on it. "
                "`spamtune doctor` looks for blocked DNS lists."
            )
    return sentences
