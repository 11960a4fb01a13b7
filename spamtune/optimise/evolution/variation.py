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
    twins: bool = True  # both children of half of the pairs, or else one child of each

    def __call__(
        self, mothers: Floats, fathers: Floats, search: Search, rng: np.random.Generator
    ) -> Floats:
        count = len(mothers)
        pairs = (count + 1) // 2 if self.twins else count
        children = np.ascontiguousarray(np.concatenate([mothers[:pairs], fathers[:pairs]]))
        self._cross(children[:pairs], children[pairs:], search, rng)
        children = children[:count]
        self._mutate(children, search, rng)
        np.maximum(children, search.lower, out=children)  # against rounding
        return np.minimum(children, search.upper, out=children)

    def _cross(
        self, firsts: Floats, seconds: Floats, search: Search, rng: np.random.Generator
    ) -> None:
        crossing = _coins(firsts.size, rng).reshape(firsts.shape)
        crossing[rng.random(len(firsts)) >= self.crossover_probability] = False
        places = np.flatnonzero(crossing & (firsts != seconds))
        one, other = firsts.take(places), seconds.take(places)
        middle, half_gap = (one + other) * 0.5, np.abs(one - other) * 0.5
        upwards = _coins(len(places), rng)
        draws = rng.random(len(places))
        power = self.crossover_index + 1
        for children, goes_up in (firsts, upwards), (seconds, ~upwards):
            bound, side = _towards(places, goes_up, search)
            # The spread's distribution is cut off where the child would pass the bound.
            room = np.maximum(np.abs(bound - middle), half_gap)
            draw = draws * (2 - (half_gap / room) ** power)
            spread = (np.minimum(draw, 1) / np.minimum(2 - draw, 1)) ** (1 / power)
            children.ravel()[places] = middle + side * spread * half_gap

    def _mutate(self, children: Floats, search: Search, rng: np.random.Generator) -> None:
        genes = children.shape[1]
        places = chosen_places(children.size, self.mutations / genes, rng)
        values = children.take(places)
        bound, side = _towards(places, _coins(len(places), rng), search)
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


def _towards(places: Ints, upwards: Mask, search: Search) -> tuple[Floats, Floats]:
    """For each place, the bound to move towards and that direction's sign."""
    genes = len(search.lower)
    columns = places - places // genes * genes  # numpy's % is several times slower
    bounds = np.concatenate([search.lower, search.upper]).take(columns + genes * upwards)
    return bounds, upwards * 2.0 - 1
