"""One look at the folders, the rules and the plug-in's logs, run as the daemon's child.

It reads the config from standard input and writes its Findings to standard output.
"""

import glob
import hashlib
import os
import pickle
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spamtune.config import Config, Daemon, Folders
from spamtune.daemon.jobs import TREE, Findings
from spamtune.delivery import lookups, scans
from spamtune.delivery.agreement import check
from spamtune.delivery.lookups import look_up_fresh
from spamtune.delivery.matching import match_scans
from spamtune.delivery.production import Production, observe
from spamtune.delivery.records import take_in_scans
from spamtune.deploy import history
from spamtune.errors import SpamtuneError
from spamtune.files import TEMPORARY_SUFFIX, code_digest
from spamtune.mail.folders import expand
from spamtune.mail.intake import take_in
from spamtune.model import Inputs, Label, Shadow, SiteRules
from spamtune.siteconf.site import read_site
from spamtune.store.database import DATABASE_NAME, open_database
from spamtune.store.results import load_proposal, load_shadow, save_agreement, save_shadow

_MOST_MAILBOXES_WATCHED = 10
_MUCH_TRAFFIC = 2000
_SECONDS_BETWEEN_SHADOWS = 3600
_SECONDS_TO_WRITE_A_FILE = 3600


def survey(config: Config) -> Findings:
    _remove_leftovers(config.state_dir)
    with open_database(config.state_dir) as database:
        intake = take_in(database, config, Inputs())
        notes = [*intake.notes, *take_in_scans(database, config.live)]
        match_scans(database, intake.mail)
        site, scanning = None, None
        try:  # labels are taken in whatever state the rules are in
            site = read_site(config)
            notes += look_up_fresh(database, config, intake.mail)
            production = observe(database, config, site)
            agreement = check(production)
            save_agreement(config.state_dir, agreement)
            # What a retune would do differently for it; the shares themselves never rest.
            scanning = (
                bool(agreement.refusal),
                sorted(production.shares),
                production.host_threshold,
            )
            _update_shadow(database, production)
        except SpamtuneError as error:
            notes.append(str(error))
        recorded = f"{scans.summary(database).matched}-{lookups.count_lookups(database)}"
    fingerprint = site.stock_rules.fingerprint if site else ""
    setup = (fingerprint, replace(config, daemon=Daemon()), code_digest())
    spam = sum(message.label is Label.SPAM for message in intake.mail)
    return Findings(
        fingerprint=fingerprint,
        setup=hashlib.sha256(ascii(setup).encode()).hexdigest(),
        labels=f"{intake.fingerprint}-{recorded}-{scanning}",
        ham=len(intake.mail) - spam,
        spam=spam,
        directories=_directories(config, site),
        notes=notes,
    )


def _update_shadow(database: sqlite3.Connection, production: Production) -> None:
    config = production.config
    proposal = load_proposal(config.state_dir)
    latest_scan = scans.summary(database).latest
    if not proposal or not latest_scan or history.find(history.entries(config), proposal):
        return
    old = load_shadow(config.state_dir)
    if not old or old.proposal_created != proposal.created or _is_stale(old, int(latest_scan)):
        from spamtune.delivery.traffic import shadow  # numpy, which most surveys do without

        save_shadow(config.state_dir, shadow(database, production, proposal, int(latest_scan)))


def _is_stale(shadow: Shadow, latest_scan: int) -> bool:
    """On a busy site, scoring is costly and a few more scans change little."""
    behind = abs(latest_scan - shadow.latest_scan)
    return behind > (_SECONDS_BETWEEN_SHADOWS if shadow.scans >= _MUCH_TRAFFIC else 0)


def _directories(config: Config, site: SiteRules | None) -> dict[str, list[str]]:
    """What to watch, most important first."""
    files = {rule.defined_in for rule in site.stock_rules.rules.values()} if site else set()
    rule_dirs = (config.site_dir, config.scan.rules_dir, *sorted(map(os.path.dirname, files)))
    directories = {str(config.state_dir): [DATABASE_NAME]}
    for directory, name in (
        *((path, name) for path in dict.fromkeys(rule_dirs) if path for name in ("*.cf", "*.pre")),
        *(place for pattern in _watched(config.folders) for place in _mail_places(pattern)),
    ):
        directories.setdefault(str(directory), []).append(name)
    return directories


def _watched(folders: Folders) -> tuple[Path, ...]:
    """Mail reaches many mailboxes without a pause, so those are only polled."""
    if sum(len(expand(pattern)) for pattern in folders.mailboxes) > _MOST_MAILBOXES_WATCHED:
        return replace(folders, mailboxes=()).patterns
    return folders.patterns


def _mail_places(pattern: Path) -> Iterator[tuple[Path, str]]:
    # A mailbox is replaced, and a folder appears or returns, in the directory above it.
    for below in (pattern, *pattern.parents):
        if os.path.isdir(below.parent):
            yield below.parent, below.name
            break
    for path in map(Path, expand(str(pattern))):
        yield (path, TREE) if os.path.isdir(path) else (path.parent, glob.escape(path.name))


def _remove_leftovers(state_dir: Path) -> None:
    """What a kill left half written."""
    for path in state_dir.glob(f".*{TEMPORARY_SUFFIX}"):
        with suppress(OSError):
            if abs(time.time() - path.lstat().st_mtime) > _SECONDS_TO_WRITE_A_FILE:
                path.unlink()


def main() -> None:
    try:
        print(survey(pickle.load(sys.stdin.buffer)).to_json())
    except (SpamtuneError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
