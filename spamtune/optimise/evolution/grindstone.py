"""Grindstone4SPAM's single-objective algorithm, as Yevseyeva et al. describe it (section 2.2)."""

from collections.abc import Callable

import numpy as np

from spamtune.model.evidence import Floats, Ints
from spamtune.optimise.evolution.search import Method, Search

_STEP = 0.5
_MOST_STEPS = 10
# Mutate either parent or average them; and, half as often, their least, their most or a copy.
_ODDS = np.array([2, 2, 2, 1, 1, 1, 1]) / 10


def survive(objectives: Floats, size: int) -> tuple[Ints, Floats]:
    return objectives[:, 0].argsort(kind="stable")[:size], objectives[:, 0]


def spread(mothers: Floats, _: Floats, search: Search, rng: np.random.Generator) -> Floats:
    return _altered(mothers, search, rng)


def vary(mothers: Floats, fathers: Floats, search: Search, rng: np.random.Generator) -> Floats:
    operators: tuple[Callable[[Floats, Floats], Floats], ...] = (
        lambda mother, _: _altered(mother, search, rng),
        lambda _, father: _altered(father, search, rng),
        lambda mother, father: (mother + father) / 2,
        np.minimum,
        np.maximum,
        lambda mother, _: mother,
        lambda _, father: father,
    )
    children = np.empty_like(mothers)
    ends = rng.multinomial(len(children), _ODDS).cumsum()
    for operator, start, end in zip(operators, [0, *ends], ends, strict=False):
        children[start:end] = operator(mothers[start:end], fathers[start:end])
    return children


def _altered(parents: Floats, search: Search, rng: np.random.Generator) -> Floats:
    """Move between one and all of each parent's genes by up to five points, in half points."""
    # An evenly random chance for each parent makes every number of genes equally likely.
    chosen = rng.random((len(parents), 1)) >= rng.random(parents.shape, dtype=np.float32)
    chosen[np.arange(len(parents)), rng.integers(parents.shape[1], size=len(parents))] = True
    steps = rng.integers(-_MOST_STEPS, _MOST_STEPS, parents.shape, np.int16, endpoint=True)
    return search.clip(parents + _STEP * (steps * chosen))


GRINDSTONE = Method(
    survive, vary, population=10, brood=190, tournament=1, founders=200, spread=spread
)
