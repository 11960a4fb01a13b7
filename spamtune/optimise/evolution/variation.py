"""Simulated binary crossover and polynomial mutation, bounded, on a whole brood at once.

Both are as in Deb's NSGA-II, and the defaults are Yevseyeva et al.'s (section 4).
"""

from dataclasses import dataclass

import numpy as np

from spamtune.model.evidence import Floats, Ints, Mask
from spamtune.optimise.evolution.search import Search


@dataclass(frozen=True)
class CrossAndMutate:
    crossover_probability: float = 0.9
    crossover_index: float = 20.0
    mutations: float = 1.0  # genes for each child, on average
    mutation_index: float = 20.0

    def __call__(
        self, mothers: Floats, fathers: Floats, search: Search, rng: np.random.Generator
    ) -> Floats:
        children = mothers.copy()
        self._cross(children, fathers, search, rng)
        self._mutate(children, search, rng)
        np.maximum(children, search.lower, out=children)  # against rounding
        return np.minimum(children, search.upper, out=children)

    def _cross(
        self, children: Floats, fathers: Floats, search: Search, rng: np.random.Generator
    ) -> None:
        crossing = _coins(children.size, rng).reshape(children.shape)
        crossing[rng.random(len(children)) >= self.crossover_probability] = False
        places = np.flatnonzero(crossing & (children != fathers))
        mine, theirs = children.take(places), fathers.take(places)
        middle = (mine + theirs) * 0.5
        bound, side = _either_bound(places, search, rng)
        half_gap = np.abs(mine - theirs) * 0.5
        room = np.maximum(np.abs(bound - middle), half_gap)
        # The spread's distribution is cut off where the child would pass the bound.
        power = self.crossover_index + 1
        draw = rng.random(len(places)) * (2 - (half_gap / room) ** power)
        spread = (np.minimum(draw, 1) / np.minimum(2 - draw, 1)) ** (1 / power)
        children.ravel()[places] = middle + side * spread * half_gap

    def _mutate(self, children: Floats, search: Search, rng: np.random.Generator) -> None:
        genes = children.shape[1]
        places = chosen_places(children.size, self.mutations / genes, rng)
        values = children.take(places)
        bound, side = _either_bound(places, search, rng)
        width = (search.upper - search.lower)[places % genes]
        room = np.abs(bound - values)
        power = self.mutation_index + 1
        draw = rng.random(len(places))
        nearness = 1 - np.divide(room, width, out=np.zeros_like(room), where=width > 0)
        step = 1 - (draw + (1 - draw) * nearness**power) ** (1 / power)
        children.ravel()[places] = values + side * step * width


def chosen_places(size: int, probability: float, rng: np.random.Generator) -> Ints:
    """Choose each of `size` places with `probability`, without a draw for each."""
    return rng.choice(size, rng.binomial(size, min(probability, 1)), replace=False, shuffle=False)


def _coins(count: int, rng: np.random.Generator) -> Mask:
    octets = rng.bit_generator.random_raw(-(-count // 64)).view(np.uint8)
    return np.unpackbits(octets, count=count).view(bool)


def _either_bound(places: Ints, search: Search, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """For each place, the bound to move towards and that direction's sign, by a coin."""
    genes = len(search.lower)
    upwards = _coins(len(places), rng)
    columns = places - places // genes * genes  # numpy's % is several times slower
    bounds = np.concatenate([search.lower, search.upper]).take(columns + genes * upwards)
    return bounds, upwards * 2.0 - 1
