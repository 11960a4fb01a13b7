"""Assemble scanned mail, and what was recorded at its delivery, into hit matrices."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from spamtune.evidence import score_sets
from spamtune.evidence.columns import Columns
from spamtune.evidence.grouping import group
from spamtune.evidence.recorded import Delivery
from spamtune.evidence.scanned import ScannedMail
from spamtune.model.evidence import HitMatrix, Origin
from spamtune.model.mail import Label
from spamtune.model.rules import BAYES_BIT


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
        baseline = self.scan.site.baseline
        if not self.deliveries:
            matrix = self._described(
                score_set, score_sets.from_rescan(self._rescanned, baseline, score_set)
            )
            unjudged = baseline.network_rules & score_sets.switched_on(baseline, score_set)
            return replace(matrix, unknown=matrix.unknown | unjudged)
        delivered = [self.deliveries[message.key] for message in self.mail]
        columns = score_sets.from_deliveries(self._rescanned, delivered, baseline, score_set)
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
        )
