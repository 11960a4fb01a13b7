"""Evolve blends of the convex fits, judged on the mail that came after each fit.

A genome has a share for each recipe and a shift of the cut-off, in log-odds. One genome applies
to the fits of every round, so earlier rounds show how it will do in this one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from spamtune.optimise.algorithms import NSGA2
from spamtune.optimise.convex import USUAL_THRESHOLD, slope
from spamtune.optimise.evolution import Search, evolve
from spamtune.optimise.problem import Front, Problem, Space, pose
from spamtune.scoring.matrix import Floats
from spamtune.tune.fit import Training, fit_recipe, training
from spamtune.tune.generated import choose_rules
from spamtune.tune.labels import message_weights
from spamtune.tune.parameters import CutOffPrior, Parameters
from spamtune.tune.replay import Round, Task, sample
from spamtune.tune.unseen import risk


@dataclass(frozen=True, eq=False)
class _Fits:
    space: Space
    scores: Floats  # recipes x scores

    def blend(self, genomes: Floats) -> Floats:
        # Scaling every score moves the cut-off while `required_score` stays where it is.
        scale = USUAL_THRESHOLD / (USUAL_THRESHOLD - genomes[:, -1:])
        return self.space.repair(scale * (_shares(genomes) @ self.scores))


@dataclass(frozen=True, eq=False)
class _Test:
    fits: _Fits
    mail: Problem
    trained_on: int

    def errors(self, genomes: Floats, softness: float) -> Floats:
        """Smoothed false positives and false negatives, as genomes x 2."""
        mail = self.mail
        margins = mail.hits @ self.fits.blend(genomes).T + (mail.offsets - mail.threshold)[:, None]
        flagged = expit(margins * (slope(mail.threshold) / softness))
        return np.column_stack([mail.ham @ flagged, mail.spam.sum() - mail.spam @ flagged])


def fronts(rounds: Sequence[Round], rng: np.random.Generator) -> Iterator[tuple[Space, Front]]:
    """A front for each round, made without its later mail."""
    past: list[_Test] = []
    for each in rounds:
        task, parameters = each.task, each.task.parameters
        fits = _fit_recipes(training(task, each.train))
        space = fits.space
        genomes, losses = _evolve(task, fits, past, rng)
        trials = past or [_Test(fits, pose(space, each.train, 1), 0)]
        lost = sum(test.errors(genomes, parameters.error_softness)[:, 0] for test in trials)
        lost_share = np.array(lost / max(sum(test.mail.ham.sum() for test in trials), 1))
        scores, unmeasured = fits.blend(genomes), np.zeros(len(genomes))
        yield space, Front(space.rules, space.generated, scores, losses, lost_share, unmeasured)
        later = each.later.take(sample(np.arange(len(each.later)), parameters))
        weights = message_weights(later, task.site.stock_rules, parameters)
        past.append(_Test(fits, pose(space, later, 1, weights), len(each.train)))


def risk_meter(task: Task, space: Space) -> Callable[[Floats], Floats]:
    """For candidates x scores, how far each goes past the risk that the stand-ins may run."""
    threshold = space.stock_rules.required_score
    kinds = [(*space.features(each.stand_ins), each.most_risk) for each in task.safeguards]

    def excess(scores: Floats) -> Floats:
        total = np.zeros(len(scores))
        for hits, offsets, most in kinds:
            margins = hits @ scores.T + (offsets - threshold)[:, None]
            total += np.maximum(risk(margins, threshold, task.parameters) / most - 1, 0)
        return total

    return excess


def _fit_recipes(mail: Training) -> _Fits:
    task = mail.task
    space = mail.space(choose_rules(mail) if task.config.generated_rules else [])
    problem = mail.problem(space)
    scores: list[Floats] = []
    for recipe in task.parameters.recipes:
        scores.append(fit_recipe(task, space, problem, recipe, scores[0] if scores else None))
    return _Fits(space, space.repair(np.array(scores)))


def _evolve(
    task: Task, fits: _Fits, past: Sequence[_Test], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    parameters, excess_risk = task.parameters, risk_meter(task, fits.space)
    has_bayes = fits.space.is_band.any()
    prior = parameters.prior_with_bayes if has_bayes else parameters.prior_without_bayes

    def losses(genomes: Floats) -> Floats:
        total = _prior_losses(genomes, prior, parameters)
        for test in past:
            # A round that had nearly as much mail as this one says most about it.
            weight = (test.trained_on / past[-1].trained_on) ** parameters.round_emphasis
            total += weight * test.errors(genomes, parameters.error_softness)
        return total

    def objectives(genomes: Floats) -> Floats:
        # Logarithms spread the front evenly over the orders of magnitude of `ham_cost`. An unsafe
        # blend loses on both counts, so the front runs up to the edge of what is safe.
        excess = excess_risk(fits.blend(genomes))[:, None] if task.safeguards else np.zeros(1)
        return np.asarray(np.log(losses(genomes)) + np.sign(excess) + excess)

    recipes = len(parameters.recipes)
    shifts = np.linspace(parameters.lowest_shift, parameters.highest_shift, parameters.shifts_tried)
    even = np.column_stack([np.full((len(shifts), recipes), 0.5), shifts])
    pure = np.vstack([np.c_[np.eye(recipes), np.full(recipes, shift)] for shift in (-1, 0, 1)])
    lower, upper = np.append(np.zeros(recipes), shifts[0]), np.append(np.ones(recipes), shifts[-1])
    search = Search(objectives, lower, upper, np.vstack([even, pure]))
    method = replace(NSGA2, population=parameters.population, brood=parameters.population)
    genomes = evolve(search, method, evaluations=parameters.evaluations, rng=rng).front()
    return genomes, losses(genomes)


def _prior_losses(genomes: Floats, prior: CutOffPrior, parameters: Parameters) -> Floats:
    """Cheapest at an even blend, and at a shift of log(natural_cost / ham_cost)."""
    lean = np.exp(genomes[:, -1] / 2)
    unevenness = ((_shares(genomes) - 1 / len(parameters.recipes)) ** 2).sum(axis=1, keepdims=True)
    weight = prior.trust + parameters.trust_in_even_blend * unevenness
    return np.asarray(weight * np.column_stack([lean / prior.natural_cost, 1 / lean]))


def _shares(genomes: Floats) -> Floats:
    parts = genomes[:, :-1] + 1e-9
    return np.asarray(parts / parts.sum(axis=1, keepdims=True))
