"""Fayyad and Irani's discretisation: cut a feature wherever that shortens the class's code."""

import math

import numpy as np
from scipy.special import entr

from spamtune.model.evidence import Floats, Mask


def cut_points(values: Floats, is_spam: Mask) -> list[float]:
    """In rising order. A value belongs below a cut that it equals."""
    distinct, place = np.unique(values, return_inverse=True)
    counts = np.array([np.bincount(place, side) for side in (~is_spam, is_spam)], float).T
    cuts = []
    pending = [(0, len(distinct))]
    while pending:
        start, end = pending.pop()
        if below := _best_cut(counts[start:end]):
            cuts.append(float(distinct[start + below - 1]))
            pending += [(start, start + below), (start + below, end)]
    return sorted(cuts)


def _best_cut(counts: Floats) -> int:
    """How many of the values go below the cut; 0 if no cut pays for its own description."""
    if len(counts) < 2:
        return 0
    whole, size = counts.sum(axis=0), counts.sum()
    below = counts.cumsum(axis=0)[:-1]
    above = whole - below
    left_over = (below.sum(axis=1) * _bits(below) + above.sum(axis=1) * _bits(above)) / size
    at = int(left_over.argmin())
    parts = np.array([whole, below[at], above[at]])
    classes = np.count_nonzero(parts, axis=1)
    description = math.log2(3 ** classes[0] - 2) - (classes * _bits(parts)) @ [1, -1, -1]
    gain = _bits(parts)[0] - left_over[at]
    return at + 1 if gain * size > math.log2(size - 1) + description else 0


def _bits(counts: Floats) -> Floats:
    return np.asarray(entr(counts / counts.sum(axis=1, keepdims=True)).sum(axis=1) / math.log(2))
