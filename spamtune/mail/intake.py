"""Take in labelled mail: the one way from folders and mailboxes to `Mail`."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from spamtune.config import Config, Folders
from spamtune.errors import UsageError
from spamtune.mail import filings, forgetting, messages
from spamtune.mail.collect import FORGOTTEN, Collection, Pass, collect, update_filings
from spamtune.mail.filings import Corpus, Filing
from spamtune.mail.folders import Source, Walk, expand
from spamtune.mail.harvest import Harvest
from spamtune.mail.placement import Clock
from spamtune.model import Conflict, Inputs, Intake, Label, Mail, Skipped, is_address
from spamtune.output import counted
from spamtune.store.state import taking_turns

_DAY = 86_400


def resolve_inputs(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Inputs:
    """What a command should read: what it was given, else the folders, else what was last given.

    Logs are remembered here, and mail by `take_in`.
    """
    if inputs.has_logs and all(path.is_file() for path in (*inputs.ham_logs, *inputs.spam_logs)):
        filings.remember_inputs(database, inputs)
    if inputs.has_mail or inputs.has_logs or config.folders.names_mail:
        return inputs
    last = filings.last_inputs(database)
    return last if last.has_logs else inputs


def take_in(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Intake:
    """Read what is new in the given mail, or else in the configured folders, and list it all.

    With neither, it is the mail last given. A kill at any moment loses nothing: labels change
    in one transaction at the end, and the next call carries on with the files not yet read.
    """
    with taking_turns(config.state_dir):
        forgetting.keep_forgotten(database, config.state_dir)
        if inputs.has_mail:
            given = _folders(inputs)
            if absent := _absent(given):
                raise UsageError(f"{absent}: no such file or folder")
            filings.remember_inputs(database, inputs)
            return _read(database, config, Corpus.GIVEN, given, insist=True)
        if config.folders.names_mail:
            return _read(database, config, Corpus.FOLDERS, config.folders)
        last = _folders(filings.last_inputs(database))
        if last.names_mail and not _absent(last):
            return _read(database, config, Corpus.GIVEN, last)
        mail = messages.current_mail(database, Corpus.GIVEN if last.names_mail else None)
        notes = ["Using the stored copies of the mail that was read last."] if mail else []
        return Intake(mail, _fingerprint(mail), False, [], [], notes)


def _folders(inputs: Inputs) -> Folders:
    return Folders(inputs.ham, inputs.spam, mailboxes=inputs.mailboxes)


def _absolute(path: str | Path) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _sources(folders: Folders) -> list[Source]:
    def each(paths: Iterable[Path], label: Label, reports: bool) -> list[Source]:
        return [Source(_absolute(path), label, reports) for path in paths]

    # Reports first: a folder is read once, and one that a glob also matches still holds reports.
    return [
        *each(folders.ham_reports, Label.HAM, True),
        *each(folders.spam_reports, Label.SPAM, True),
        *each(folders.ham, Label.HAM, False),
        *each(folders.spam, Label.SPAM, False),
    ]


def _mailboxes(folders: Folders) -> list[str]:
    return [each if is_address(each) else _absolute(each) for each in folders.mailboxes]


def _absent(folders: Folders) -> str | None:
    """The first option that names nothing, with its value."""
    named = [(source.label.value, source.pattern) for source in _sources(folders)]
    named += (("mailbox", each) for each in _mailboxes(folders) if not is_address(each))
    return next((f"--{option} {pattern}" for option, pattern in named if not expand(pattern)), None)


def _read(
    database: sqlite3.Connection,
    config: Config,
    corpus: Corpus,
    folders: Folders,
    *,
    insist: bool = False,
) -> Intake:
    walk = Walk(_sources(folders))
    last = filings.last_intake(database, corpus)
    collected = collect(database, corpus, walk)
    now = time.time()
    clock = Clock(
        now,
        filings.store_clock(database, now),
        filings.clock_at_last_intake(database, corpus),
        config.folders.fresh_days * _DAY,
        config.folders.retention_days * _DAY,
    )
    harvest = Harvest(database, config, corpus, clock, insist=insist)
    placed = harvest.filings(_mailboxes(folders))
    rescued = harvest.rescued(_missing_spam(database, corpus, collected))
    named = frozenset((source.label.value, source.pattern) for source in walk.sources)
    seen = Pass(corpus, last, named, collected, walk.unsettled, walk.refused(), now, clock.last)
    with database:
        update_filings(database, seen)
        filings.remove(database, corpus, rescued)
        filings.replace_placed(database, corpus, placed)
        harvest.drop_unused_indexes()
        filings.count_intake(database, corpus, named, now)
        expired = filings.unseen_since(database, clock.store - clock.kept_seconds)
        forgetting.expire(database, config.state_dir, expired, clock.kept_seconds)
        mail = messages.current_mail(database, corpus)
        fingerprint = _fingerprint(mail)
        filings.save_fingerprint(database, corpus, fingerprint)
    conflicts = messages.conflicts(database, corpus)
    skipped = walk.skipped + harvest.skipped
    notes = [
        *(f"The {s.label} folder {s.pattern} does not exist." for s in walk.unmatched),
        *harvest.notes,
        *_skip_notes(skipped),
        *_conflict_notes(conflicts),
    ]
    changed = fingerprint != (last.fingerprint or _fingerprint([]))
    return Intake(mail, fingerprint, changed, skipped, conflicts, notes)


def _missing_spam(
    database: sqlite3.Connection, corpus: Corpus, collected: Collection
) -> Iterator[Filing]:
    """What would stay spam, though it is in none of the listed folders now."""
    for old in filings.load_sorted(database, corpus) if corpus is Corpus.FOLDERS else ():
        is_listed = any((old.key, label) in collected.sightings for label in Label)
        if old.label == Label.SPAM and old.in_use and not is_listed:
            yield old


def _fingerprint(mail: Iterable[Mail]) -> str:
    digest = hashlib.sha256()
    for message in mail:
        digest.update(f"{message.key}{message.label}{message.basis or ''}".encode())
    return digest.hexdigest()


def _skip_notes(skipped: Iterable[Skipped]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for path, reason in skipped:
        by_reason.setdefault(reason, []).append(path)
    for reason, paths in by_reason.items():
        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        # The daemon saves these notes, so they must not name forgotten mail.
        which = counted(len(paths), "message") if reason == FORGOTTEN else f"{paths[0]}{more}"
        yield f"Skipped {which}: {reason}."


def _conflict_notes(conflicts: Sequence[Conflict]) -> Iterator[str]:
    if conflicts:
        yield (
            f"Left out {counted(len(conflicts), 'message')} filed as both ham and spam, such as "
            f"{conflicts[0].ham_path} and {conflicts[0].spam_path}; remove the wrong copy."
        )
