"""Ways in which the labelled mail may be unlike the mail that is to come."""

import math
from dataclasses import dataclass

import numpy as np

from spamtune.model.evidence import HitMatrix, Mask
from spamtune.model.rules import RuleSet

_LEAST_SHARE = 0.04  # far below a real mailbox's share of either kind
_NARROW_SHARE = 0.5
_NEARLY_ALL = 0.95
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


def indiscriminate(matrix: HitMatrix) -> list[str]:
    """The rules that hit nearly all mail of both classes, as a blocked DNS list does."""
    hits = (matrix.hits > 0).astype(np.int32)
    shares = [rows @ hits / max(rows.sum(), 1) for rows in (matrix.is_spam, ~matrix.is_spam)]
    return [matrix.names[at] for at in np.flatnonzero(np.minimum(*shares) >= _NEARLY_ALL)]


def ham_emphasis(is_spam: Mask) -> float:
    """How many good messages each labelled one stands for.

    Spam is the easier to collect, so a shortage of good mail is taken to be the folders' and not
    the site's: the good mail always weighs at least as much as the spam.
    """
    return max(1.0, float(is_spam.sum() / max((~is_spam).sum(), 1)))


def advice(matrix: HitMatrix, baseline: RuleSet) -> list[str]:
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
        rule = baseline.rules[name]
        if not rule.is_subrule and abs(rule.scores[matrix.score_set]) >= _TELLING_SCORE:
            sentences.append(
                f"{name} hits nearly all mail, so the new scores do not rely on it. "
                "`spamtune doctor` looks for blocked DNS lists."
            )
    return sentences
