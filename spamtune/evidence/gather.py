"""The one way from mail or logs to hit matrices."""

import sqlite3
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from spamtune.config import Config
from spamtune.delivery import lookups, production
from spamtune.delivery.recorded import Delivery, recorded_hits
from spamtune.errors import NoProposalError
from spamtune.evidence import score_sets
from spamtune.evidence.bayes import NoBayesError, with_modelled_bayes
from spamtune.evidence.masscheck import read_logs
from spamtune.mail.grouping import group
from spamtune.mail.intake import resolve_inputs, take_in
from spamtune.model import BAYES_BIT, NETWORK_BIT, Inputs, Label, Mail, RuleSet, SiteRules
from spamtune.output import counted
from spamtune.scan.rescan import ScannedMail, lint_site, scan_mail
from spamtune.scoring.bayes import with_bayes
from spamtune.scoring.matrix import HitMatrix, Origin
from spamtune.scoring.metas import Columns
from spamtune.siteconf.site import read_site

# --- Assemble scanned mail, and what was recorded at its delivery, into hit matrices.


class Rows:
    """The messages that make up the matrices: those with deliveries, if there are any."""

    def __init__(self, scan: ScannedMail, deliveries: Mapping[str, Delivery]) -> None:
        self.scan = scan
        self.deliveries = deliveries
        self.mail = scan.mail
        self._rescanned = scan.hits.columns
        self._groups = group(scan.mail)
        if deliveries:
            self.keep([message.key in deliveries for message in scan.mail])

    def keep(self, wanted: Sequence[bool]) -> None:
        rows = np.flatnonzero(wanted)
        self.mail = [self.mail[row] for row in rows]
        self._rescanned = self._rescanned.take(rows)
        self._groups = (self._groups[0][rows], self._groups[1][rows])

    def matrix(self, score_set: int) -> HitMatrix:
        """Without Bayes hits, but with the probabilities that were recorded."""
        stock_rules = self.scan.site.stock_rules
        if not self.deliveries:
            matrix = self._described(
                score_set, score_sets.from_rescan(self._rescanned, stock_rules, score_set)
            )
            unjudged = stock_rules.network_rules & score_sets.switched_on(stock_rules, score_set)
            return replace(matrix, unknown=matrix.unknown | unjudged)
        delivered = [self.deliveries[message.key] for message in self.mail]
        columns = score_sets.from_deliveries(self._rescanned, delivered, stock_rules, score_set)
        return replace(
            self._described(score_set, columns),
            origins=np.array([delivery.origin for delivery in delivered], np.int8),
            offsets=np.array([delivery.offset for delivery in delivered], float),
            bayes=np.array([d.bayes if score_set & BAYES_BIT else None for d in delivered], float),
        )

    def _described(self, score_set: int, columns: Columns) -> HitMatrix:
        hit, unknown = columns.settled()
        mail = self.mail
        return HitMatrix(
            score_set=score_set,
            names=hit.names,
            hits=hit.counts,
            is_spam=np.array([message.label is Label.SPAM for message in mail], bool),
            received=np.array([message.received or 0 for message in mail], np.int64),
            keys=np.array([message.key for message in mail], object),
            mailboxes=np.array([message.mailbox for message in mail], object),
            origins=np.full(len(mail), Origin.RESCAN, np.int8),
            duplicates=self._groups[0],
            senders=self._groups[1],
            offsets=np.zeros(len(mail)),
            bayes=np.full(len(mail), np.nan),
            unknown=unknown,
            bases=np.array([message.basis for message in mail], np.int8),
            flagged=np.array([message.flagged for message in mail], float),
            weights=np.array([message.weight for message in mail], float),
        )


_NO_NETWORK_HITS = (
    "this site runs network tests (score set 1 or 3), and their hits cannot be had from a later "
    "rescan. Install the plug-in with `spamtune init` and label mail that arrives afterwards; or "
    "name this host in live.trusted_hosts to use its X-Spam-Status headers; or set "
    "network.enabled to look up fresh mail. If SpamAssassin runs with -L, use --score-set 0 or 2"
)
# A source of Bayes hits that covers this share of each class is used, and the rest is left out.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Evidence:
    site: SiteRules
    matrices: dict[int, HitMatrix]  # the chosen set first, then its twin without Bayes
    mail: list[Mail]  # their rows; empty for logs
    notes: list[str]
    missing: str | None = None  # why these are the local sets, though the site's were wanted
    scanned: int = 0  # messages that the cache alone could not answer for
    failed: Mapping[str, str] = field(default_factory=dict)  # why a scan failed, by path


def gather(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Evidence:
    inputs = resolve_inputs(database, config, inputs)
    if inputs.has_logs:
        return _gather_logs(config, inputs)
    return gather_mail(database, config, inputs)


def _gather_logs(config: Config, inputs: Inputs) -> Evidence:
    site = read_site(config)
    wanted = None if config.score_set == "auto" else config.score_set
    matrix, notes = read_logs(inputs.ham_logs, inputs.spam_logs, site.stock_rules, wanted)
    matrices = {matrix.score_set: matrix}
    if matrix.score_set & BAYES_BIT:
        matrices[matrix.score_set & ~BAYES_BIT] = score_sets.without_bayes(matrix, site.stock_rules)
    return Evidence(site, matrices, [], notes)


def gather_mail(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Evidence:
    site = read_site(config)
    lint_site(config)
    wanted = _wanted_set(database, config, site.stock_rules)
    intake = take_in(database, config, inputs)
    notes = [*intake.notes]
    if wanted & NETWORK_BIT:
        notes += lookups.look_up_fresh(database, config, intake.mail)
    scan = scan_mail(database, config, site, intake.mail, tokens=bool(wanted & BAYES_BIT))
    notes += _failure_notes(scan.failed)

    deliveries = _deliveries(database, config, scan, notes) if wanted & NETWORK_BIT else {}
    missing = _NO_NETWORK_HITS if wanted & NETWORK_BIT and not deliveries else None
    if missing:
        wanted &= ~NETWORK_BIT
    rows = Rows(scan, deliveries)
    matrices = {}
    if wanted & BAYES_BIT:
        try:
            matrices[wanted] = _with_bayes(rows, wanted, config, notes, is_trial=bool(missing))
        except NoBayesError as error:
            if config.score_set != "auto" and not missing:
                raise NoProposalError(
                    f"score set {wanted} needs Bayes, but {error}; "
                    f"or use --score-set {wanted & ~BAYES_BIT}"
                ) from None
            notes.append(f"Left the score sets with Bayes alone: {error}.")
    matrices[wanted & ~BAYES_BIT] = rows.matrix(wanted & ~BAYES_BIT)
    return Evidence(scan.site, matrices, rows.mail, notes, missing, scan.hits.scanned, scan.failed)


def _wanted_set(database: sqlite3.Connection, config: Config, stock_rules: RuleSet) -> int:
    if config.score_set == "auto":
        has_network = production.runs_network_tests(database, config)
        return NETWORK_BIT * has_network | BAYES_BIT * production.uses_bayes(stock_rules)
    if config.score_set & BAYES_BIT and not production.uses_bayes(stock_rules):
        raise NoProposalError(
            f"score set {config.score_set} needs Bayes, which is switched off in "
            f"{config.site_dir}; use --score-set {config.score_set & ~BAYES_BIT}"
        )
    return config.score_set


def _failure_notes(failed: Mapping[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for path, reason in failed.items():
        by_reason.setdefault(reason, []).append(path)
    return [
        f"Left out {counted(len(paths), 'message')} that could not be scanned, such as "
        f"{paths[0]}: {reason}."
        for reason, paths in by_reason.items()
    ]


def _deliveries(
    database: sqlite3.Connection, config: Config, scan: ScannedMail, notes: list[str]
) -> Mapping[str, Delivery]:
    stock_rules = scan.site.stock_rules
    scored, _ = scan.hits.columns.only(
        {name for name, rule in stock_rules.rules.items() if not rule.is_subrule}
    ).settled()
    names = np.array(scored.names, dtype=object)[scored.counts.indices].tolist()
    ends = scored.counts.indptr.tolist()
    rescanned = {m.key: names[ends[row] : ends[row + 1]] for row, m in enumerate(scan.mail)}
    recorded = recorded_hits(database, config, stock_rules, scan.mail, rescanned)
    notes += recorded.notes
    if recorded.deliveries and (lacking := len(scan.mail) - len(recorded.deliveries)):
        notes.append(f"Left out {counted(lacking, 'message')} with no hits recorded at delivery.")
    return recorded.deliveries


def _with_bayes(
    rows: Rows, score_set: int, config: Config, notes: list[str], *, is_trial: bool
) -> HitMatrix:
    """`is_trial`: the result only shows what tuning could gain, and will not go live."""
    stock_rules, tokens = rows.scan.site.stock_rules, rows.scan.hits.tokens
    deliveries = [rows.deliveries.get(message.key) for message in rows.mail]
    recorded = [delivery is not None and delivery.bayes is not None for delivery in deliveries]
    if _keep_if_nearly_all(rows, recorded, notes, "delivered with no Bayes result"):
        matrix = rows.matrix(score_set)
        return with_bayes(matrix, stock_rules, matrix.bayes)
    tokenized = [message.key in tokens for message in rows.mail]
    if not (all(tokenized) or _keep_if_nearly_all(rows, tokenized, notes, "with no Bayes tokens")):
        raise NoBayesError("the native engine cannot make Bayes tokens here; use --engine auto")
    may_assume = is_trial or config.score_set != "auto"
    return with_modelled_bayes(
        rows.matrix(score_set), stock_rules, config, tokens, notes, may_assume_database=may_assume
    )


def _keep_if_nearly_all(rows: Rows, wanted: list[bool], notes: list[str], others: str) -> bool:
    labels = Counter(message.label for message in rows.mail)
    kept = Counter(message.label for message in compress(rows.mail, wanted))
    if not kept or any(kept[label] < _NEARLY_ALL * total for label, total in labels.items()):
        return False
    if lacking := wanted.count(False):
        notes.append(f"Left out {counted(lacking, 'message')} {others}.")
        rows.keep(wanted)
    return True
