"""Choose stored messages, and erase them for good."""

import json
import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from spamtune.errors import SpamtuneError, UsageError
from spamtune.files import remove_abandoned_scratch, remove_leftovers
from spamtune.mail import filings, messages, parsing
from spamtune.mail.filings import Corpus
from spamtune.mail.folders import Source, Walk, open_file
from spamtune.mail.formats import read_messages
from spamtune.mail.index import scrub_indexes
from spamtune.mail.parsing import split_message, values
from spamtune.model import Label, is_address
from spamtune.store.database import damaged_copies
from spamtune.store.results import OUTCOME_NAME, load_daemon_state, save_daemon_state
from spamtune.store.state import read_state_file, taking_turns, write_state_file

# --- Which messages the admin means.

SHORT_KEY = 12  # as the lists show it
_KEY = re.compile(rf"[0-9a-fA-F]{{{SHORT_KEY},32}}")
_ADDRESS_FIELDS = rb"From|Sender|Reply-To|Return-Path|To|Cc|Bcc|Delivered-To|X-Original-To"


@dataclass(frozen=True)
class Selection:
    """A message must match each part that is set."""

    named: Sequence[str] = ()  # files, folders, former paths and keys
    addresses: Sequence[str] = ()
    before: int | None = None
    deleted: bool = False


def chosen(database: sqlite3.Connection, choice: Selection) -> list[str]:
    keys = messages.stored_keys(database)
    if choice.named:
        known = keys | messages.forgotten_keys(database)  # so that it can be run again
        keys &= {key for name in choice.named for key in _keys_named(database, name, known)}
    if choice.before is not None:
        keys &= messages.delivered_before(database, choice.before)
    if choice.deleted:
        keys &= filings.deleted_keys(database)
    if choice.addresses:
        keys = {key for key in keys if _involves(database, key, choice.addresses)}
    return sorted(keys)


def chosen_among_forgotten(
    database: sqlite3.Connection, state_dir: Path, named: Sequence[str]
) -> list[str]:
    """The forgotten messages that are named, or all of them."""
    keys = messages.forgotten_keys(database) | _listed(state_dir)
    if named:
        keys &= {key for name in named for key in _keys_named(database, name, keys)}
    return sorted(keys)


def _keys_named(database: sqlite3.Connection, name: str, known: set[str]) -> set[str]:
    if _KEY.fullmatch(name) and (keys := {key for key in known if key.startswith(name.lower())}):
        if len(keys) > 1:
            raise UsageError(f"{len(keys)} messages have a key that starts {name}; give more of it")
        return keys
    path = name if is_address(name) else os.path.abspath(name)
    keys = {*_keys_filed_under(database, os.fsencode(path)), *_keys_in_files(path)}
    if not keys and not os.path.exists(path):
        raise UsageError(f"{name} is not a file, a folder, or a stored message's path or key")
    return keys


def _keys_filed_under(database: sqlite3.Connection, path: bytes) -> Iterator[str]:
    for corpus in Corpus:
        for filing in filings.load(database, corpus):
            if path in (filing.path, filing.mailbox) or filing.path.startswith(path + b"/"):
                yield filing.key


def _keys_in_files(pattern: str) -> Iterator[str]:
    for file in Walk([Source(pattern, Label.SPAM)]):
        with open_file(file.path) as stream:
            found = (message for _, message in read_messages(stream, file.path))
            yield from (message.key for message in found if not isinstance(message, str))


def _involves(database: sqlite3.Connection, key: str, wanted: Iterable[str]) -> bool:
    header, _ = split_message(messages.read_bytes(database, key))
    addresses = parsing.addresses(b" ".join(values(header, _ADDRESS_FIELDS)))
    names = {*addresses, *(address.partition(b"@")[2] for address in addresses)}
    return any(os.fsencode(name.lower().removeprefix("@")) in names for name in wanted)


# --- Erase. The steps are in an order that lets a second run, or any intake, finish a killed one.

FORGOTTEN_NAME = "forgotten.txt"  # the keys once more, in case the database is lost
_REPORT_NAME = "report.html"
_HELD_OUT_NAME = "held-out.npz"  # names the mailboxes
_LARGEST_FILE = 1 << 30
# `--all` empties every other table. These say nothing of any message, and cannot be made again.
_TABLES_KEPT = ("forgotten", "live_logs", "live_rule_lists", "live_scans", "rule_ages")


def forget(
    database: sqlite3.Connection, state_dir: Path, keys: Sequence[str], *, everything: bool = False
) -> None:
    """Erase messages from the database, its log, and the files made from it."""
    with taking_turns(state_dir):
        if everything:
            keys = sorted(messages.stored_keys(database))  # some may have come meanwhile
        barred = {*keys, *_listed(state_dir), *messages.forgotten_keys(database)}
        with suppress(SpamtuneError):  # on a full disk, the next intake lists them
            _list(state_dir, barred)
        if barred or everything:
            _erase(database, state_dir, barred, everything)
        busy, *_ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if busy:
        raise SpamtuneError(
            "the mail is erased, but another spamtune command is keeping traces of it in the "
            "database's log; run this again when that ends"
        )


def allow_again(database: sqlite3.Connection, state_dir: Path, keys: Sequence[str]) -> None:
    with taking_turns(state_dir):
        _list(state_dir, _listed(state_dir).difference(keys))
        messages.allow_again(database, keys)


def keep_forgotten(database: sqlite3.Connection, state_dir: Path) -> None:
    """Let the list and the database each mend the other. Call it inside `taking_turns`."""
    listed, stored = _listed(state_dir), messages.forgotten_keys(database)
    if (listed - stored) & messages.stored_keys(database):
        _erase(database, state_dir, listed, everything=False)
    elif listed - stored:
        messages.forget(database, sorted(listed - stored))
    if stored - listed:
        _list(state_dir, listed | stored)


def expire(
    database: sqlite3.Connection, state_dir: Path, keys: Sequence[str], seconds_kept: float
) -> None:
    """Erase mail whose retention has ended, inside the caller's transaction."""
    remove_leftovers(state_dir)
    for path in damaged_copies(state_dir):
        if time.time() - path.lstat().st_mtime > seconds_kept:
            path.unlink(missing_ok=True)
    if keys:
        report = read_state_file(state_dir / _REPORT_NAME, limit=_LARGEST_FILE) or b""
        shown = set(re.findall(rb">([0-9a-f]{%d})<" % SHORT_KEY, report))
        if any(key[:SHORT_KEY].encode() in shown for key in keys):
            (state_dir / _REPORT_NAME).unlink(missing_ok=True)
        _erase_rows(database, state_dir, keys)


def _erase(database: sqlite3.Connection, state_dir: Path, keys: set[str], everything: bool) -> None:
    remove_leftovers(state_dir)
    remove_abandoned_scratch()
    names = [_REPORT_NAME, *([_HELD_OUT_NAME, OUTCOME_NAME] if everything else [])]
    for path in (*damaged_copies(state_dir), *(state_dir / name for name in names)):
        path.unlink(missing_ok=True)
    daemon = load_daemon_state(state_dir)
    # Its notes name files, and a failure may. A running daemon finds them out again.
    if daemon != (bare := replace(daemon, notes=(), survey_failure=None, retune_failure=None)):
        save_daemon_state(state_dir, bare)
    with database:
        messages.bar(database, keys)
        _erase_rows(database, state_dir, sorted(keys))
        if everything:
            _empty_tables(database)
        scrub_indexes(database)


def _erase_rows(database: sqlite3.Connection, state_dir: Path, keys: Sequence[str]) -> None:
    def places(column: str) -> set[bytes]:
        return {place for (place,) in database.execute(f"SELECT DISTINCT {column} FROM filings")}

    paths, mailboxes = places("path"), places("mailbox")
    messages.erase(database, keys)
    if emptied := mailboxes - places("mailbox"):
        database.executemany("DELETE FROM mailboxes WHERE mailbox = ?", ((m,) for m in emptied))
        (state_dir / _HELD_OUT_NAME).unlink(missing_ok=True)
    # A message's own file may have been named on a command line.
    gone = paths - places("path")
    database.executemany("DELETE FROM last_inputs WHERE path = ?", ((path,) for path in gone))
    for corpus, text in database.execute("SELECT corpus, sources FROM intakes").fetchall():
        sources = [each for each in json.loads(text) if os.fsencode(each[1]) not in gone]
        query = "UPDATE intakes SET sources = ? WHERE corpus = ?"
        database.execute(query, (json.dumps(sources), corpus))
    filings.drop_seen_files_with_paths(database)


def _empty_tables(database: sqlite3.Connection) -> None:
    database.execute("PRAGMA defer_foreign_keys=ON")
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    for (table,) in database.execute(query).fetchall():
        if table not in _TABLES_KEPT and table.isidentifier():
            database.execute(f'DELETE FROM "{table}"')


def _listed(state_dir: Path) -> set[str]:
    text = read_state_file(state_dir / FORGOTTEN_NAME, limit=_LARGEST_FILE) or b""
    return {key.decode() for key in re.findall(rb"[0-9a-f]{32}", text)}


def _list(state_dir: Path, keys: Iterable[str]) -> None:
    write_state_file(state_dir / FORGOTTEN_NAME, "".join(f"{k}\n" for k in sorted(keys)).encode())
