"""Evolutionary search over any vectorised objective: one loop, and its parts."""

from collections.abc import Callable
from dataclasses import dataclass

import moocore
import numpy as np

from spamtune.scoring.matrix import Floats, Ints, Mask

# --- What is searched, and the parts that make up an evolutionary algorithm.


@dataclass(frozen=True, eq=False)
class Search:
    """Minimise every column of `objective`, a function from candidates x n to candidates x m."""

    objective: Callable[[Floats], Floats]
    lower: Floats
    upper: Floats
    starts: Floats | None = None  # candidates x n; without any, the start is random

    def clip(self, candidates: Floats) -> Floats:
        return np.clip(candidates, self.lower, self.upper)

    def random(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(self.lower, self.upper, (count, len(self.lower)))


# (mothers, fathers, search, rng) -> as many children as pairs, within the bounds
Variation = Callable[[Floats, Floats, Search, np.random.Generator], Floats]
# (objectives, size) -> the rows that live, and every row's fitness for mating (lowest is best).
# The rows come youngest first, so a stable sort lets the search drift across level ground.
Survival = Callable[[Floats, int], tuple[Ints, Floats]]


@dataclass(frozen=True)
class Method:
    """An evolutionary algorithm with its settings."""

    survive: Survival
    vary: Variation
    population: int  # how many live on
    brood: int  # children in a generation; 1 is steady state
    tournament: int = 2  # contestants for each parent; 1 picks parents at random
    takes_turns: bool = False  # everyone competes equally often, not by chance
    founders: int | None = None  # the first generation, if it is larger than `population`
    spread: Variation | None = None  # makes founders out of the starts, if `vary` does not


# --- Simulated binary crossover and polynomial mutation, bounded, on a whole brood at once.
# Both are as in Deb's NSGA-II, and the defaults are Yevseyeva et al.'s (section 4).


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


# --- The loop that every evolutionary algorithm shares: mate, vary, evaluate, survive.


class Population:
    """The living candidates. A child takes the place of one that dies; the others stay put."""

    def __init__(self, genes: Floats, objectives: Floats, method: Method) -> None:
        self._method = method
        living, fitness = method.survive(objectives, method.population)
        self.genes, self.objectives = genes[living], objectives[living]
        self.fitness = fitness[living]

    def front(self) -> Floats:
        """The genes of one candidate for each best trade-off, in order of the first objective."""
        best = np.flatnonzero(moocore.is_nondominated(self.objectives))
        return self.genes[best[np.argsort(self.objectives[best, 0], kind="stable")]]

    def draw(self, children: int, rng: np.random.Generator) -> Ints:
        """The places that compete to be each child's parents, as contestants x 2 x children."""
        size, needed = len(self.genes), children * 2 * self._method.tournament
        if self._method.takes_turns:
            rounds = np.broadcast_to(np.arange(size), (-(-needed // size), size))
            places = rng.permuted(rounds, axis=1).ravel()[:needed]
        else:
            places = rng.integers(size, size=needed)
        return places.reshape(children, 2, -1).T

    def winners(self, contestants: Ints) -> Ints:
        """A contestant that dominates the other wins, and otherwise the fitter."""
        best: Ints = contestants[0]
        for rival in contestants[1:]:
            lead = self.objectives[best] - self.objectives[rival]
            gains, loses = (lead > 0).any(axis=-1), (lead < 0).any(axis=-1)
            wins = np.where(gains == loses, self.fitness[rival] < self.fitness[best], gains)
            best = np.where(wins, rival, best)
        return best

    def admit(self, genes: Floats, objectives: Floats) -> None:
        children = len(genes)
        pool = np.concatenate([objectives, self.objectives])
        living, fitness = self._method.survive(pool, len(self.genes))
        self.fitness = fitness[children:]
        lives = np.zeros(len(pool), dtype=bool)
        lives[living] = True
        (entering,) = lives[:children].nonzero()
        if len(entering):
            (vacant,) = (~lives[children:]).nonzero()
            self.genes[vacant], self.objectives[vacant] = genes[entering], objectives[entering]
            self.fitness[vacant] = fitness[entering]


def evolve(
    search: Search, method: Method, *, evaluations: int, rng: np.random.Generator
) -> Population:
    """Run until `evaluations` candidates have competed, the first generation included."""
    if not len(search.lower):
        only = np.empty((1, 0))
        return Population(only, search.objective(only), method)
    founders = _founders(search, method, rng)
    population = Population(founders, search.objective(founders), method)
    for born in range(len(founders), evaluations, method.brood):
        parents = population.winners(population.draw(min(method.brood, evaluations - born), rng))
        genes = method.vary(population.genes[parents[0]], population.genes[parents[1]], search, rng)
        population.admit(genes, search.objective(genes))
    return population


def _founders(search: Search, method: Method, rng: np.random.Generator) -> Floats:
    size = method.founders or method.population
    if search.starts is None or not len(search.starts):
        return search.random(size, rng)
    starts = search.clip(search.starts)
    mothers, fathers = starts[rng.integers(len(starts), size=(2, max(size - len(starts), 0)))]
    return np.concatenate([starts, (method.spread or method.vary)(mothers, fathers, search, rng)])
