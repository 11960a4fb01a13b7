"""The cache of rule hits and Bayes tokens."""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spamtune.model import BayesTokens, Scanned
from spamtune.scoring.metas import Columns

# --- The cache of each message's rule hits and Bayes tokens.

_WANTED = "key IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True, eq=False)
class RuleList:
    """The rules that a message was scanned with, in the order that its cells refer to."""

    signatures: Mapping[str, str]

    @cached_property
    def text(self) -> str:
        return "".join(f"{name} {signature}\n" for name, signature in self.signatures.items())

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class CachedHits:
    rules: RuleList
    cells: bytes


def load_hits(database: sqlite3.Connection, keys: Collection[str]) -> dict[str, CachedHits]:
    rows = database.execute(
        f"SELECT key, rule_list, cells FROM hits WHERE {_WANTED}", (json.dumps(list(keys)),)
    ).fetchall()
    lists = {}
    for list_id in {row[1] for row in rows}:
        for (text,) in database.execute("SELECT rules FROM rule_lists WHERE id = ?", (list_id,)):
            words = text.split()
            lists[list_id] = RuleList(dict(zip(words[::2], words[1::2], strict=False)))
    return {key: CachedHits(lists[id_], cells) for key, id_, cells in rows if id_ in lists}


def save_hits(database: sqlite3.Connection, hits: Mapping[str, CachedHits]) -> None:
    """Inside the caller's transaction. A message that was erased meanwhile stays erased."""
    database.executemany(
        "INSERT OR IGNORE INTO rule_lists VALUES (?, ?)",
        ((rules.id, rules.text) for rules in {cached.rules for cached in hits.values()}),
    )
    database.executemany(
        "INSERT OR REPLACE INTO hits SELECT key, ?, ? FROM messages WHERE key = ?",
        ((cached.rules.id, cached.cells, key) for key, cached in hits.items()),
    )
    database.execute(
        "DELETE FROM rule_lists WHERE NOT EXISTS (SELECT 1 FROM hits WHERE rule_list = id)"
    )


def load_tokens(
    database: sqlite3.Connection, keys: Collection[str], signatures: Collection[str]
) -> dict[str, BayesTokens]:
    """The tokens that were made under one of `signatures`."""
    rows = database.execute(
        "SELECT key, signature, hashes, learned_as, message_id, ignored "
        f"FROM bayes_tokens WHERE {_WANTED}",
        (json.dumps(list(keys)),),
    )
    return {
        key: BayesTokens(hashes, learned_as, message_id, bool(ignored))
        for key, signature, hashes, learned_as, message_id, ignored in rows
        if signature in signatures
    }


def save_tokens(
    database: sqlite3.Connection, tokens: Iterable[tuple[str, BayesTokens]], signature: str
) -> None:
    database.executemany(
        "INSERT OR REPLACE INTO bayes_tokens SELECT key, ?, ?, ?, ?, ? FROM messages WHERE key = ?",
        ((signature, t.learned_as, t.message_id, t.ignored, t.hashes, key) for key, t in tokens),
    )


# --- Pack one message's hits for the cache, and unpack many messages' into columns.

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
