"""The cache of each message's rule hits and Bayes tokens."""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from spamtune.model.scans import BayesTokens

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
