"""One look at the folders, the rules and the plug-in's logs, run as the daemon's child.

It reads the config from standard input and writes its Findings to standard output.
"""

import hashlib
import os
import pickle
import sqlite3
import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from spamtune.config.daemon import Daemon
from spamtune.config.schema import Config
from spamtune.daemon.findings import Findings
from spamtune.deploy import history
from spamtune.deploy.site import read_site
from spamtune.errors import SpamtuneError
from spamtune.evidence.intake import take_in
from spamtune.evidence.lookups import look_up_fresh
from spamtune.evidence.matching import match_scans
from spamtune.evidence.spool import take_in_scans
from spamtune.mail.folders import expand
from spamtune.model.inputs import Inputs
from spamtune.model.mail import Label
from spamtune.model.tuning import SiteRules
from spamtune.store import live, lookups
from spamtune.store.database import open_database
from spamtune.store.monitor import load_shadow, save_shadow
from spamtune.store.proposal import load_proposal


def survey(config: Config) -> Findings:
    with open_database(config.state_dir) as database:
        intake = take_in(database, config, Inputs())
        notes = [*intake.notes, *take_in_scans(database, config.live)]
        match_scans(database, intake.mail)
        site = None
        try:  # labels are taken in whatever state the rules are in
            site = read_site(config)
            notes += look_up_fresh(database, config, intake.mail)
            _update_shadow(database, config, site)
        except SpamtuneError as error:
            notes.append(str(error))
        recorded = f"{live.summary(database).matched}-{lookups.count(database)}"
    fingerprint = site.baseline.fingerprint if site else ""
    setup = (fingerprint, replace(config, daemon=Daemon()), version("spamtune"))
    spam = sum(message.label is Label.SPAM for message in intake.mail)
    return Findings(
        fingerprint=fingerprint,
        setup=hashlib.sha256(ascii(setup).encode()).hexdigest(),
        labels=f"{intake.fingerprint}-{recorded}",
        ham=len(intake.mail) - spam,
        spam=spam,
        directories=_directories(config, site),
        notes=notes,
    )


def _update_shadow(database: sqlite3.Connection, config: Config, site: SiteRules) -> None:
    proposal = load_proposal(config.state_dir)
    latest_scan = live.summary(database).latest
    if not proposal or not latest_scan or history.find(history.entries(config), proposal):
        return
    old = load_shadow(config.state_dir)
    if not old or (old.proposal_created, old.latest_scan) != (proposal.created, int(latest_scan)):
        from spamtune.evidence.live import shadow  # numpy, which most surveys do without

        save_shadow(config.state_dir, shadow(database, site, proposal, int(latest_scan)))


def _directories(config: Config, site: SiteRules | None) -> dict[str, bool]:
    """What to watch, most important first, and whether with subdirectories."""
    files = {rule.defined_in for rule in site.baseline.rules.values()} if site else set()
    rule_dirs = sorted({os.path.dirname(file) for file in files} - {""})
    plain = (config.state_dir, config.site_dir, config.scan.rules_dir, *rule_dirs)
    directories = {str(path): False for path in plain if path}
    for pattern in config.folders.patterns:
        for path, is_tree in _mail_directories(pattern):
            directories[path] = is_tree or directories.get(path, False)
    return directories


def _mail_directories(pattern: Path) -> Iterator[tuple[str, bool]]:
    # Above it too: a mailbox is replaced, and a folder appears or returns, in its parent.
    yield str(next((parent for parent in pattern.parents if os.path.isdir(parent)), "/")), False
    for path in expand(str(pattern)):
        yield (path, True) if os.path.isdir(path) else (os.path.dirname(path), False)


def main() -> None:
    try:
        print(survey(pickle.load(sys.stdin.buffer)).to_json())
    except (SpamtuneError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
