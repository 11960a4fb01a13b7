"""Labelled mail's local hits under the rules that are installed now."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from spamtune.config import Config
from spamtune.engine import config as native_config
from spamtune.errors import SpamtuneError
from spamtune.mail.messages import read_bytes
from spamtune.model import BayesTokens, Failed, Mail, RuleSet, SiteRules
from spamtune.output import track
from spamtune.scan import cache as store
from spamtune.scan import native, reference
from spamtune.scan.cache import CachedHits, Merger, RuleList, as_columns
from spamtune.scan.plan import Engine, Job, ScanPlan
from spamtune.scoring.metas import Columns
from spamtune.siteconf.site import read_site
from spamtune.spamassassin.helper import is_installed
from spamtune.spamassassin.resolved import Resolved
from spamtune.spamassassin.scanner import RulesChangedError
from spamtune.spamassassin.site import lint, resolve

# --- Bring the cached hits of some mail up to date, running only the rules that it lacks.

_SECONDS_BETWEEN_SAVES = 1  # as much as a kill can lose
_NEVER_SCANNED = CachedHits(RuleList({}), b"")


@dataclass(frozen=True)
class Rescan:
    keys: list[str]  # the rows: the keys asked for, less the failures
    columns: Columns  # with every rule on that is on in score set 0 or 2
    tokens: Mapping[str, BayesTokens]
    failures: Mapping[str, str]  # the reason, by key
    scanned: int  # how many messages were not answered by the cache alone


@dataclass(frozen=True)
class _Stamps:
    """What an engine's results are filed under."""

    rules: Mapping[str, str]
    tokens: str


def rescan(
    database: sqlite3.Connection,
    config: Config,
    stock_rules: RuleSet,
    resolved: Resolved,
    keys: Sequence[str],
    *,
    tokens: bool,
) -> Rescan:
    plan = ScanPlan(stock_rules)
    cached = _Cache(
        database, plan, keys, _stamps(plan, resolved.signatures, resolved.token_signature)
    )
    engine, stamps = _engine(config, plan, resolved)
    # An engine that loses faith in a rule changes its stamp, which voids the earlier results.
    while cached.adopt(stamps, tokens):
        for (lacking, lacks_tokens), some in cached.gaps(tokens).items():
            job = Job(config, plan.rules, plan.with_needs(lacking), lacks_tokens, resolved)
            cached.fill(engine, job, some)
        if cached.scanned:
            engine, stamps = _engine(config, plan, resolved)
    done = [key for key in keys if key not in cached.failures]
    columns = as_columns([cached.hits.get(key, _NEVER_SCANNED) for key in done], sorted(plan.names))
    return Rescan(done, columns, cached.tokens, cached.failures, len(cached.scanned))


def _engine(config: Config, plan: ScanPlan, resolved: Resolved) -> tuple[Engine, _Stamps]:
    name = config.scan.engine
    if name == "spamassassin":
        if not is_installed():
            raise SpamtuneError("SpamAssassin is not installed; use --engine native")
        return reference.scan, _stamps(plan, resolved.signatures, resolved.token_signature)
    # Results that SpamAssassin has not spot-checked must never pass for ones that it has.
    prefix = "auto:" if name == "auto" and is_installed() else "native:"
    return native.scan, _stamps(plan, *native.signatures(config, resolved), prefix)


def _stamps(plan: ScanPlan, own: Mapping[str, str], tokens: str, engine: str = "") -> _Stamps:
    rules = {name: engine + signature for name, signature in plan.signatures(own).items()}
    return _Stamps(rules, engine + tokens)


class _Cache:
    """Read once and then kept in step, so that another command's writes cannot get mixed in."""

    def __init__(
        self, database: sqlite3.Connection, plan: ScanPlan, keys: Sequence[str], reference: _Stamps
    ) -> None:
        self._database = database
        self._plan = plan
        self._keys = keys
        self._reference = reference  # SpamAssassin's own results do for any engine
        self._stamps = _Stamps({}, "")
        self.hits = store.load_hits(database, keys)
        self.tokens: dict[str, BayesTokens] = {}
        self.failures: dict[str, str] = {}
        self.scanned: set[str] = set()

    def adopt(self, stamps: _Stamps, tokens: bool) -> bool:
        """File results under `stamps` from now on. False if they already are."""
        old, self._stamps = self._stamps, stamps
        if tokens and stamps.tokens != old.tokens:
            accepted = {stamps.tokens, self._reference.tokens}
            self.tokens = store.load_tokens(self._database, self._keys, accepted)
        return stamps != old

    def gaps(self, tokens: bool) -> dict[tuple[frozenset[str], bool], list[str]]:
        """The messages that lack something, by the rules and whether the tokens."""
        lacking = cache(lambda rules: self._plan.names.difference(self._still_valid(rules)))
        gaps = defaultdict(list)
        for key in self._keys:
            rules = self.hits.get(key, _NEVER_SCANNED).rules
            gap = lacking(rules), tokens and key not in self.tokens
            if any(gap) and key not in self.failures:
                gaps[gap].append(key)
        return gaps

    def fill(self, engine: Engine, job: Job, keys: Sequence[str]) -> None:
        fresh = {name: self._stamps.rules[name] for name in job.names}
        merger = cache(lambda old: Merger(fresh, self._still_valid(old), old))
        results = engine(job, keys, partial(read_bytes, self._database))
        unsaved: list[str] = []
        last_save = time.monotonic()
        try:
            for key, result in track(results, "Scanning", len(keys)):
                self.scanned.add(key)
                if isinstance(result, Failed):
                    self.failures[key] = result.reason
                    continue
                old = self.hits.get(key, _NEVER_SCANNED)
                self.hits[key] = merger(old.rules).merge(old.cells, result)
                if result.tokens:
                    self.tokens[key] = result.tokens
                unsaved.append(key)
                if time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES:
                    self._save(unsaved, job)
                    unsaved, last_save = [], time.monotonic()
        finally:
            self._save(unsaved, job)

    def _save(self, keys: Sequence[str], job: Job) -> None:
        with self._database:
            if job.names:
                store.save_hits(self._database, {key: self.hits[key] for key in keys})
            if job.tokens:
                tokens = ((key, self.tokens[key]) for key in keys if key in self.tokens)
                store.save_tokens(self._database, tokens, self._stamps.tokens)

    def _still_valid(self, rules: RuleList) -> dict[str, str]:
        return {
            name: signature
            for name, signature in rules.signatures.items()
            if signature in (self._stamps.rules.get(name), self._reference.rules.get(name))
        }


# --- Labelled mail with its local hits under the rules that are installed now.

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
                database, config, site.stock_rules, resolved_site(config), keys, tokens=tokens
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
