"""A particle swarm over subsets, with Clerc and Kennedy's constants."""

from collections.abc import Callable

import numpy as np

from spamtune.model.evidence import Floats, Mask

INERTIA = 0.7298
ACCELERATION = 1.496  # towards a particle's own best place, and towards the swarm's
ITERATIONS = 30
_FEWEST_PARTICLES = 10  # half of a handful of features is no swarm
_CHOSEN_ABOVE = 0.5


def best_subset(
    fitness: Callable[[Mask], Floats], promise: Floats, rng: np.random.Generator
) -> Mask:
    """The fittest subset found. `fitness` takes a row for each particle.

    A particle is a point in the unit cube, and holds the items where it is above a half.
    `promise` is each item's relative chance of being in a particle at the start.
    """
    position = _scattered(max(len(promise) // 2, _FEWEST_PARTICLES), promise, rng)
    velocity = np.zeros_like(position)
    best, best_fitness = position.copy(), fitness(position > _CHOSEN_ABOVE)
    for _ in range(ITERATIONS):
        own, social = ACCELERATION * rng.random((2, *position.shape))
        leader = best[best_fitness.argmax()]
        velocity = INERTIA * velocity + own * (best - position) + social * (leader - position)
        position = np.clip(position + velocity, 0, 1)
        found = fitness(position > _CHOSEN_ABOVE)
        improved = found > best_fitness
        best[improved], best_fitness[improved] = position[improved], found[improved]
    chosen: Mask = best[best_fitness.argmax()] > _CHOSEN_ABOVE
    return chosen


def _scattered(particles: int, promise: Floats, rng: np.random.Generator) -> Floats:
    """Subsets of every size. Uniform points all hold about half, and 30 steps do not get far."""
    shape = particles, len(promise)
    sizes = np.geomspace(1, len(promise), particles).round()[:, None]
    ranks = (rng.exponential(size=shape) / promise).argsort(axis=1).argsort(axis=1)
    return np.asarray(_CHOSEN_ABOVE * (rng.random(shape) + (ranks < sizes)))
