from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from spamtune.optimise.deap_search import cmaes, nsga3
from spamtune.optimise.evolution import Search
from tests.support.zdt import hypervolume, pymoo_front, zdt


def rng(seed=0):
    return np.random.default_rng(seed)


def valley(genes):
    """Narrow and askew, so that only a learned covariance gets down it. Lowest at all ones."""
    return ((genes - 1).cumsum(axis=1) ** 2) @ np.geomspace(1, 1e4, genes.shape[1])


VALLEY = Search(valley, np.full(6, -5.0), np.full(6, 5.0))


def test_cmaes_gets_down_a_narrow_valley_and_then_stops():
    seen = []
    search = replace(VALLEY, objective=lambda genes: seen.append(len(genes)) or valley(genes))
    assert cmaes(search, evaluations=10**6, rng=rng()) == pytest.approx(np.ones(6), abs=1e-5)
    assert sum(seen) < 10_000


def test_cmaes_keeps_to_its_bounds_and_its_budget():
    seen = []

    def objective(genes):
        seen.append(genes)
        return ((genes - [9, 9, -1]) ** 2).sum(axis=1)

    search = Search(objective, np.array([0.001, 2, -6]), np.array([6, 2, -0.001]))
    assert cmaes(search, evaluations=777, rng=rng()) == pytest.approx([6, 2, -1], abs=0.01)
    tried = np.concatenate(seen)
    assert len(tried) <= 777
    assert ((search.lower <= tried) & (tried <= search.upper)).all()


def test_cmaes_never_loses_a_good_start():
    search = replace(VALLEY, starts=np.array([np.zeros(6), np.ones(6)]))
    assert (cmaes(search, evaluations=200, rng=rng()) == 1).all()


def test_nsga3_finds_as_good_a_front_as_pymoos_nsga2():
    search = zdt("zdt1", n_var=6)
    ours = search.objective(nsga3(search, evaluations=8000, rng=rng()))
    theirs = pymoo_front("nsga2", search, evaluations=8000, seed=0)
    assert hypervolume(ours) > 0.99 * hypervolume(theirs) > 0.4


@pytest.mark.parametrize(("run", "search"), [(cmaes, VALLEY), (nsga3, zdt("zdt1", n_var=6))])
def test_the_seed_alone_decides_and_the_global_generator_is_left_as_it_was(run, search):
    def result(seed):
        return run(search, evaluations=600, rng=rng(seed)).tolist()

    np.random.seed(1)
    alone = result(0)
    assert np.random.random() == np.random.RandomState(1).random()
    with ThreadPoolExecutor(3) as threads:
        first, other, second = threads.map(result, [0, 1, 0])
    assert alone == first == second != other
