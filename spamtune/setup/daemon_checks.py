"""Checks of the daemon's side. Under root they run as the daemon's account, to see as it does."""

import os
import pwd
import time
from collections import Counter
from collections.abc import Iterator

from spamtune.config.live import LOG_DIRECTORY
from spamtune.config.schema import Config
from spamtune.daemon.lock import is_running
from spamtune.deploy import sources
from spamtune.evidence.native import coverage
from spamtune.evidence.records import Record, parse_record
from spamtune.evidence.spool import take_in_scans
from spamtune.mail.folders import Source, Walk
from spamtune.model.mail import Label
from spamtune.model.policy import is_blocked_notice
from spamtune.model.rules import BAYES_BIT
from spamtune.setup.contents import PLUGIN_FILES
from spamtune.setup.finding import Finding, some
from spamtune.spamassassin.site import resolve
from spamtune.store import live
from spamtune.store.database import open_database
from spamtune.text import counted

_RECENT_SCANS = 1000
_SILENT_HOURS = 24
_BLOCKED_SHARE = 0.02


def state(config: Config) -> Iterator[Finding]:
    if not config.state_dir.is_dir():
        yield Finding("problem", f"There is no {config.state_dir}.", "Run `spamtune init`.")
        return
    with open_database(config.state_dir):
        pass
    if is_running(config.state_dir):
        yield Finding("ok", "The daemon is running.")
    else:
        yield Finding("note", "The daemon is not running.", "Run `systemctl start spamtune`.")
    site_files = [
        f for kind in (".pre", ".cf") for f in sources.config_files(config.site_dir, kind)
    ]
    if hidden := [path for path in site_files if not os.access(path, os.R_OK)]:
        yield Finding(
            "problem",
            f"{_account()} cannot read {some(hidden)}, so it tunes other rules than are in use.",
            f"Run `setfacl -m u:{_account()}:r` on them.",
        )


def folders(config: Config) -> Iterator[Finding]:
    given = config.folders
    if not given.patterns:
        yield Finding("problem", "No mail folders are configured.", "Run `spamtune init`.")
        return
    ham = (*given.ham, *given.ham_reports)
    walk = Walk([Source(str(p), Label.HAM if p in ham else Label.SPAM) for p in given.patterns])
    files = {file.path: os.access(file.path, os.R_OK) for file in walk}
    unreadable = [path for path, is_readable in files.items() if not is_readable]
    unreadable += [skip.path for skip in walk.skipped if skip.reason.startswith("cannot be read")]
    for source in walk.unmatched:
        yield Finding(
            "problem",
            f"{_account()} finds nothing at {source.pattern}.",
            "Mend the path, or let that account enter the directories above it.",
        )
    if unreadable:
        yield Finding(
            "problem",
            f"{_account()} cannot read {some(unreadable)}.",
            f"Run `setfacl -R -m u:{_account()}:rX` on the folder, and see that new mail is "
            "readable too.",
        )
    elif not walk.unmatched:
        yield Finding("ok", f"{_account()} can read the folders' {counted(len(files), 'file')}.")


def live_scans(config: Config) -> Iterator[Finding]:
    """The plug-in, and what its records show about DNS lists and Bayes."""
    if not config.state_dir.is_dir():
        return
    with open_database(config.state_dir) as database:
        notes = take_in_scans(database, config.live)
        lines = list(live.latest_scans(database, None, _RECENT_SCANS))
    records = [record for line in lines if (record := parse_record(line))]
    for note in notes:
        if note.startswith("cannot read"):
            mend = f"Give the directory the group of {_account()} and mode 2750."
            yield Finding("problem", note.removesuffix("; run `spamtune doctor`") + ".", mend)
    yield _plugin(config, records)
    yield from _blocked_lists(records)
    if records and config.bayes.user and not any(r.score_set & BAYES_BIT for r in records):
        yield Finding(
            "note",
            f"None of the last {counted(len(records), 'scan')} used Bayes.",
            f"If the database of {config.bayes.user} is trained, the scanner reads another: "
            "mend bayes.user.",
        )


def engine(config: Config) -> Iterator[Finding]:
    found = coverage(config, resolve(config, fresh=True))
    total = counted(found.native + len(found.not_native), "local rule")
    if found.doubts:
        text = "SpamAssassin runs every rule in a rescan, which is right but slower:"
        yield Finding("note", text, details=tuple(found.doubts))
    if found.not_native:
        yield Finding(
            "note",
            f"The native engine can run {found.native:,} of {total}. SpamAssassin runs these:",
            details=tuple(f"{name}: {reason}" for name, reason in found.not_native.items()),
        )
    elif not found.doubts:
        yield Finding("ok", f"The native engine runs all {total}.")


def _plugin(config: Config, records: list[Record]) -> Finding:
    hours = (time.time() - records[0].time) / 3600 if records else None
    if hours is not None and hours < _SILENT_HOURS:
        return Finding("ok", f"The plug-in last recorded a scan {hours * 60:.0f} minutes ago.")
    if not all((config.site_dir / name).exists() for name in PLUGIN_FILES):
        return Finding(
            "note",
            f"The plug-in is not in {config.site_dir}, so network hits are not being recorded.",
            "Run `spamtune init`.",
        )
    return Finding(
        "problem",
        f"The plug-in has recorded nothing {f'for {hours:.0f} hours' if hours else 'yet'}.",
        "If mail has been scanned, reload the scanner, and see that the account it runs as "
        f"owns {(*config.live.logs, LOG_DIRECTORY)[0]}.",
    )


def _blocked_lists(records: list[Record]) -> Iterator[Finding]:
    hits = Counter(name for record in records for name in record.hits if is_blocked_notice(name))
    if blocked := [name for name, count in hits.items() if count >= _BLOCKED_SHARE * len(records)]:
        yield Finding(
            "problem",
            f"DNS lists refuse this host's queries: {some(blocked)} hit up to "
            f"{max(hits.values()) / len(records):.0%} of recent scans.",
            "Run a local resolver that does not forward, such as unbound, and put "
            "`dns_server 127.0.0.1` in local.cf.",
        )


def _account() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())
