"""Named columns of hit counts in which NaN stands for "could not tell"."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack, vstack

from spamtune.engine import metas
from spamtune.evidence.plan import reachable
from spamtune.model.evidence import Floats, Ints
from spamtune.model.rules import RuleSet

_ROWS_AT_ONCE = 8192  # metas work on dense columns


@dataclass(frozen=True, eq=False)
class Columns:
    names: tuple[str, ...]
    counts: csr_array  # a rule that has no column never hit

    def __len__(self) -> int:
        return int(self.counts.shape[0])

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    def take(self, rows: Ints) -> "Columns":
        return Columns(self.names, self.counts[rows])

    def only(self, names: Collection[str]) -> "Columns":
        kept = [column for column, name in enumerate(self.names) if name in names]
        if len(kept) == len(self.names):
            return self
        return Columns(tuple(self.names[column] for column in kept), self.counts[:, kept])

    def overlaid(self, other: "Columns") -> "Columns":
        """These columns, with `other`'s in place of their namesakes."""
        if not other.names:
            return self
        rest = self.only(self.positions.keys() - other.positions.keys())
        return Columns(rest.names + other.names, hstack([rest.counts, other.counts], format="csr"))

    def dense(self, rows: slice) -> dict[str, Floats]:
        block = self.counts[rows].astype(np.float64).toarray(order="F")
        return dict(zip(self.names, block.T, strict=True))

    def settled(self) -> tuple["Columns", frozenset[str]]:
        """Whole counts for the rules that hit, and the names of those unknown for any message."""
        counts = self.counts.copy()
        is_unknown = np.isnan(counts.data)
        unknown = self._named(counts.indices[is_unknown])
        counts.data[is_unknown] = 0
        counts.eliminate_zeros()
        whole = Columns(self.names, counts.astype(np.int32))
        return whole.only(self._named(counts.indices)), unknown

    def _named(self, columns: NDArray[np.int32]) -> frozenset[str]:
        return frozenset(self.names[column] for column in np.flatnonzero(np.bincount(columns)))


def redo_metas(
    columns: Columns,
    rules: RuleSet,
    score_set: int,
    changed: Iterable[str],
    *,
    unknown: Collection[str] = (),
    fallback: Columns | None = None,
) -> Columns:
    """Work out again each meta that is among, or rests on, the `changed` rules.

    The `unknown` rules are so for every message. Where a meta cannot be settled, its column in
    `fallback` stands.
    """
    above = (rules.rules.get(name) for name in sorted(rules.with_dependents(changed)))
    stale = [rule.name for rule in above if rule and rule.kind == "meta"]
    names = [name for name in stale if rules.rules[name].scores[score_set]]
    if not names or not len(columns):
        return columns
    below = reachable(names, lambda n: rules.rules[n].depends_on if n in rules.rules else ())
    needed = below - set(stale)
    given = columns.only(needed)
    blocks = []
    for start in range(0, len(columns), _ROWS_AT_ONCE):
        rows = slice(start, min(start + _ROWS_AT_ONCE, len(columns)))
        size = rows.stop - start
        inputs = dict.fromkeys(needed.intersection(unknown), np.full(size, np.nan))
        inputs |= {name: column for name, column in given.dense(rows).items() if name not in inputs}
        found = metas.evaluate(rules, score_set, names, inputs, size)
        if fallback:
            spare = fallback.only(found).dense(rows)
            found = {n: np.where(np.isnan(c), spare.get(n, 0), c) for n, c in found.items()}
        blocks.append(csr_array(np.array([found[name] for name in names], np.float32).T))
    return columns.overlaid(Columns(tuple(names), vstack(blocks, format="csr")))
