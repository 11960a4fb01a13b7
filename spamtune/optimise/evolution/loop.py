"""The loop that every evolutionary algorithm shares: mate, vary, evaluate, survive."""

from collections.abc import Iterator

import moocore
import numpy as np

from spamtune.model.evidence import Floats, Ints
from spamtune.optimise.evolution.search import Method, Search

_STEPS_AHEAD = 32


class Population:
    """The living candidates. A child takes the place of one that dies; the others stay put."""

    def __init__(self, genes: Floats, objectives: Floats, method: Method) -> None:
        self._method = method
        living, fitness = method.survive(objectives, method.population)
        self.genes, self.objectives = genes[living], objectives[living]
        self.fitness = fitness[living]
        self.born = np.zeros(len(living), dtype=np.int64)  # the generation
        self.generation = 0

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
        self.generation += 1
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
            self.fitness[vacant], self.born[vacant] = fitness[entering], self.generation


def evolve(
    search: Search, method: Method, *, evaluations: int, rng: np.random.Generator
) -> Population:
    """Run until `evaluations` candidates have competed, the first generation included."""
    if not len(search.lower):
        only = np.empty((1, 0))
        return Population(only, search.objective(only), method)
    founders = _founders(search, method, rng)
    population = Population(founders, search.objective(founders), method)
    broods = _steady_broods if method.brood == 1 else _broods
    for genes, objectives in broods(population, search, method, evaluations - len(founders), rng):
        population.admit(genes, objectives)
    return population


def _founders(search: Search, method: Method, rng: np.random.Generator) -> Floats:
    size = method.founders or method.population
    if search.starts is None or not len(search.starts):
        return search.random(size, rng)
    starts = search.clip(search.starts)
    mothers, fathers = starts[rng.integers(len(starts), size=(2, max(size - len(starts), 0)))]
    return np.concatenate([starts, (method.spread or method.vary)(mothers, fathers, search, rng)])


def _broods(
    population: Population, search: Search, method: Method, children: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    for born in range(0, children, method.brood):
        parents = population.winners(population.draw(min(method.brood, children - born), rng))
        genes = method.vary(population.genes[parents[0]], population.genes[parents[1]], search, rng)
        yield genes, search.objective(genes)


def _steady_broods(
    population: Population, search: Search, method: Method, children: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """One child at a time, each from the population as the child before has left it.

    Arrays of one row are slow, so children are bred ahead on the guess that their tournaments
    will have the same winners when their turn comes. Where the guess fails they are bred again.
    """
    for born in range(0, children, _STEPS_AHEAD):
        steps = min(_STEPS_AHEAD, children - born)
        contestants = population.draw(steps, rng)
        genes = np.empty((steps, population.genes.shape[1]))
        objectives = np.empty((steps, population.objectives.shape[1]))
        bred_from = np.full((2, steps), -1)
        for step in range(steps):
            parents = population.winners(contestants)
            identities = population.born[parents] * len(population.born) + parents
            if identities[:, step].tolist() != bred_from[:, step].tolist():
                stale = step + np.flatnonzero((identities != bred_from)[:, step:].any(axis=0))
                mothers, fathers = population.genes[parents[:, stale]]
                genes[stale] = fresh = method.vary(mothers, fathers, search, rng)
                objectives[stale] = search.objective(fresh)
                bred_from = identities
            yield genes[step : step + 1], objectives[step : step + 1]
