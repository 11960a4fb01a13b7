"""Which messages must stay on one side of a split: near-duplicates, and one sender's mail."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from spamtune.mail.parsing import BINS
from spamtune.model import Mail
from spamtune.scoring.matrix import Ints

_LEAST_OVERLAP = 0.7
_FEWEST_BINS = 4  # a text of a few words is no sign of a common origin


def group(mail: Sequence[Mail]) -> tuple[Ints, Ints]:
    """Number each message's near-duplicates and its sender, as in HitMatrix.

    Near-duplicates from several senders are a campaign. It joins the sender that most of it has,
    and draws no other mail after it, or one cross-post would merge two whole lists.
    """
    if not mail:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    sketches = np.frombuffer(b"".join(m.sketch for m in mail), "<u4").reshape(len(mail), BINS)
    duplicates = _near_duplicates(sketches)
    numbers: dict[str, int] = {}
    senders = np.array([numbers.setdefault(m.sender or m.key, len(numbers)) for m in mail])
    return duplicates, _commonest(senders, duplicates)[duplicates]


def _near_duplicates(sketches: NDArray[np.uint32]) -> Ints:
    first, second = np.concatenate(list(_similar_pairs(sketches)), axis=1)
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(len(sketches),) * 2)
    components: Ints = connected_components(links, directed=False)[1].astype(np.int64)
    return components


def _similar_pairs(sketches: NDArray[np.uint32]) -> Iterator[Ints]:
    """Sort by each two bins in turn and compare neighbours, so that the work is near linear."""
    least = sketches.min(axis=1, where=sketches > 0, initial=2**32 - 1)
    for band in np.ascontiguousarray(sketches).view("<u8").T:
        order = np.lexsort((least, band))
        pairs = np.stack([order[:-1], order[1:]])
        pairs = pairs[:, (band[pairs[0]] == band[pairs[1]]) & (band[pairs[0]] != 0)]
        one, other = sketches[pairs]
        filled = np.count_nonzero(one | other, axis=1)
        shared = np.count_nonzero((one == other) & (one != 0), axis=1)
        yield pairs[:, (shared >= _LEAST_OVERLAP * filled) & (filled >= _FEWEST_BINS)]


def _commonest(values: Ints, groups: Ints) -> Ints:
    """For each group in order, the value that most of its members have."""
    base = values.max() + 1
    pairs, sizes = np.unique(groups * base + values, return_counts=True)
    pairs = pairs[np.lexsort((-sizes, pairs // base))]
    commonest: Ints = pairs[np.unique(pairs // base, return_index=True)[1]] % base
    return commonest
