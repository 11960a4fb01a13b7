"""Gather the evidence on one message, labelled or not, without reading the folders."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from spamtune.config import Config
from spamtune.delivery.production import observe, uses_bayes
from spamtune.delivery.recorded import Delivery, given_verdicts, recorded_hits
from spamtune.errors import SpamtuneError
from spamtune.evidence.bayes import NoBayesError, bayes_counts, site_database
from spamtune.evidence.rows import Rows
from spamtune.mail import messages
from spamtune.mail.clean import CleanMessage
from spamtune.mail.parsing import BINS
from spamtune.model import BAYES_BIT, NETWORK_BIT, Label, Mail, SiteRules
from spamtune.scan.rescan import ScannedMail, scan_mail
from spamtune.scoring.bayes import learned_messages, least_messages, probabilities, with_bayes
from spamtune.scoring.matrix import HitMatrix
from spamtune.spamassassin.learning import Backup
from spamtune.store.state import taking_turns

_NO_SKETCH = bytes(4 * BINS)


@dataclass(frozen=True)
class Evidence:
    matrix: HitMatrix  # of one row
    bayes_source: str  # in words; empty where Bayes plays no part


@contextmanager
def on_loan(database: sqlite3.Connection, config: Config, message: CleanMessage) -> Iterator[None]:
    """Keep a message in the store meanwhile. After a kill, the next intake erases it."""
    if message.key in messages.stored_keys(database):
        yield
        return
    with taking_turns(config.state_dir):
        is_new = message.key not in messages.stored_keys(database)
        try:
            if is_new:
                with database:
                    messages.add(
                        database,
                        message.key,
                        message.data,
                        verdicts=message.verdicts,
                        received=message.received,
                        sender="",
                        sketch=_NO_SKETCH,
                    )
            yield
        finally:
            with database:
                messages.erase(database, [message.key] * is_new)


def unlabelled(key: str, received: int | None) -> Mail:
    """Its label is arbitrary: no message counts in its own evidence."""
    return Mail(key, Label.HAM, "", "", received, time.time(), "", _NO_SKETCH)


class Single:
    """A stored message's hits in a score set; None is the site's, as far as evidence allows."""

    def __init__(
        self,
        database: sqlite3.Connection,
        config: Config,
        site: SiteRules,
        mail: Mail,
        score_set: int | None,
    ) -> None:
        self._database, self._config, self._site, self._mail = database, config, site, mail
        self.notes: list[str] = []
        self._production = production = observe(database, config, site)
        verdicts = given_verdicts(database, production, [mail])
        if score_set is None:
            record = verdicts[mail.key].record
            is_in_use = record and record.score_set in production.shares
            self.wants_network = (
                bool(record.score_set & NETWORK_BIT)
                if record and is_in_use
                else production.runs_network_tests
            )
            self._wants_bayes = uses_bayes(site.stock_rules)
        else:
            self.wants_network = bool(score_set & NETWORK_BIT)
            self._wants_bayes = bool(score_set & BAYES_BIT)
        self._scan = scan_mail(database, config, site, [mail], tokens=self._wants_bayes)
        for reason in self._scan.failed.values():
            raise SpamtuneError(f"cannot scan the message: {reason}")
        self.delivery = self._delivery(self._scan) if self.wants_network else None
        deliveries = {mail.key: self.delivery} if self.delivery else {}
        self._rows = Rows(database, production, self._scan, verdicts, deliveries)
        self.from_records = self._rows.from_records
        has_network = self.wants_network and (self.delivery or score_set is not None)
        self._set_without_bayes = NETWORK_BIT if has_network else 0

    def evidence(self, taught: Mapping[str, Label] | None = None) -> Evidence:
        """As production stands, or once its Bayes has also learned `taught`."""
        rows, plain_set = self._rows, self._set_without_bayes
        if not self._wants_bayes:
            return Evidence(rows.matrix(plain_set), "")
        matrix = rows.matrix(plain_set | BAYES_BIT)
        probability: float | None = float(matrix.bayes[0])
        source = "recorded at delivery"
        if not rows.delivered_with_bayes()[0]:
            try:
                probability = self._modelled(taught or {})
            except NoBayesError as error:
                return Evidence(rows.matrix(plain_set), f"is left out: {error}")
            source = (
                "once it has learned the labelled mail" if taught else "from the scanner's database"
            )
            source += ", leaving out this message"
        if probability is None:
            return Evidence(rows.matrix(plain_set), "has learned too little, or is not known")
        matrix = with_bayes(matrix, self._site.stock_rules, np.array([probability]))
        said = "has no opinion" if np.isnan(probability) else f"says {probability:.2%} spam"
        return Evidence(matrix, f"{said}, {source}")

    def _delivery(self, scan: ScannedMail) -> Delivery | None:
        hit, _ = scan.hits.columns.settled()
        rescanned = {self._mail.key: hit.names}
        recorded = recorded_hits(
            self._database, self._config, self._site.stock_rules, [self._mail], rescanned
        )
        self.notes += recorded.notes
        return recorded.deliveries.get(self._mail.key)

    def _modelled(self, taught: Mapping[str, Label]) -> float | None:
        """None while Bayes is off, and NaN where it is on and silent."""
        mail, tokens = [self._mail], dict(self._scan.hits.tokens)
        if not tokens:
            return None
        if others := taught.keys() & messages.stored_keys(self._database) - tokens.keys():
            lessons = [replace(self._mail, key=key, label=taught[key]) for key in sorted(others)]
            scan = scan_mail(self._database, self._config, self._site, lessons, tokens=True)
            tokens |= scan.hits.tokens
            mail += [lesson for lesson in lessons if lesson.key in tokens]
        is_spam = np.array([each.label is Label.SPAM for each in mail])
        in_order = [tokens[each.key] for each in mail]
        counts = bayes_counts(
            in_order,
            is_spam,
            np.zeros(len(mail), dtype=bool),
            site_database(self._production, only=in_order) or Backup(),
            bool(taught),
        )
        learned = learned_messages(counts, is_spam)
        if any(learned[label] < least_messages(self._site.stock_rules, label) for label in Label):
            return None
        return float(probabilities(counts, is_spam, rows=np.array([0]))[0])
