"""The stored messages: private compressed copies and their labels."""

import json
import os
import sqlite3
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

from spamtune.errors import SpamtuneError
from spamtune.mail import filings
from spamtune.mail.filings import Corpus
from spamtune.model import MESSAGE_BYTES, Basis, Conflict, Label, Mail

# The newer filing wins, and of two equally new the one still in its folder. A tie gives no row,
# unless a decision settles it.
_WINNERS = """
    FROM filings AS mine JOIN messages USING (key) LEFT JOIN decisions USING (key)
    WHERE corpus = ? AND in_use AND NOT EXISTS (
        SELECT 1 FROM filings AS rival
        WHERE rival.key = mine.key AND rival.corpus = mine.corpus AND rival.label != mine.label
          AND rival.in_use
          AND (rival.label IS decisions.label, rival.turn, rival.gone IS NULL)
              >= (mine.label IS decisions.label, mine.turn, mine.gone IS NULL)
    )"""


def add(
    database: sqlite3.Connection,
    key: str,
    data: bytes,
    *,
    verdicts: Sequence[tuple[str, str]],
    received: int | None,
    sender: str,
    sketch: bytes,
) -> None:
    """Store a message, inside the caller's transaction."""
    import zstandard

    content = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(data)
    database.execute("INSERT INTO messages VALUES (?, ?, ?, ?)", (key, received, sender, sketch))
    database.execute(
        "INSERT INTO message_copies VALUES (?, ?, ?)", (key, json.dumps(verdicts), content)
    )


def read_bytes(database: sqlite3.Connection, key: str) -> bytes:
    """The message as it was before any filter marked it."""
    import zstandard

    row = database.execute("SELECT content FROM message_copies WHERE key = ?", (key,)).fetchone()
    if row is None:
        raise SpamtuneError(f"message {key} is no longer stored; run `spamtune tune` again")
    try:
        if zstandard.frame_content_size(row[0]) > MESSAGE_BYTES:
            raise zstandard.ZstdError("impossible size")
        return zstandard.decompress(row[0])
    except (zstandard.ZstdError, TypeError) as error:
        with database:
            erase(database, [key])
        raise SpamtuneError(
            f"the stored copy of message {key} was damaged; run this again to read it afresh"
        ) from error


def verdict_headers(database: sqlite3.Connection, key: str) -> list[tuple[str, str]]:
    """The filters' headers that were taken out, top first, with their values still folded."""
    row = database.execute("SELECT verdicts FROM message_copies WHERE key = ?", (key,)).fetchone()
    return [(name, value) for name, value in json.loads(row[0])] if row else []


def stored_keys(database: sqlite3.Connection) -> set[str]:
    return {key for (key,) in database.execute("SELECT key FROM messages")}


def delivered_before(database: sqlite3.Connection, seconds: int) -> set[str]:
    rows = database.execute("SELECT key FROM messages WHERE received < ?", (seconds,))
    return {key for (key,) in rows}


def current_mail(database: sqlite3.Connection, corpus: Corpus | None = None) -> list[Mail]:
    """The labelled mail as of the last intake, by delivery time and then by key.

    By default that of the configured folders, or else the mail last given on the command line.
    """
    rows = database.execute(
        f"""SELECT key, coalesce(decisions.label, mine.label), path, mailbox, received,
                   coalesce(decisions.labelled, mine.labelled), sender, sketch,
                   iif(basis AND decisions.label IS NOT NULL, ?, basis), flagged, weight
            {_WINNERS} ORDER BY received, key""",
        (int(Basis.CONFIRMED), corpus or filings.default_corpus(database)),
    )
    return list(map(_mail, rows))


def _mail(row: Any) -> Mail:
    key, label, path, mailbox, received, labelled, sender, sketch, basis, flagged, weight = row
    place = os.fsdecode(path), sys.intern(os.fsdecode(mailbox))
    verdict = None if flagged is None else bool(flagged)
    return Mail(
        key, Label(label), *place, received, labelled, sender, sketch, Basis(basis), verdict, weight
    )


def counts(database: sqlite3.Connection) -> dict[Label, int]:
    """How many of `current_mail` have each label."""
    rows = database.execute(
        f"SELECT coalesce(decisions.label, mine.label), count(*) {_WINNERS} GROUP BY 1",
        (filings.default_corpus(database),),
    )
    return dict.fromkeys(Label, 0) | {Label(label): number for label, number in rows}


def conflicts(database: sqlite3.Connection, corpus: Corpus) -> list[Conflict]:
    """The messages that lie in both a ham and a spam folder, with neither label the newer."""
    rows = database.execute(
        """SELECT key, ham.path, spam.path
           FROM filings AS spam JOIN filings AS ham USING (key, corpus, turn, in_use)
           WHERE corpus = ? AND in_use AND ham.label = 'ham' AND spam.label = 'spam'
             AND ham.gone IS NULL AND spam.gone IS NULL AND key NOT IN (SELECT key FROM decisions)
           ORDER BY ham.path""",
        (corpus,),
    )
    return [Conflict(key, os.fsdecode(ham), os.fsdecode(spam)) for key, ham, spam in rows]


def relabel(database: sqlite3.Connection, key: str, label: Label) -> None:
    """Set or confirm a label. It stands until the message is moved to the other kind of folder."""
    with database:
        added = database.execute(
            "INSERT OR REPLACE INTO decisions SELECT key, ?, ? FROM messages WHERE key = ?",
            (label, time.time(), key),
        )
    if not added.rowcount:
        raise SpamtuneError(f"no stored message has the key {key}")


def decisions(database: sqlite3.Connection) -> dict[str, Label]:
    """The labels that `relabel` has set or confirmed."""
    return {
        key: Label(label) for key, label in database.execute("SELECT key, label FROM decisions")
    }


def drop_decisions(database: sqlite3.Connection, keys: Iterable[str]) -> None:
    database.executemany("DELETE FROM decisions WHERE key = ?", ((key,) for key in keys))


def erase(database: sqlite3.Connection, keys: Iterable[str]) -> None:
    """Delete messages and all that refers to them, inside the caller's transaction."""
    database.executemany("DELETE FROM messages WHERE key = ?", ((key,) for key in keys))


def rekey(database: sqlite3.Connection, old: str, new: str) -> None:
    """Let a stored message take over another's labels and records, in the caller's transaction."""
    for table in ("filings", "decisions", "live_mail", "lookups"):
        database.execute(f"UPDATE OR IGNORE {table} SET key = ? WHERE key = ?", (new, old))
    erase(database, [old])


def bar(database: sqlite3.Connection, keys: Iterable[str]) -> None:
    """Keep these messages from being taken in, inside the caller's transaction."""
    database.executemany("INSERT OR IGNORE INTO forgotten VALUES (?)", ((key,) for key in keys))


def forget(database: sqlite3.Connection, keys: Sequence[str]) -> None:
    """Erase messages and bar their return."""
    with database:
        bar(database, keys)
        erase(database, keys)


def forgotten_keys(database: sqlite3.Connection) -> set[str]:
    return {key for (key,) in database.execute("SELECT key FROM forgotten")}


def allow_again(database: sqlite3.Connection, keys: Iterable[str]) -> None:
    with database:
        database.executemany("DELETE FROM forgotten WHERE key = ?", ((key,) for key in keys))
