"""The convex fits that the default tuner blends. They differ in how far they trust the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import diags_array, vstack

from spamtune.model import GeneratedRule
from spamtune.optimise import convex
from spamtune.optimise.problem import Problem, Space, build_space, pose
from spamtune.scoring.matrix import Floats, HitMatrix, Mask, joined
from spamtune.scoring.metrics import time_blocks
from spamtune.tune.labels import has_only_corrections, message_weights
from spamtune.tune.parameters import Recipe
from spamtune.tune.replay import Task


@dataclass(frozen=True, eq=False)
class Training:
    """What one round fits to: its labelled mail, and then the stand-ins for what is missing."""

    task: Task
    labelled: HitMatrix
    matrix: HitMatrix
    ham: Floats  # how much each row counts as good mail
    spam: Floats

    def space(self, generated: Sequence[tuple[GeneratedRule, int]] = ()) -> Space:
        task, parameters = self.task, self.task.parameters
        undecided = parameters.most_for_undecided_bayes
        if has_only_corrections(task.matrix, parameters):
            undecided = parameters.most_for_undecided_in_sample
        rules, pinned = task.site.stock_rules, task.config.pinned
        return build_space(self.labelled, rules, pinned, generated, most_if_undecided=undecided)

    def problem(self, space: Space, rows: Mask | bool = True) -> Problem:
        weights = (self.ham * rows, self.spam * rows)
        return pose(space, self.matrix, self.task.parameters.ham_weight, weights)

    def is_later(self, cut: float) -> Mask:
        """Stand-ins have no place in time, so they alternate."""
        stand_ins = np.arange(len(self.matrix) - len(self.labelled))
        return np.append(time_blocks(self.labelled, [cut]) > 0, stand_ins % 2 == 1)


def training(task: Task, labelled: HitMatrix) -> Training:
    ham, spam = message_weights(labelled, task.site.stock_rules, task.parameters)
    missing = [safeguard.stand_ins for safeguard in task.safeguards]
    each_kind = task.parameters.stand_in_weight * ham.sum()
    ham = np.concatenate([ham, *(np.full(len(m), each_kind / len(m)) for m in missing)])
    spam = np.pad(spam, (0, len(ham) - len(spam)))
    return Training(task, labelled, joined([labelled, *missing]), ham, spam)


def fit_recipe(
    task: Task,
    space: Space,
    problem: Problem,
    recipe: Recipe,
    start: Floats | None = None,
    *,
    capped: bool = True,
) -> Floats:
    """Without `capped`, negative points are not rationed: to learn how much each sign says."""
    parameters = task.parameters
    is_meta = space.is_generated & ~space.is_band
    limited = space if capped else replace(space, earnable=space.earnable & ~is_meta)
    prior = convex.Prior(
        centre=space.stock,
        l2=np.select([space.is_band, is_meta], [parameters.band_l2, parameters.meta_l2], recipe.l2),
        l1=parameters.meta_l1 * is_meta * np.where(space.upper > 0, 1, -1),
        limits=limited.limits(),
    )
    return convex.fit(_also_without_bayes(space, problem, recipe.silence), prior, start)


def _also_without_bayes(space: Space, problem: Problem, weight: float) -> Problem:
    """Bayes explains most labelled mail away. This makes the rules learn to manage without it."""
    if not weight or not space.is_band.any():
        return problem
    silent = problem.hits @ diags_array(1.0 * ~space.is_band)
    return replace(
        problem,
        hits=vstack([problem.hits, silent], format="csr"),
        offsets=np.tile(problem.offsets, 2),
        ham=np.concatenate([problem.ham, weight * problem.ham]),
        spam=np.concatenate([problem.spam, weight * problem.spam]),
    )
