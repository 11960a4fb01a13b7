"""The papers' optimisers on a Problem."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.svm import LinearSVC

from spamtune.config import Config
from spamtune.errors import UsageError
from spamtune.optimise import linear
from spamtune.optimise.algorithms import ALGORITHMS, EVALUATIONS, points_astray
from spamtune.optimise.problem import build_problem
from spamtune.scoring.bayes import probabilities, with_bayes
from spamtune.scoring.totals import totals
from spamtune.study.contenders import within
from tests.support import study


def problem_of(matrix):
    return build_problem(matrix, study.stock_rules(), Config())


def solve(name, problem, seed=0):
    evaluations = min(EVALUATIONS[name], 2000)
    return ALGORITHMS[name](problem, evaluations=evaluations, rng=np.random.default_rng(seed))


@pytest.fixture(scope="module")
def problem():
    return problem_of(study.matrix(200, 200))


@pytest.mark.parametrize("from_stock", [False, True])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_beats_the_stock_scores_within_the_bounds(name, from_stock, problem):
    if from_stock:
        problem = replace(problem, starts=problem.stock[None])
    candidates = solve(name, problem)
    assert ((problem.lower <= candidates) & (candidates <= problem.upper)).all()
    assert problem.cost(candidates).min() < 0.6 * problem.cost(problem.stock[None])[0]
    assert (candidates == solve(name, problem)).all()


@pytest.mark.parametrize("name", ALGORITHMS)
def test_copes_with_no_rule_to_move(name):
    pinned = build_problem(study.matrix(), study.stock_rules(), Config(pinned=("*",)))
    assert solve(name, pinned).shape == (1, 0)


@pytest.mark.parametrize("name", ["grindstone", "saga", "svm", "logistic"])
def test_a_higher_ham_cost_loses_less_good_mail(name, problem):
    cheap, dear = (solve(name, replace(problem, ham_cost=cost)) for cost in (0.2, 50))
    assert problem.errors(dear)[0, 0] < problem.errors(cheap)[0, 0]


def test_errors_are_those_of_the_scores_as_written(problem):
    candidates = np.random.default_rng(0).integers(-3000, 3000, (200, 6)).round(-2) / 1000 + 1e-4
    problem = replace(problem, offsets=problem.offsets + 1.2)
    total = (problem.hits @ candidates.round(3).T + problem.offsets[:, None]).round(3)
    assert (total == 5).any()
    expected = np.column_stack([problem.ham @ (total >= 5), problem.spam @ (total < 5)])
    assert (problem.errors(candidates) == expected).all()


def test_saga_counts_points_from_the_threshold_with_its_bias(problem):
    small = replace(
        problem,
        hits=csr_array([[1.0], [2.0]]),
        offsets=np.zeros(2),
        ham=np.array([3.0, 1.0]),
        spam=np.array([2.0, 0.0]),
    )
    assert points_astray(small, np.array([[3.5]])) == 2 * 1.5 + 9 * 2 / 4 * 2.0


def test_the_svm_is_liblinears_where_no_bound_holds_it():
    matrix = study.matrix(200, 200)
    free = within(replace(problem_of(matrix), ham_cost=3), 1000)
    hits = matrix.hits[:, [matrix.columns[name] for name in free.names]].toarray()
    peer = LinearSVC(
        loss="hinge", class_weight={False: 3}, intercept_scaling=5, tol=1e-9, max_iter=10**7
    )
    peer.fit(hits, matrix.is_spam)
    assert solve("svm", free)[0] == pytest.approx(-5 * peer.coef_[0] / peer.intercept_, abs=0.05)


@pytest.mark.parametrize(
    ("errors", "is_finished"),
    [([], False), ([0], True), ([5, 6, 7], False), ([5, 6, 7, 6], False), ([9, 8, 7, 7], True)],
)
def test_sa_train_stops_at_no_errors_or_no_progress_after_three_cycles(errors, is_finished):
    assert linear.is_finished(errors) == is_finished


def cycle_of(matrix, *, as_published):
    rng = np.random.default_rng(0)

    def free(seen):
        return within(replace(problem_of(seen), ham_cost=1), 100)

    return linear.last_cycle(matrix, study.stock_rules(), free, rng, as_published=as_published)


def test_only_the_published_sa_train_lets_bayes_give_labels_away():
    """No token is shared, so an honest Bayes has nothing to say about any message."""
    matrix = study.matrix(telling_tokens=0)
    published, honest = (cycle_of(matrix, as_published=leak) for leak in (True, False))
    assert published.tuning.scores["BAYES_99"][2] > 5
    assert not honest.tuning.scores.keys() & study.BANDS.keys()


def test_sa_train_teaches_a_first_database_and_then_its_errors():
    matrix, stock_rules = study.matrix(), study.stock_rules()
    cycle = cycle_of(matrix, as_published=False)
    assert 20 < cycle.taught.sum() < 50
    said = probabilities(replace(matrix.bayes_counts, learned=cycle.taught), matrix.is_spam)
    flagged = totals(with_bayes(matrix, stock_rules, said), stock_rules, cycle.tuning) >= 5
    assert cycle.taught[flagged != matrix.is_spam].all()


def test_sa_train_keeps_what_production_knows_and_skips_what_it_cannot_learn():
    matrix = study.matrix()
    rows = np.arange(len(matrix))
    known = {"known_ham": (rows < 50) & ~matrix.is_spam, "known_spam": (rows < 50) & matrix.is_spam}
    counts = replace(matrix.bayes_counts, **known, learned=rows < 90)
    taught = cycle_of(replace(matrix, bayes_counts=counts), as_published=False).taught
    assert taught[:50].all()
    assert not taught[90:].any()


def test_sa_train_refuses_logs():
    with pytest.raises(UsageError, match="needs the mail itself"):
        cycle_of(replace(study.matrix(), bayes_counts=None), as_published=False)
