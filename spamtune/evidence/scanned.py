"""Labelled mail with its local hits under the rules that are installed now."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

from spamtune.config.schema import Config
from spamtune.deploy.site import read_site
from spamtune.engine import config as native_config
from spamtune.errors import SpamtuneError
from spamtune.evidence.rescan import Rescan, rescan
from spamtune.model.mail import Mail
from spamtune.model.tuning import SiteRules
from spamtune.spamassassin.install import is_installed
from spamtune.spamassassin.resolved import Resolved
from spamtune.spamassassin.scanner import RulesChangedError
from spamtune.spamassassin.site import lint, resolve

_ATTEMPTS = 3


@dataclass(frozen=True)
class ScannedMail:
    site: SiteRules
    mail: list[Mail]  # the rows of `hits`
    hits: Rescan
    failed: dict[str, str]  # the reason that each other message was left out, by path


def scan_mail(
    database: sqlite3.Connection,
    config: Config,
    site: SiteRules,
    mail: Sequence[Mail],
    *,
    tokens: bool,
) -> ScannedMail:
    """If the rules change meanwhile, as with sa-update, those that changed are run again."""
    keys = [message.key for message in mail]
    for _ in range(_ATTEMPTS):
        try:
            hits = rescan(
                database, config, site.baseline, resolved_site(config), keys, tokens=tokens
            )
        except RulesChangedError:
            if (latest := read_site(config)) == site:
                raise
        else:
            if (latest := read_site(config)) == site:
                done = [message for message in mail if message.key not in hits.failures]
                failed = {m.path: hits.failures[m.key] for m in mail if m.key in hits.failures}
                return ScannedMail(site, done, hits, failed)
        lint_site(config)
        site = latest
    raise SpamtuneError("SpamAssassin's rules keep changing; run again once they have settled")


def lint_site(config: Config) -> None:
    if is_installed():
        lint(config)


def resolved_site(config: Config) -> Resolved:
    if config.scan.rules_dir and not is_installed():
        return native_config.resolve(config.site_dir, config.scan.rules_dir)
    return resolve(config)
