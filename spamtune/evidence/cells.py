"""Pack one message's hits for the cache, and unpack many messages' into columns."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spamtune.evidence.columns import Columns
from spamtune.model.scans import Scanned
from spamtune.store.hits import CachedHits, RuleList

_NUMBER = np.dtype("<u4")
_CELL_BYTES = 2 * _NUMBER.itemsize
_UNKNOWN = np.iinfo(_NUMBER).max


class Merger:
    """Joins the results of the rules that were just run to what still holds from before."""

    def __init__(self, fresh: Mapping[str, str], kept: Mapping[str, str], old: RuleList) -> None:
        self._rules = RuleList(dict(sorted({**kept, **fresh}.items())))
        positions = {name: position for position, name in enumerate(self._rules.signatures)}
        self._fresh = {name: positions[name] for name in fresh}
        self._moved = _moves(old, {n: positions[n] for n in kept if n not in fresh})

    def merge(self, old_cells: bytes, scanned: Scanned) -> CachedHits:
        counts = {**scanned.hits, **dict.fromkeys(scanned.unknown, _UNKNOWN)}
        fresh = self._fresh
        cells = [
            number for n, count in counts.items() if n in fresh for number in (fresh[n], count)
        ]
        packed = np.array(cells, _NUMBER).tobytes()
        if old_cells:
            old = _pairs(old_cells).astype(np.int64)
            old[:, 0] = self._moved[old[:, 0]]
            packed += old[old[:, 0] >= 0].astype(_NUMBER).tobytes()
        return CachedHits(self._rules, packed)


def as_columns(rows: Sequence[CachedHits], names: Sequence[str]) -> Columns:
    """Every row must hold a result for each of `names`; its other rules are dropped."""
    positions = {name: column for column, name in enumerate(names)}
    cells = _pairs(b"".join(row.cells for row in rows))
    sizes = np.array([len(row.cells) // _CELL_BYTES for row in rows], np.int64)

    # The lists' moves lie end to end in one table, so that one look-up serves all the rows.
    moves = {rules: _moves(rules, positions) for rules in {row.rules for row in rows}}
    starts = dict(zip(moves, np.cumsum([0, *map(len, moves.values())]).tolist(), strict=False))
    row_starts = np.array([starts[row.rules] for row in rows], np.int32)
    table = np.concatenate([*moves.values(), np.empty(0, np.int32)])
    columns = table[np.repeat(row_starts, sizes) + cells[:, 0]]

    counts = cells[:, 1].astype(np.float32)
    counts[cells[:, 1] == _UNKNOWN] = np.nan
    counts[columns < 0] = 0
    ends = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    matrix = csr_array((counts, columns.clip(0), ends), shape=(len(rows), len(names)))
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return Columns(tuple(names), matrix)


def _pairs(cells: bytes) -> NDArray[np.uint32]:
    return np.frombuffer(cells, _NUMBER).reshape(-1, 2)


def _moves(rules: RuleList, positions: Mapping[str, int]) -> NDArray[np.int32]:
    """The new position of each of the list's rules, or -1."""
    return np.array([positions.get(name, -1) for name in rules.signatures], np.int32)
