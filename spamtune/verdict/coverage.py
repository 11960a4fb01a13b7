"""Kinds of good mail that nearly every site gets, and that the labelled mail may lack."""

import math
from dataclasses import dataclass

import numpy as np

from spamtune.model.evidence import HitMatrix, Mask

_LEAST_SHARE = 0.04  # far below a real mailbox's share of either kind
_NARROW_SHARE = 0.5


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


def advice(matrix: HitMatrix) -> list[str]:
    """Which good mail to label next."""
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
    return sentences
