"""Give up rules one by one, each time the one that loses least for the time that it frees.

A candidate is a scored rule with all that it needs. A sub-rule's time is freed only with the
last of its users, so until then each user is credited with an equal share.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.special import expit

from spamtune.model.evidence import Floats, Ints

_SOFTNESS = 0.5  # points; a spam this near the threshold stands for others just across it


@dataclass(frozen=True)
class Stakes:
    """What the candidates do for the spam at one threshold."""

    points: csc_array  # spams x candidates
    margins: Floats  # each spam's total less the threshold
    unseen: Floats  # for each candidate, the points to expect from it on one more spam
    cost: float  # of today's errors, which a loss is a share of


@dataclass(frozen=True)
class Step:
    freed: Ints  # the rules that nothing needs any more
    loss: float  # so far: the expected rise in cost, as a share, where it is largest


def eliminate(
    needs: csr_array, own: Ints, seconds: Floats, stakes: Sequence[Stakes]
) -> Iterator[Step]:
    """`needs` is candidates x rules, and `own` each candidate's own column in it."""
    kept = np.ones(len(own), dtype=bool)
    users = np.asarray(needs.sum(axis=0))
    margins = [each.margins.copy() for each in stakes]
    lost = np.zeros(len(stakes))
    while True:
        gains = needs @ (seconds / np.maximum(users, 1))
        open_to_go = np.flatnonzero(kept & (users[own] == 1) & (gains > 0))
        if not len(open_to_go):
            return
        losses = np.array([_losses(*pair) for pair in zip(stakes, margins, strict=True)])
        prices = losses.sum(axis=0)[open_to_go] / gains[open_to_go]
        chosen = open_to_go[np.lexsort((-gains[open_to_go], prices))[0]]
        kept[chosen] = False
        lost += losses[:, chosen]
        for each, margin in zip(stakes, margins, strict=True):
            cells = slice(*each.points.indptr[chosen : chosen + 2])
            margin[each.points.indices[cells]] -= each.points.data[cells]
        needed = needs.indices[slice(*needs.indptr[chosen : chosen + 2])]
        users[needed] -= 1
        yield Step(needed[users[needed] == 0], float(lost.max()))


def _losses(stakes: Stakes, margins: Floats) -> Floats:
    """Good mail that a rule hits earns its removal no credit: that is for tuning to mend."""
    points = stakes.points
    caught = expit(margins / _SOFTNESS)
    falls = caught[points.indices] - expit((margins[points.indices] - points.data) / _SOFTNESS)
    seen = csc_array((falls, points.indices, points.indptr), shape=points.shape).sum(axis=0)
    lost_by_a_point = (caught - expit((margins - 1) / _SOFTNESS)).sum()
    return np.asarray((seen + stakes.unseen * lost_by_a_point) / stakes.cost)
