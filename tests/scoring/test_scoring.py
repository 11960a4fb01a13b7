from dataclasses import replace

import numpy as np

from spamtune.model import BayesBand, SubruleMeta, Tally, Tuning
from spamtune.scoring.metrics import time_blocks
from spamtune.scoring.totals import generated_hits, totals
from tests.support.evidence import from_columns, rule, site


def test_totals_round_to_three_decimals_count_every_hit_and_ignore_subrules():
    stock_rules = site(rule("A", 4.9996), rule("B", 4.9994), rule("AWL", 1.0)).stock_rules
    columns = {
        "A": [1, 0, 0],
        "B": [0, 1, 0],
        "PILLS": [0, 0, 3],
        "__HURRY": [1] * 3,
        "AWL": [1] * 3,
    }
    matrix = replace(from_columns([1, 1, 1], columns), offsets=np.array([0, 0, -0.25]))
    assert totals(matrix, stock_rules).tolist() == [5.0, 4.999, 2.75]


def test_only_the_matrix_own_score_set_counts():
    matrix = from_columns([1], {"PILLS": [1]}, score_set=1)
    assert totals(matrix, site().stock_rules, Tuning(5, {"PILLS": (2, 3, 4, 5)})).tolist() == [3]


def test_generated_rules_hit_once_and_fall_silent_without_their_terms():
    matrix = from_columns([1, 1, 1], {"__A": [5, 1, 0], "__B": [1, 0, 1]})
    matrix = replace(matrix, bayes=np.array([0.5, 0.55, np.nan]))
    rules = [
        SubruleMeta(("__A",)),
        SubruleMeta(("__GONE",)),
        Tally(("__A", "__B", "__GONE"), (2, 3, 9), 3),
        BayesBand(0.5, 0.6),
    ]
    expected = [[1, 1, 0], [0, 0, 0], [1, 0, 1], [0, 1, 0]]
    assert generated_hits(matrix, rules).toarray().T.tolist() == expected


def test_time_blocks_cut_each_class_by_itself_and_keep_near_duplicates_together():
    matrix = from_columns([1, 1, 1, 1, 0, 0, 0, 0], {"A": [0] * 8})
    assert time_blocks(matrix, [0.5]).tolist() == [0, 0, 1, 1, 0, 0, 1, 1]
    copied = replace(matrix, duplicates=np.array([0, 1, 2, 0, 4, 5, 6, 7]))
    assert time_blocks(copied, [0.5]).tolist() == [0, 0, 1, 0, 0, 0, 1, 1]
