"""The shared loop and its parts, against slow, obvious twins and against pymoo."""

import math
from dataclasses import replace

import moocore
import numpy as np
import pytest
from deap.tools import selNSGA2
from scipy.stats import ks_2samp

from spamtune.optimise import algorithms
from spamtune.optimise.deap_search import Individual
from spamtune.optimise.evolution import CrossAndMutate, Search, evolve
from tests.support.zdt import hypervolume, pymoo_front, zdt

MULTI = {
    "nsga2": algorithms.NSGA2,
    "spea2": algorithms.SPEA2,
    "ssnsga2": algorithms.STEADY_NSGA2,
    "smsemoa": algorithms.SMS_EMOA,
}
ALL = {**MULTI, "grindstone": algorithms.GRINDSTONE, "saga": algorithms.SAGA}


def rng(seed=0):
    return np.random.default_rng(seed)


def box(genes, low=-5.0, high=5.0, objective=None):
    return Search(objective, np.full(genes, low), np.full(genes, high))


def dominates(one, other):
    return all(one <= other) and any(one < other)


def trade_off(size, seed, *, whole=False):
    """Points that are all non-dominated; whole numbers repeat."""
    first = rng(seed).integers(30, size=size) if whole else rng(seed).random(size) * 30
    return np.column_stack([first, (30 - first) ** 2]).astype(float)


@pytest.mark.parametrize("problem", ["zdt1", "zdt2", "zdt3"])
@pytest.mark.parametrize("name", MULTI)
def test_finds_as_good_a_front_as_pymoo(name, problem):
    search = zdt(problem, n_var=6)
    method = replace(MULTI[name], population=40, brood=min(MULTI[name].brood, 40))
    ours = [evolve(search, method, evaluations=3200, rng=rng(seed)).objectives for seed in range(3)]
    peer = name.replace("ssnsga2", "nsga2")
    theirs = [pymoo_front(peer, search, evaluations=3200, seed=s, population=40) for s in range(3)]
    assert max(map(hypervolume, ours)) > 0.99 * max(map(hypervolume, theirs)) > 0.4


@pytest.mark.parametrize("name", ALL)
def test_stays_in_bounds_and_repeats_with_its_seed(name):
    seen = []

    def objective(genes):
        seen.append(genes.copy())
        both = np.column_stack([genes.sum(axis=1), -genes[:, 0]])
        return both if name in MULTI else both[:, :1]

    starts = np.array([[9.0, 2.0, -9.0]])
    search = Search(objective, np.array([0.001, 2, -6]), np.array([6, 2, -0.001]), starts)
    first, second = (evolve(search, ALL[name], evaluations=777, rng=rng()) for _ in range(2))
    tried = np.concatenate(seen)
    assert ((search.lower <= tried) & (tried <= search.upper)).all()
    assert tried[0].tolist() == [6, 2, -6]
    assert starts.tolist() == [[9, 2, -9]]
    assert (first.genes == second.genes).all()
    assert (first.objectives == objective(first.genes)).all()
    assert len(tried) == 2 * 777


def test_a_good_start_is_never_lost():
    def objective(genes):
        return np.abs(genes - 1.234).sum(axis=1, keepdims=True) * np.ones(2)

    search = replace(box(20, objective=objective), starts=np.full((1, 20), 1.234))
    for method in MULTI.values():
        assert (evolve(search, method, evaluations=500, rng=rng()).front() == 1.234).all()


def test_a_steady_state_child_only_has_living_parents():
    """Each child is named by a serial number and carries its parents' numbers."""
    serials = iter(range(100, 10**6))

    def vary(mothers, fathers, search, rng):
        names = [next(serials) for _ in mothers]
        return np.column_stack([names, mothers[:, 0], fathers[:, 0]])

    def the_oldest_dies(objectives, size):
        if len(objectives) > size:
            assert set(objectives[0, 1:]) <= set(objectives[1:, 0])
            births.append(objectives[0, 0])
        ages = [births.index(name) for name in objectives[:, 0]]
        return np.argsort(ages)[-size:], np.zeros(len(objectives))

    births = list(range(10))
    starts = np.arange(10.0)[:, None].repeat(3, axis=1)
    search = replace(box(3, 0, 10**6, objective=np.copy), starts=starts)
    method = replace(algorithms.STEADY_NSGA2, survive=the_oldest_dies, vary=vary, population=10)
    evolve(search, method, evaluations=500, rng=rng())
    assert len(set(births)) == 500


def test_crossover_spreads_children_as_debs_formula_does():
    def child(low, high, draw, upwards, index=2):
        beta = 1 + 2 * ((1 - high) if upwards else low) / (high - low)
        alpha = 2 - beta ** -(index + 1)
        inner = draw * alpha if draw <= 1 / alpha else 1 / (2 - draw * alpha)
        spread = inner ** (1 / (index + 1)) * (high - low)
        return (low + high + (spread if upwards else -spread)) / 2

    vary = CrossAndMutate(crossover_index=2, mutations=0, twins=False)
    ours = vary(np.full((2000, 10), 0.1), np.full((2000, 10), 0.6), box(10, 0, 1), rng())
    crossed = ours[ours != 0.1]
    expected = [child(0.1, 0.6, draw, n % 2) for n, draw in enumerate(rng(1).random(9000))]
    assert len(crossed) / ours.size == pytest.approx(0.9 * 0.5, abs=0.02)
    assert ks_2samp(crossed, expected).pvalue > 0.01


def test_twins_lie_on_opposite_sides_of_their_parents():
    mothers, fathers = rng().uniform(-1, 1, (2, 40, 10))
    children = CrossAndMutate(mutations=0)(mothers, fathers, box(10, -99, 99), rng())
    assert children[:20] + children[20:] == pytest.approx(mothers[:20] + fathers[:20])
    assert (children[:20] != mothers[:20]).mean() == pytest.approx(0.45, abs=0.15)


@pytest.mark.parametrize("objectives", [2, 3])
@pytest.mark.parametrize("seed", range(10))
def test_nsga2_keeps_the_points_that_deap_keeps(seed, objectives):
    points = rng(seed).random((120, objectives))
    points[:, 1] += 3 * (1 - points[:, 0])  # so that the fronts are long
    pool = [Individual(*each) for each in enumerate(points.tolist())]
    for size in 10, 37, 60, 100:
        theirs = {each.row for each in selNSGA2(pool, size)}
        ours = set(algorithms.nsga2_survive(points, size)[0])
        assert len(ours) == size
        # Only between the ends of a front, which tie, is the choice free.
        assert all(pool[row].fitness.crowding_dist == math.inf for row in ours ^ theirs)


def test_nsga2_drops_repeats_but_those_of_the_ends_before_any_distinct_point():
    points = trade_off(60, 0, whole=True)
    distinct = set(map(tuple, points))
    assert (
        set(map(tuple, points[algorithms.nsga2_survive(points, len(distinct) + 2)[0]])) == distinct
    )


def test_mutation_moves_one_gene_as_debs_formula_does():
    def mutant(value, draw, power=3):
        if draw < 0.5:
            return value + (2 * draw + (1 - 2 * draw) * (1 - value) ** power) ** (1 / power) - 1
        return value + 1 - (2 * (1 - draw) + (2 * draw - 1) * value**power) ** (1 / power)

    parents = np.full((9000, 10), 0.2)
    ours = CrossAndMutate(mutation_index=2)(parents, parents, box(10, 0, 1), rng())
    assert (ours != 0.2).sum() / 9000 == pytest.approx(1, abs=0.04)
    assert ks_2samp(ours[ours != 0.2], [mutant(0.2, d) for d in rng(1).random(9000)]).pvalue > 0.01


@pytest.mark.parametrize("seed", range(5))
def test_crowding_is_the_gap_between_neighbours_in_a_front(seed):
    points = rng(seed).random((60, 3))
    ranks = moocore.pareto_rank(points)
    expected = np.zeros(60)
    for rank in set(ranks):
        for column in points.T:
            front = sorted(np.flatnonzero(ranks == rank), key=column.__getitem__)
            expected[[front[0], front[-1]]] = np.inf
            for before, point, after in zip(front, front[1:], front[2:], strict=False):
                expected[point] += (column[after] - column[before]) / np.ptp(column[front])
    assert algorithms.crowding(points, ranks) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_spea2_fitness_is_strength_plus_density(seed):
    points = rng(seed).integers(12, size=(50, 2)).astype(float)
    strengths = [sum(dominates(one, other) for other in points) for one in points]
    expected = [
        sum(
            strength
            for strength, other in zip(strengths, points, strict=True)
            if dominates(other, one)
        )
        + 1 / (2 + sorted(math.dist(one, other) for other in points)[7])
        for one in points
    ]
    assert algorithms.spea2_survive(points, 25)[1] == pytest.approx(expected)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("size", [10, 35])
def test_spea2_truncates_the_nearest_point_first(size, whole):
    points = trade_off(50, size, whole=whole)
    expected = list(map(tuple, points))
    while len(expected) > size:
        expected.remove(min(expected, key=lambda p: sorted(math.dist(p, q) for q in expected)))
    living = points[algorithms.spea2_survive(points, size)[0]]
    assert len(living) == size
    assert set(map(tuple, living)) == set(expected)


@pytest.mark.parametrize("seed", range(5))
def test_sms_emoa_keeps_the_most_hypervolume(seed):
    points = trade_off(20, seed, whole=seed > 2)
    far = [1e6, 1e6]
    most = max(moocore.hypervolume(np.delete(points, row, 0), ref=far) for row in range(20))
    living = points[algorithms.smsemoa_survive(points, 19)[0]]
    assert moocore.hypervolume(living, ref=far) == pytest.approx(most, rel=0, abs=1e-3)


def test_sms_emoa_drops_from_the_worst_front():
    points = np.array([[0, 9], [1, 8.99], [2, 8], [50, 50], [9, 0]], dtype=float)
    assert algorithms.smsemoa_survive(points, 4)[0].tolist() == [0, 1, 2, 4]


def test_grindstone_uses_its_seven_operators_at_their_odds():
    mothers, fathers = np.tile([0.1, 1.2], (20_000, 1)), np.tile([0.3, 0.9], (20_000, 1))
    children = algorithms.grindstone_vary(mothers, fathers, box(2, -9, 9), rng())

    def share(child):
        return np.isclose(children, child).all(axis=1).mean()

    assert share([0.2, 1.05]) == pytest.approx(0.2, abs=0.01)
    assert share([0.1, 0.9]) == pytest.approx(0.1, abs=0.01)
    assert share([0.3, 1.2]) == pytest.approx(0.1, abs=0.01)
    for parent in mothers[0], fathers[0]:
        steps = np.round((children - parent) * 2, 6)
        assert (steps % 1 == 0).all(axis=1).mean() == pytest.approx(0.3, abs=0.01)
        assert share(parent) == pytest.approx(0.1, abs=0.015)


def test_grindstone_seeds_by_moving_any_number_of_genes_in_half_points():
    seeds = algorithms.grindstone_spread(np.zeros((9000, 10)), None, box(10, -9, 9), rng())
    assert set(seeds.ravel()) == set(np.arange(-5, 5.5, 0.5))
    moved = np.bincount((seeds != 0).sum(axis=1)) / 9000
    assert moved[1:9] == pytest.approx(np.full(8, 0.105), abs=0.015)


def test_saga_children_replace_the_worst_even_when_they_are_worse():
    living, _ = algorithms.saga_survive(np.array([[9.0], [8], [3], [1], [2], [4]]), 4)
    assert sorted(living) == [0, 1, 3, 4]
