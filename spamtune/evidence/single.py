"""Gather the evidence on one message, labelled or not, without reading the folders."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from spamtune.config import Config
from spamtune.delivery import production
from spamtune.delivery.recorded import Delivery, recorded_hits
from spamtune.errors import SpamtuneError
from spamtune.evidence.bayes import bayes_counts
from spamtune.evidence.gather import Rows
from spamtune.mail import messages
from spamtune.mail.clean import CleanMessage
from spamtune.mail.parsing import BINS
from spamtune.model import BAYES_BIT, NETWORK_BIT, BayesTokens, Label, Mail, SiteRules
from spamtune.scan.rescan import ScannedMail, scan_mail
from spamtune.scoring.bayes import learned_messages, least_messages, probabilities, with_bayes
from spamtune.scoring.matrix import HitMatrix
from spamtune.spamassassin import learning
from spamtune.spamassassin.helper import is_installed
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
        self._has_database = is_installed() and learning.is_known(config)
        if score_set is None:
            self.wants_network = production.runs_network_tests(database, config)
            self._wants_bayes = production.uses_bayes(site.stock_rules)
        else:
            self.wants_network = bool(score_set & NETWORK_BIT)
            self._wants_bayes = bool(score_set & BAYES_BIT)
        self._scan = scan_mail(database, config, site, [mail], tokens=self._wants_bayes)
        for reason in self._scan.failed.values():
            raise SpamtuneError(f"cannot scan the message: {reason}")
        self.delivery = self._delivery(self._scan) if self.wants_network else None
        has_network = self.wants_network and (self.delivery or score_set is not None)
        self._set_without_bayes = NETWORK_BIT if has_network else 0

    def evidence(self, taught: Mapping[str, Label] | None = None) -> Evidence:
        """As production stands, or once its Bayes has also learned `taught`."""
        stock_rules, delivery = self._site.stock_rules, self.delivery
        rows = Rows(self._scan, {self._mail.key: delivery} if delivery else {})
        probability: float | None = None
        if self._wants_bayes and delivery and delivery.bayes is not None:
            probability, source = delivery.bayes, "recorded at delivery"
        elif self._wants_bayes:
            probability = self._modelled(taught or {})
            source = "from production's database"
            if taught:
                source = "once it has learned the labelled mail"
            source += ", leaving out this message"
        if probability is None:
            source = "has learned too little, or cannot be read from here" * self._wants_bayes
            return Evidence(rows.matrix(self._set_without_bayes), source)
        matrix = rows.matrix(self._set_without_bayes | BAYES_BIT)
        matrix = with_bayes(matrix, stock_rules, np.array([probability]))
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
            self._production(in_order),
            bool(taught),
        )
        learned = learned_messages(counts, is_spam)
        if any(learned[label] < least_messages(self._site.stock_rules, label) for label in Label):
            return None
        return float(probabilities(counts, is_spam, rows=np.array([0]))[0])

    def _production(self, tokens: Sequence[BayesTokens]) -> learning.Backup:
        found = learning.read_backup(self._config, only=tokens) if self._has_database else None
        self._has_database = found is not None
        return found or learning.Backup()
