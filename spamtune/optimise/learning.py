"""Keep tuned scores from teaching Bayes that spam is good mail."""

from dataclasses import replace

import numpy as np

from spamtune.model.evidence import HitMatrix
from spamtune.model.rules import BAYES_BIT, RuleSet
from spamtune.optimise.front import Front
from spamtune.verdict.autolearn import auto_learns, counts_towards_learning, ham_below
from spamtune.verdict.scoring import column_scores

_MARGIN = 0.1  # survives rounding, and the dropping of small changes


def safe_to_learn_by(front: Front, matrix: HitMatrix, baseline: RuleSet) -> Front:
    """Give back as much of the lowered scores as keeps each spam above the ham-learning level.

    Only the sets without Bayes count towards that level.
    """
    if matrix.score_set & BAYES_BIT or not auto_learns(baseline):
        return front
    counted = [
        n in baseline.rules and counts_towards_learning(baseline.rules[n]) for n in matrix.names
    ]
    stock = column_scores(matrix, baseline)
    spam = matrix.hits[matrix.is_spam]
    room = spam @ (stock * counted) - ham_below(baseline)
    columns = np.array([matrix.columns[name] for name in front.rules], dtype=np.int64)
    hits = spam[room >= 0][:, columns]
    room = np.maximum(room[room >= 0] - _MARGIN, 0)

    scores = front.scores.copy()
    for candidate in scores[:, : len(columns)]:
        change = (candidate - stock[columns]) * np.array(counted, dtype=bool)[columns]
        fall = np.maximum(-change, 0)
        excess = -(hits @ change) - room
        rows = np.flatnonzero(excess > 0)
        short = hits[rows].tocoo()
        given_back = np.zeros(len(columns))
        np.maximum.at(given_back, short.col, (excess[rows] / (short @ fall))[short.row])
        candidate += fall * given_back
    return replace(front, scores=scores)
