"""Run one of the papers' optimisers for a proposal: inside the policy, from good starts."""

from dataclasses import replace

import numpy as np

from spamtune.config.schema import Config
from spamtune.model.evidence import HitMatrix
from spamtune.model.tuning import SiteRules
from spamtune.optimise import convex
from spamtune.optimise.algorithms import ALGORITHMS, EVALUATIONS
from spamtune.optimise.front import Front
from spamtune.optimise.policy import pose
from spamtune.optimise.space import build_space


def front(
    algorithm: str, matrix: HitMatrix, site: SiteRules, config: Config, rng: np.random.Generator
) -> Front:
    space = build_space(matrix, site.baseline, config.pinned)
    problem = pose(space, matrix, config.ham_cost)
    candidates = space.repair(space.stock[None])
    if space.rules:
        live = [
            site.live.scores.get(name, site.baseline.rules[name].scores)[matrix.score_set]
            for name in space.rules
        ]
        fitted = convex.logistic(problem, evaluations=1, rng=rng)
        problem = replace(problem, starts=space.repair(np.vstack([fitted, live])))
        search = ALGORITHMS[algorithm]
        candidates = space.repair(search(problem, evaluations=EVALUATIONS[algorithm], rng=rng))
    errors = problem.errors(candidates)
    return Front(space.rules, (), candidates, errors, errors[:, 0] / max(problem.ham.sum(), 1))
