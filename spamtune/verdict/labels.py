"""How far the labels can be believed."""

import numpy as np

from spamtune.model.evidence import Floats, Mask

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
