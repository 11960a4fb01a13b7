"""Take in labelled mail: the one way from folders and mailboxes to `Mail`."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from spamtune.config import Config, Folders
from spamtune.errors import UsageError
from spamtune.mail import filings, forgetting, messages
from spamtune.mail.collect import FORGOTTEN, Pass, collect, update_filings
from spamtune.mail.filings import Corpus, LastIntake
from spamtune.mail.folders import Source, Walk, expand
from spamtune.model import Basis, Conflict, Inputs, Intake, Label, Mail, Skipped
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
            sources = _sources(Folders(inputs.ham, inputs.spam, mailboxes=inputs.mailboxes))
            if absent := _absent(sources):
                raise UsageError(f"--{absent.label} {absent.pattern}: no such file or folder")
            filings.remember_inputs(database, inputs)
            return _read(database, config, Corpus.GIVEN, sources)
        if config.folders.names_mail:
            return _read(database, config, Corpus.FOLDERS, _sources(config.folders))
        last = filings.last_inputs(database)
        sources = _sources(Folders(last.ham, last.spam, mailboxes=last.mailboxes))
        if sources and not _absent(sources):
            return _read(database, config, Corpus.GIVEN, sources)
        mail = messages.current_mail(database, Corpus.GIVEN if sources else None)
        notes = ["Using the stored copies of the mail that was read last."] if mail else []
        return Intake(mail, _fingerprint(mail), False, [], [], notes)


def _sources(folders: Folders) -> list[Source]:
    def each(paths: Iterable[Path], label: Label, reports: bool) -> list[Source]:
        return [Source(os.path.abspath(os.path.expanduser(p)), label, reports) for p in paths]

    junk = [Path(mailbox, ".Junk") for mailbox in folders.mailboxes]
    # Reports first: a folder is read once, and one that a glob also matches still holds reports.
    return [
        *each(folders.ham_reports, Label.HAM, True),
        *each(folders.spam_reports, Label.SPAM, True),
        *each(folders.ham, Label.HAM, False),
        *each(folders.spam, Label.SPAM, False),
        *each(map(Path, folders.mailboxes), Label.HAM, False),
        *(s for s in each(junk, Label.SPAM, False) if expand(s.pattern)),
    ]


def _absent(sources: Iterable[Source]) -> Source | None:
    return next((source for source in sources if not expand(source.pattern)), None)


def _read(
    database: sqlite3.Connection, config: Config, corpus: Corpus, sources: Sequence[Source]
) -> Intake:
    walk = Walk(sources)
    last = filings.last_intake(database, corpus)
    with database:
        _update(database, corpus, walk, last, config)
        mail = messages.current_mail(database, corpus)
        given = config.folders if corpus is Corpus.FOLDERS else filings.last_inputs(database)
        roots = tuple(f"{r}/" for mailbox in given.mailboxes for r in expand(mailbox))
        mail = [_placed(database, m) if m.path.startswith(roots) else m for m in mail]
        fingerprint = _fingerprint(mail)
        filings.save_fingerprint(database, corpus, fingerprint)
    conflicts = messages.conflicts(database, corpus)
    notes = [
        *(f"The {s.label} folder {s.pattern} does not exist." for s in walk.unmatched),
        *_skip_notes(walk.skipped),
        *_conflict_notes(conflicts),
    ]
    changed = fingerprint != (last.fingerprint or _fingerprint([]))
    return Intake(mail, fingerprint, changed, walk.skipped, conflicts, notes)


def _placed(database: sqlite3.Connection, mail: Mail) -> Mail:
    status = dict(messages.verdict_headers(database, mail.key)).get("X-Spam-Status")
    return replace(mail, basis=Basis.PLACED, flagged=status.startswith("Yes") if status else None)


def _update(
    database: sqlite3.Connection, corpus: Corpus, walk: Walk, last: LastIntake, config: Config
) -> None:
    collected = collect(database, corpus, walk)
    named = frozenset((source.label.value, source.pattern) for source in walk.sources)
    now = time.time()
    clock = filings.clock_at_last_intake(database, corpus)
    update_filings(database, Pass(corpus, last, named, collected, walk.unsettled, now, clock))
    filings.count_intake(database, corpus, named, now)
    seconds_kept = config.folders.retention_days * _DAY
    expired = filings.unseen_since(database, filings.store_clock(database, now) - seconds_kept)
    forgetting.expire(database, config.state_dir, expired, seconds_kept)


def _fingerprint(mail: Iterable[Mail]) -> str:
    digest = hashlib.sha256()
    for message in mail:
        digest.update(f"{message.key}{message.label}".encode())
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
