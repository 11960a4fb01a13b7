"""The ZDT test problems, for spamtune's evolutionary algorithms and for pymoo's."""

import moocore
import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.algorithms.moo.sms import SMSEMOA
from pymoo.algorithms.moo.spea2 import SPEA2
from pymoo.core.problem import Problem
from pymoo.operators.crossover.sbx import SBX
from pymoo.operators.mutation.pm import PM
from pymoo.optimize import minimize
from pymoo.problems import get_problem

from spamtune.optimise.evolution import Search

_PYMOO = {"nsga2": NSGA2, "spea2": SPEA2, "smsemoa": SMSEMOA}


def zdt(name, **options):
    problem = get_problem(name, **options)
    return Search(problem.evaluate, problem.xl, problem.xu)


def hypervolume(objectives):
    return moocore.hypervolume(objectives, ref=[1.1, 1.1])


def pymoo_front(name, search, *, evaluations, seed, population=100, brood=None):
    """The objectives of the front that pymoo finds with the first paper's operators."""

    class Same(Problem):
        def _evaluate(self, genes, out, *_, **__):
            out["F"] = search.objective(genes)

    genes = len(search.lower)
    algorithm = _PYMOO[name](
        pop_size=population,
        n_offsprings=brood,
        crossover=SBX(prob=0.9, eta=20),
        mutation=PM(prob=1.0, prob_var=1 / genes, eta=20),
    )
    problem = Same(n_var=genes, n_obj=2, xl=search.lower, xu=search.upper)
    return np.atleast_2d(minimize(problem, algorithm, ("n_eval", evaluations), seed=seed).F)
