import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.sparse import csc_array, csr_array

from spamtune.errors import UsageError
from spamtune.prune.classifiers import study_selection
from spamtune.prune.selection import (
    Features,
    best_subset,
    cut_points,
    merit,
    select,
    symmetric_uncertainty,
)
from spamtune.prune.tradeoff import Stakes, eliminate


def entropy(*columns):
    shares = [count / len(columns[0]) for count in Counter(zip(*columns, strict=True)).values()]
    return -sum(share * math.log2(share) for share in shares)


def test_symmetric_uncertainty_follows_its_definition():
    rng = np.random.default_rng(0)
    bins = rng.integers(0, [2, 3, 5], (200, 3))
    bins[:120, 2] = bins[:120, 1]
    found = symmetric_uncertainty(bins)
    for (i, x), (j, y) in product(enumerate(bins.T), repeat=2):
        shared = entropy(x) + entropy(y) - entropy(x, y)
        assert found[i, j] == pytest.approx(2 * shared / (entropy(x) + entropy(y)))


def test_merit_is_halls_equation():
    between = np.array([[1, 0.2, 0.9], [0.2, 1, 0.4], [0.9, 0.4, 1]])
    subsets = np.array([[1, 1, 1], [0, 1, 0], [0, 0, 0]], bool)
    found = merit(np.array([0.6, 0.3, 0.3]), between, subsets)
    assert found == pytest.approx([3 * 0.4 / math.sqrt(3 + 3 * 2 * 0.5), 0.3, 0])


def test_a_feature_is_cut_where_the_class_changes_and_noise_not_at_all():
    values = np.arange(90.0)
    assert cut_points(values, (values >= 30) & (values < 60)) == [29, 59]
    assert cut_points(values, values % 2 == 0) == []
    assert cut_points(np.ones(90), values < 30) == []


def test_the_swarm_finds_a_subset_that_no_particle_starts_with():
    wanted = np.arange(24) % 3 == 0
    seen = []

    def fitness(subsets):
        seen.append((subsets == wanted).sum(axis=1))
        return seen[-1].astype(float)

    found = best_subset(fitness, np.ones(24), np.random.default_rng(0))
    assert [len(each) for each in seen] == [12] * 31
    assert (found == wanted).sum() == np.max(seen) > seen[0].max() + 2


def test_cfs_keeps_independent_signs_and_drops_copies_and_noise():
    rng = np.random.default_rng(1)
    is_spam = rng.random(1000) < 0.5
    signs = is_spam[:, None] ^ (rng.random((1000, 3)) < 0.15)
    features = np.column_stack([signs, signs[:, 0], rng.normal(size=(1000, 6))])
    chosen = set(np.flatnonzero(select(features, is_spam, rng)))
    assert chosen in ({0, 1, 2}, {1, 2, 3})


def labelled(values, is_spam):
    names = tuple(f"f{n}" for n in range(values.shape[1]))
    return Features(names, values, is_spam, np.arange(len(values)))


def test_selection_sees_no_held_out_label():
    """Among so much noise some columns fit the labels, but only those that chose them."""
    values = (np.random.default_rng(2).random((40, 2000)) < 0.5).astype(float)
    study = study_selection(labelled(values, np.arange(40) % 2 == 0), 2, 0)
    assert study.selected
    assert all(each.after.auc < 0.7 for each in study.classifiers)


def test_every_classifier_learns_a_real_sign_despite_gaps():
    rng = np.random.default_rng(3)
    is_spam = np.arange(160) % 2 == 0
    values = rng.normal(size=(160, 5))
    values[:, 2] += 5 * is_spam
    values[:3, 2] = np.nan
    study = study_selection(labelled(values, is_spam), 3, 0)
    assert study.selected == ["f2"]
    assert len(study.classifiers) == 5
    assert all(min(each.after.f1, each.after.auc) > 0.9 for each in study.classifiers)


def test_every_classifier_finds_rare_spam_in_counts_with_long_tails():
    rng = np.random.default_rng(4)
    is_spam = np.arange(900) % 18 == 0
    values = np.exp(4 * (rng.normal(size=(900, 4)) + 1.3 * is_spam[:, None]))
    for each in study_selection(labelled(values, is_spam), 2, 0).classifiers:
        assert each.before.f1 > 0.3, each.name  # calling all of it spam gives 0.1
        assert each.before.auc > 0.7, each.name


def test_too_few_examples_are_refused():
    with pytest.raises(UsageError, match="there are 17 and 3"):
        study_selection(labelled(np.eye(20), np.arange(20) < 3), 5, 0)


def order(needs, seconds, points):
    count = len(needs)
    stakes = Stakes(csc_array(np.array(points, float)), np.array([0.5]), np.zeros(count), 10)
    steps = eliminate(csr_array(np.array(needs)), np.arange(count), np.array(seconds), [stakes])
    return [(step.freed.tolist(), round(step.loss, 2)) for step in steps]


def test_a_shared_sub_rule_goes_with_its_last_user():
    needs = [[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]]
    found = order(needs, [1, 2, 50, 8], [[0, 0, 3]])
    assert found == [([1], 0), ([0, 3], 0), ([2], 0.07)]


def test_a_scored_rule_waits_for_the_meta_above_it():
    assert order([[1, 0], [1, 1]], [9, 1], [[0, 3]]) == [([1], 0.07), ([0], 0.07)]
