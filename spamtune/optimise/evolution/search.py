"""What is searched, and the parts that make up an evolutionary algorithm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spamtune.model.evidence import Floats, Ints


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
