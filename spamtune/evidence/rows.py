"""Assemble scanned mail, and what was recorded at its delivery, into hit matrices."""

import re
import sqlite3
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from spamtune.delivery.production import Production
from spamtune.delivery.recorded import Delivery, Verdict
from spamtune.delivery.records import Record
from spamtune.delivery.traffic import rules_in_force
from spamtune.evidence import score_sets
from spamtune.mail.clean import without_markup
from spamtune.mail.grouping import group
from spamtune.mail.messages import verdict_headers
from spamtune.model import BAYES_BIT, NETWORK_BIT, Basis, Label, RuleSet
from spamtune.scan.rescan import ScannedMail
from spamtune.scoring.matrix import HitMatrix, Mask, Origin
from spamtune.scoring.metas import Columns

# SpamAssassin itself hides X-Spam-* from header rules, so a rescan gets those right.
_HEADER_NAME = re.compile(r"\bX-(?!Spam-)[\w.-]*\w", re.IGNORECASE | re.ASCII)
_MESSAGE_IN_FOLDER = re.compile(r"/(cur|new)/[^/]*$|;UIDVALIDITY=.*|\.\d+$")
# The stock rules flag a tenth of even the hardest good mail, and most of a Junk folder.
_JUNK_SHARE, _FEWEST_FLAGGED = 0.4, 3


def _reading_removed_headers(stock_rules: RuleSet) -> dict[str, set[str]]:
    """The site's rules that name another filter's verdict header, with those names."""
    found: dict[str, set[str]] = {}
    for rule in map(stock_rules.rules.__getitem__, sorted(stock_rules.own.rules)):
        if rule.kind in ("header", "full", "mimeheader"):
            for name in _HEADER_NAME.findall(rule.definition.replace("\\-", "-")):
                if without_markup(f"{name}: DIR:INB\n".encode())[1]:
                    found.setdefault(rule.name, set()).add(name.lower())
    return found


def without_unnamed_junk(scan: ScannedMail, notes: list[str]) -> ScannedMail:
    """Leave out the subfolders that only a rescan shows to be Junk: no name, mark or header did."""
    rules, tops = scan.site.stock_rules, {message.mailbox for message in scan.mail}
    in_folder: dict[str, list[int]] = {}
    for row, message in enumerate(scan.mail):
        if message.label is Label.HAM and message.flagged is None:
            folder = _MESSAGE_IN_FOLDER.sub("", message.path)
            above, _, name = folder.rpartition("/")
            is_found = message.basis is Basis.PLACED or (name.startswith(".") and above in tops)
            is_inbox = name.lower() == "inbox" or (message.basis and folder == message.mailbox)
            if is_found and not is_inbox:
                in_folder.setdefault(folder, []).append(row)
    if not in_folder:
        return scan
    hits, _ = scan.hits.columns.settled()
    scores = [0 if n.startswith("__") else rules.rules[n].scores[0] for n in hits.names]
    flagged = hits.counts @ np.array(scores, float) >= rules.required_score
    is_kept = np.ones(len(scan.mail), bool)
    for folder, rows in in_folder.items():
        if flagged[rows].sum() >= max(_FEWEST_FLAGGED, _JUNK_SHARE * len(rows)):
            is_kept[rows] = False
            notes.append(f"Left out {folder}: the stock rules call much of it spam.")
    kept = np.flatnonzero(is_kept)
    mail = [scan.mail[row] for row in kept]
    rescan = replace(scan.hits, keys=[m.key for m in mail], columns=scan.hits.columns.take(kept))
    return replace(scan, mail=mail, hits=rescan)


class Rows:
    """The messages that make up the matrices: those with deliveries, if there are any."""

    def __init__(
        self,
        database: sqlite3.Connection,
        production: Production,
        scan: ScannedMail,
        verdicts: Mapping[str, Verdict],
        deliveries: Mapping[str, Delivery],
    ) -> None:
        self.production = production
        self.scan = scan
        self.mail = scan.mail
        self.plain_set = NETWORK_BIT if deliveries else 0  # theirs, without Bayes
        self._verdicts = verdicts
        self._deliveries = deliveries
        self._groups = group(scan.mail)
        self._local, self.from_records = score_sets.as_recorded(
            scan.hits.columns,
            [self._record(message.key) for message in scan.mail],
            rules_in_force(database),
            production,
        )
        self._redone, self.unjudged = self._mend_removed_headers(database)
        if deliveries:
            self.keep([message.key in deliveries for message in scan.mail])

    def keep(self, wanted: Sequence[bool] | Mask) -> None:
        rows = np.flatnonzero(wanted)
        self.mail = [self.mail[row] for row in rows]
        self._local = self._local.take(rows)
        self._groups = (self._groups[0][rows], self._groups[1][rows])

    def only(self, wanted: Sequence[bool] | Mask) -> Self:
        some = copy(self)
        some.keep(wanted)
        return some

    def delivered_with_bayes(self) -> Mask:
        """Bayes may still have had no opinion."""
        return np.array([self._recorded_bayes(m.key) is not None for m in self.mail], bool)

    def matrix(self, score_set: int) -> HitMatrix:
        """Without Bayes hits, but with the probabilities that were recorded."""
        stock_rules, changed = self.scan.site.stock_rules, self.from_records | self._redone
        if not self._deliveries:
            columns = score_sets.from_rescan(self._local, stock_rules, score_set, changed)
            matrix = self._described(score_set, columns)
            unjudged = stock_rules.network_rules & score_sets.switched_on(stock_rules, score_set)
            return replace(matrix, unknown=matrix.unknown | unjudged)
        delivered = [self._deliveries[message.key] for message in self.mail]
        columns = score_sets.from_deliveries(
            self._local, delivered, stock_rules, score_set, changed
        )
        origins = np.array([delivery.origin for delivery in delivered], np.int8)
        return replace(self._described(score_set, columns), origins=origins)

    def _mend_removed_headers(self, database: sqlite3.Connection) -> tuple[set[str], list[str]]:
        """Where a message had such a header, only its record can tell whether the rule hit.

        Returns the rules on such headers, and those that are now unknown for some message.
        """
        readers = _reading_removed_headers(self.scan.site.stock_rules)
        hits = self._local.only(readers).dense(slice(None))
        if not hits:
            return set(), []
        in_force = rules_in_force(database)
        for row, message in enumerate(self.mail):
            removed = {name.lower() for name, _ in verdict_headers(database, message.key)}
            record = self._record(message.key)
            for name in hits:
                if readers[name] & removed:
                    has_run = record and name in in_force(record.rules, record.score_set)
                    hits[name][row] = record.hits.get(name, 0) if record and has_run else np.nan
        counts = csr_array(np.column_stack(list(hits.values())).astype(np.float32))
        self._local = self._local.overlaid(Columns(tuple(hits), counts))
        return set(hits), sorted(name for name in hits if np.isnan(hits[name]).any())

    def _record(self, key: str) -> Record | None:
        """That of a whole scan, with network tests if these rows have them."""
        record = self._verdicts[key].record
        is_alike = record and record.complete and record.score_set & NETWORK_BIT == self.plain_set
        return record if is_alike else None

    def _recorded_bayes(self, key: str) -> float | None:
        record, delivery = self._record(key), self._deliveries.get(key)
        if record and record.score_set & BAYES_BIT:
            return np.nan if record.bayes is None else record.bayes
        return delivery.bayes if delivery else None

    def _offset(self, key: str, score_set: int) -> float:
        record, delivery = self._record(key), self._deliveries.get(key)
        if record and (not delivery or delivery.origin is Origin.PLUGIN):
            own = self.production.own_points(record, score_set)
            return record.offset + own + self._verdicts[key].host_points
        return delivery.offset if delivery else 0

    def _described(self, score_set: int, columns: Columns) -> HitMatrix:
        hit, unknown = columns.settled()
        mail = self.mail
        verdicts = [self._verdicts[message.key] for message in mail]
        bayes = [self._recorded_bayes(m.key) if score_set & BAYES_BIT else None for m in mail]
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
            offsets=np.array([self._offset(message.key, score_set) for message in mail], float),
            bayes=np.array(bayes, float),
            unknown=unknown,
            bases=np.array([message.basis for message in mail], np.int8),
            flagged=np.array([verdict.flagged for verdict in verdicts], float),
            weights=np.array([message.weight for message in mail], float),
            thresholds=np.array([verdict.threshold for verdict in verdicts], float),
        )
