"""Evolve blends of the convex fits, judged on the mail that came after each fit.

A genome has a share for each recipe and a shift of the cut-off, in log-odds. One genome applies
to the fits of every round, so earlier rounds show how it will do in this one.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from spamtune.config import Config
from spamtune.model import RuleSet
from spamtune.optimise.algorithms import NSGA2
from spamtune.optimise.convex import USUAL_THRESHOLD, slope
from spamtune.optimise.evolution import Search, evolve
from spamtune.optimise.problem import Front, Problem
from spamtune.optimise.space import Space, build_space, pose
from spamtune.scoring.matrix import Floats, HitMatrix
from spamtune.scoring.metrics import ages
from spamtune.tune.fit import HAM_WEIGHT, RECIPES, fit_recipe, message_weights, stand_ins
from spamtune.tune.generated import choose_rules

EVALUATIONS = 1600
_METHOD = replace(NSGA2, population=80, brood=80)
_SHIFTS = np.linspace(-8, 2.5, 43)
_SOFTNESS = 0.6  # log-odds over which an error fades in, so that near misses count too
_TRUST_IN_EVEN_BLEND = 1.5


class Lesson(NamedTuple):
    train: HitMatrix
    later: HitMatrix
    suspected_strangers: float  # the share of good mail that Bayes suspects if its sender is new


@dataclass(frozen=True)
class _Prior:
    """Held-out mail has few errors to learn from, so it must outweigh this to move a genome."""

    natural_cost: float  # the `ham_cost` that the fits' own cut-off suits
    trust: float  # imaginary messages that bear that out

    def losses(self, genomes: Floats) -> Floats:
        """Cheapest at an even blend, and at a shift of log(natural_cost / ham_cost)."""
        lean = np.exp(genomes[:, -1] / 2)
        unevenness = ((_shares(genomes) - 1 / len(RECIPES)) ** 2).sum(axis=1, keepdims=True)
        weight = self.trust + _TRUST_IN_EVEN_BLEND * unevenness
        return np.asarray(weight * np.column_stack([lean / self.natural_cost, 1 / lean]))


_PRIOR_WITH_BAYES = _Prior(natural_cost=6, trust=15)
# Rules alone learn slowly. Their fits stay more timid than HAM_WEIGHT asks, and earlier rounds,
# having had less mail, overstate the need for caution.
_PRIOR_WITHOUT_BAYES = _Prior(natural_cost=24, trust=40)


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
    weight: float = 1.0

    def errors(self, genomes: Floats) -> Floats:
        """Smoothed false positives and false negatives, as genomes x 2."""
        mail = self.mail
        margins = mail.hits @ self.fits.blend(genomes).T + (mail.offsets - mail.threshold)[:, None]
        flagged = expit(margins * (slope(mail.threshold) / _SOFTNESS))
        return np.column_stack([mail.ham @ flagged, mail.spam.sum() - mail.spam @ flagged])


def fronts(
    rounds: Iterable[Lesson],
    stock_rules: RuleSet,
    config: Config,
    rng: np.random.Generator,
) -> Iterator[Front]:
    """A front for each round, made without its later mail."""
    past: list[tuple[_Test, int]] = []
    for train, later, suspected_strangers in rounds:
        ham, spam = message_weights(train, stock_rules)
        missing = stand_ins(train, stock_rules, suspected_strangers)
        fits = _fit_recipes(train, stock_rules, config, (ham + missing, spam))
        # A round that had nearly as much mail as this one says most about it.
        tests = [replace(test, weight=(size / past[-1][1]) ** 3) for test, size in past]
        rows = np.flatnonzero(missing)
        unseen = pose(fits.space, train.take(rows), 1, (missing[rows], 0 * missing[rows]))
        prior = _PRIOR_WITH_BAYES if fits.space.is_band.any() else _PRIOR_WITHOUT_BAYES
        genomes, losses = _evolve([*tests, _Test(fits, unseen)], prior, rng)
        trials = tests or [_Test(fits, pose(fits.space, train, 1))]
        lost = sum(test.errors(genomes)[:, 0] for test in trials)
        lost_share = lost / max(sum(test.mail.ham.sum() for test in trials), 1)
        space = fits.space
        yield Front(space.rules, space.generated, fits.blend(genomes), losses, np.array(lost_share))
        mail = pose(space, later, 1, message_weights(later, stock_rules))
        past.append((_Test(fits, mail), len(train)))


def _fit_recipes(
    matrix: HitMatrix, stock_rules: RuleSet, config: Config, weights: tuple[Floats, Floats]
) -> _Fits:
    pinned = config.pinned
    generated = choose_rules(matrix, stock_rules, pinned, weights) if config.generated_rules else []
    space = build_space(matrix, stock_rules, pinned, generated)
    problems = {}
    for recency in {recipe.recency for recipe in RECIPES}:
        emphasis = np.exp(recency * ages(matrix))
        ham, spam = (each * emphasis / emphasis.mean() for each in weights)
        problems[recency] = pose(space, matrix, HAM_WEIGHT, (ham, spam))
    scores: list[Floats] = []
    for recipe in RECIPES:
        start = scores[0] if scores else None
        scores.append(fit_recipe(space, problems[recipe.recency], recipe, start))
    return _Fits(space, space.repair(np.array(scores)))


def _evolve(
    tests: Sequence[_Test], prior: _Prior, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    def losses(genomes: Floats) -> Floats:
        return prior.losses(genomes) + sum(test.weight * test.errors(genomes) for test in tests)

    recipes = len(RECIPES)
    even = np.column_stack([np.full((len(_SHIFTS), recipes), 0.5), _SHIFTS])
    pure = np.vstack([np.c_[np.eye(recipes), np.full(recipes, shift)] for shift in (-1, 0, 1)])
    lower, upper = (
        np.append(np.zeros(recipes), _SHIFTS[0]),
        np.append(np.ones(recipes), _SHIFTS[-1]),
    )
    # Logarithms spread the front evenly over the orders of magnitude of `ham_cost`.
    search = Search(lambda genomes: np.log(losses(genomes)), lower, upper, np.vstack([even, pure]))
    genomes = evolve(search, _METHOD, evaluations=EVALUATIONS, rng=rng).front()
    return genomes, losses(genomes)


def _shares(genomes: Floats) -> Floats:
    parts = genomes[:, :-1] + 1e-9
    return np.asarray(parts / parts.sum(axis=1, keepdims=True))
