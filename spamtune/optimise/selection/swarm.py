"""A particle swarm over subsets, with Clerc and Kennedy's constants."""

from collections.abc import Callable

import numpy as np

from spamtune.model.evidence import Floats, Mask

INERTIA = 0.7298
ACCELERATION = 1.496  # towards a particle's own best place, and towards the swarm's
ITERATIONS = 30
_FEWEST_PARTICLES = 10  # half of a handful of features is no swarm
_CHOSEN_ABOVE = 0.5


def best_subset(fitness: Callable[[Mask], Floats], size: int, rng: np.random.Generator) -> Mask:
    """The fittest subset found. `fitness` takes a row for each particle.

    A particle is a point in the unit cube, and holds the items where it is above a half.
    """
    position = _scattered(max(size // 2, _FEWEST_PARTICLES), size, rng)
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


def _scattered(particles: int, size: int, rng: np.random.Generator) -> Floats:
    """Subsets of every size. Uniform points all hold about half, and 30 steps do not get far."""
    sizes = np.geomspace(1, size, particles).round()[:, None]
    ranks = rng.permuted(np.tile(np.arange(size), (particles, 1)), axis=1)
    return _CHOSEN_ABOVE * (rng.random((particles, size)) + (ranks < sizes))
