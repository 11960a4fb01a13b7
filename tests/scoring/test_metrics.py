"""The measures, against the tables that the papers print."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from spamtune.scoring import metrics

# Yevseyeva et al., Table 4: FN, FP, TN, TP; Table 5: F at 1, 1.5 and 2; Table 6: hit and strike.
YEVSEYEVA = {
    "Grindstone4SPAM": (
        (17, 42, 6909, 2381),
        (0.987761875, 0.989735883, 0.990844777),
        (0.99291076, 0.006042296),
    ),
    "NSGA-II": (
        (31, 20, 6931, 2367),
        (0.989341693, 0.988467716, 0.987978963),
        (0.98707256, 0.002877284),
    ),
    "SPEA2": (
        (33, 22, 6929, 2365),
        (0.988505747, 0.987632509, 0.987144169),
        (0.98623853, 0.003165012),
    ),
}
# Seewald, Table 3, in percent: each mailbox's ham and spam error, then FP, FN, Err and Err1000.
SEEWALD = {
    "SA-Default": (
        (0.178, 0.045, 0, 0, 0, 0.199, 0.092),
        (28.924, 9.298, 26.232, 21.995, 15.926, 12.622, 23.413),
        (0.004, 18.704, 18.708, 22.650),
    ),
    "BrightMail": (
        (0.079, 0, 0, 0, 0.252, 0.080, 0),
        (32.781, 21.480, 52.465, 51.826, 38.209, 47.769, 38.712),
        (0.003, 38.276, 38.279, 41.465),
    ),
    "Google Mail": (
        (2.221, 0.647, 0.364, 0.277, 8.042, 1.168, 0.569),
        (3.246, 3.697, 2.305, 1.904, 2.398, 1.376, 3.697),
        (0.103, 2.516, 2.619, 105.111),
    ),
    "SA-Train": (
        (0.701, 0.154, 0.278, 0.308, 1.374, 0.964, 0.269),
        (0.627, 0.275, 1.023, 0.892, 1.116, 1.002, 0.731),
        (0.031, 0.766, 0.797, 32.009),
    ),
    "CRM114": (
        (0.507, 0.198, 0.185, 0.129, 1.827, 0.648, 0.378),
        (0.663, 0.602, 0.282, 0.393, 0.987, 0.566, 1.122),
        (0.030, 0.623, 0.653, 30.52),
    ),
    "SpamBayes": (
        (0.343, 0.029, 0, 0, 0.088, 0.077, 0),
        (2.779, 1.511, 1.165, 1.302, 2.380, 1.938, 2.597),
        (0.004, 1.847, 1.851, 6.010),
    ),
}


def measured(counts, **weights):
    is_spam = np.repeat([True, False, False, True], counts)
    margins = np.repeat([-0.001, 0, -0.001, 0], counts)
    return metrics.measures(is_spam, margins, metrics.Weights(9, **weights))


@pytest.mark.parametrize("system", YEVSEYEVA)
def test_yevseyevas_tables_5_and_6_follow_from_table_4(system):
    counts, f_scores, batting = YEVSEYEVA[system]
    found = [measured(counts, beta=beta)["f_score"] for beta in (1, 1.5, 2)]
    assert found == pytest.approx(f_scores, abs=1e-9)
    found = measured(counts)
    assert (found["hit_rate"], found["strike_rate"]) == pytest.approx(batting, abs=1e-8)


@pytest.mark.parametrize("system", SEEWALD)
def test_the_last_rows_of_seewalds_table_3(system):
    *mailboxes, printed = SEEWALD[system]
    ham, spam = (round(np.mean(errors), 3) for errors in mailboxes)
    found = [
        metrics.cost_sensitive_error(ham_error, spam_error, ham_cost=cost, spam_to_ham=17.5)
        for ham_error, spam_error, cost in (
            (ham, 0, 1), (0, spam, 1), (ham, spam, 1), (ham, spam, 1000)
        )
    ]  # fmt: skip
    assert found == pytest.approx(printed, abs=0.0015, rel=2e-4)  # CRM114 has two decimals


def test_the_other_measures_of_the_papers_best_result():
    found = measured((31, 20, 6931, 2367))
    assert round(100 * (1 - found["error"]), 2) == 99.45
    assert found["fp_percent"] == pytest.approx(100 * 20 / 6951)
    assert found["fn_percent"] == pytest.approx(100 * 31 / 2398)
    assert found["precision"] == 2367 / 2387
    assert [found[f"tcr_{cost}"] for cost in (1, 9, 999)] == [2398 / 51, 2398 / 211, 2398 / 20011]
    at_own_mix = measured((31, 20, 6931, 2367), spam_to_ham=2398 / 6951)["cost_sensitive_error"]
    assert found["cost_sensitive_error"] == pytest.approx(at_own_mix) == 211 / 9349


def test_a_measure_without_a_divisor_is_none():
    found = measured((0, 0, 5, 0), spam_to_ham=2)
    assert found["ham_error"] == 0
    for name in "spam_error", "precision", "f_score", "tcr_9", "auc", "cost_sensitive_error":
        assert found[name] is None


def test_area_under_the_curve_counts_ties_as_a_half():
    rng = np.random.default_rng(0)
    is_spam = rng.random(300) < 0.3
    scores = rng.integers(5, size=300) + is_spam * 1.0
    assert metrics.area_under_curve(is_spam, scores) == pytest.approx(
        roc_auc_score(is_spam, scores)
    )


def test_weeks_start_on_monday_and_skip_undated_mail():
    monday = 1_704_067_200  # 2024-01-01
    times = np.array([monday, monday - 1, 0, monday + 7 * 86_400 - 1, 2**62])
    weeks = metrics.by_week(SimpleNamespace(received=times))
    assert {week: rows.tolist() for week, rows in weeks.items()} == {
        "2023-12-25": [1],
        "2024-01-01": [0, 3],
    }
