"""Fronts, attainment and significance."""

import moocore
import numpy as np
import pytest
from scipy.stats import binomtest

from spamtune.scoring.metrics import Weights
from spamtune.study.plan import Performance, Split
from spamtune.study.plots import attainment, staircases
from spamtune.study.standings import combine, holm, paired_p_values
from tests.support import study


def test_with_equal_costs_the_paired_test_is_the_sign_test():
    costs = np.array([[1, 0, 1]] * 12 + [[0, 1, 0]] * 4 + [[1, 1, 1]] * 50, dtype=float)
    expected = binomtest(12, 16).pvalue
    assert paired_p_values(costs) == pytest.approx([expected, 1, expected], abs=0.006)


def test_holms_correction_skips_tests_that_were_not_made():
    corrected = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9]))
    assert corrected == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.9], nan_ok=True)


def test_attainment_surfaces_are_moocores():
    rng = np.random.default_rng(0)
    fronts = [moocore.filter_dominated(rng.integers(20, size=(15, 2))) for _ in range(5)]
    sets = np.repeat(np.arange(5), [len(front) for front in fronts])
    points = moocore.eaf(np.concatenate(fronts), sets)
    surfaces = [points[points[:, 2] == level, :2] for level in np.unique(points[:, 2])]
    grid = np.arange(20.0)
    assert (np.sort(staircases(fronts, grid), axis=0) == staircases(surfaces, grid)).all()
    shares = attainment(fronts, grid)
    for lost, missed in rng.integers(20, size=(30, 2)):
        attained = [(front <= [lost, missed]).all(axis=1).any() for front in fronts]
        assert shares[missed, lost] == np.mean(attained)


def test_a_held_out_front_is_chosen_by_training_errors_alone():
    training = np.array([[0, 9], [9, 0], [9, 9]], dtype=float)
    test = np.array([[1, 6], [6, 3], [0, 0]], dtype=float)
    halves = np.arange(60), np.arange(60, 120)
    splits = [Split(*halves), Split(*halves[::-1])]
    run = combine(
        splits, [Performance(np.ones(60), training, test)] * 2, study.matrix(), Weights(9)
    )
    assert run.front.tolist() == [[2, 12], [12, 6]]
    assert run.measures["hypervolume"] == pytest.approx((58 * 48 + 48 * 6) / 3600)
