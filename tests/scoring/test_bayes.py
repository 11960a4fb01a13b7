import math

import numpy as np
import pytest
from scipy.sparse import csr_array

from spamtune.model import BayesBand
from spamtune.scoring.bayes import in_band, probabilities
from spamtune.scoring.matrix import BayesCounts


def slow_probability(tokens, is_spam, learned, row):
    spams, hams = (learned & is_spam).sum(), (learned & ~is_spam).sum()
    found = []
    for token in np.flatnonzero(tokens[row]):
        spam, ham = ((tokens[:, token] & learned & (is_spam == side)).sum() for side in (1, 0))
        if spam + ham:
            raw = spam / spams / (spam / spams + ham / hams)
            found.append((0.03 * 0.538 + (spam + ham) * raw) / (0.03 + spam + ham))
    found = sorted(found, key=lambda p: -abs(p - 0.5))[:150]
    found = [p for p in found if abs(p - 0.5) >= 0.346]
    if not found:
        return math.nan

    def tail(logarithm):
        term = total = math.exp(logarithm)
        for step in range(1, len(found)):
            term *= -logarithm / step
            total += term
        return total

    share = spams / (spams + hams)
    not_spam = tail(math.log(share) + sum(math.log(1 - p) for p in found))
    not_ham = tail(math.log(1 - share) + sum(map(math.log, found)))
    return (not_ham - not_spam + 1) / 2


@pytest.mark.parametrize("vocabulary", [12, 3000])
@pytest.mark.parametrize("group_size", [1, 3])
def test_each_message_is_judged_without_itself_and_its_group(vocabulary, group_size):
    rng = np.random.default_rng(vocabulary)
    is_spam, train = rng.random((2, 31)) < [[0.4], [0.8]]
    tokens = rng.random((31, vocabulary)) < 0.1
    nothing = np.zeros(vocabulary, np.int64)
    everyone = np.ones(31, bool)
    counts = BayesCounts(
        csr_array(tokens.astype(np.int8)), nothing, nothing, 0, 0, everyone, ~everyone, True
    )
    groups = np.arange(31) // group_size
    found = probabilities(counts, is_spam, train, groups=groups if group_size > 1 else None)
    expected = [
        slow_probability(tokens, is_spam, train & (groups != groups[row]), row) for row in range(31)
    ]
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_band_leaves_out_its_lower_edge_unless_that_is_zero():
    edges = np.array([0, 0.4, 0.5, 0.6, np.nan])
    assert in_band(BayesBand(0, 0.4), edges).tolist() == [True, True, False, False, False]
    assert in_band(BayesBand(0.4, 0.6), edges).tolist() == [False, False, True, True, False]
