"""Teach production's Bayes from the store, which root reads only as the store's owner."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping

import zstandard  # noqa: F401  The store needs it, and its owner may be unable to import it.

from spamtune.config import Config
from spamtune.delivery.production import other_bayes, recent_records
from spamtune.delivery.records import parse_record
from spamtune.errors import SpamtuneError
from spamtune.mail import messages
from spamtune.mail.filings import Corpus
from spamtune.model import Basis, Label, Mail
from spamtune.privileges import read_as_owner
from spamtune.spamassassin.learning import learn
from spamtune.spamassassin.site import read_rules
from spamtune.store.codec import encode
from spamtune.store.database import open_database

Labels = Mapping[str, Label]

_SHARE_THAT_MUST_REMAIN = 0.9


def teach(config: Config, choose: Callable[[sqlite3.Connection], Labels]) -> int:
    """Teach the stored messages that `choose` names. Returns how many were new to Bayes."""

    rules = read_rules(config)

    def latest_scans() -> Iterator[bytes]:
        with open_database(config.state_dir) as database:
            yield from map(encode, recent_records(database, config))

    recent = [
        r for line in read_as_owner(config.state_dir, latest_scans) if (r := parse_record(line))
    ]
    if reason := other_bayes(config, rules, recent, least=0):
        raise SpamtuneError(f"Bayes was not taught: {reason}")

    def stored() -> Iterator[bytes]:
        with open_database(config.state_dir) as database:
            for key, label in choose(database).items():
                yield b"%s %s" % (label.encode(), messages.read_bytes(database, key))

    return learn(config, map(_labelled, read_as_owner(config.state_dir, stored)))


def still_labelled(wanted: Labels, database: sqlite3.Connection) -> Labels:
    """Mail that was forgotten or relabelled since the proposal is not taught as it then was."""
    current = {
        (mail.key, label)
        for corpus in Corpus
        for mail in messages.current_mail(database, corpus)
        # The tuner may overrule a label that only repeats the filter's verdict.
        for label in (Label if _may_be_weak(mail) else [mail.label])
    }
    labels = {key: label for key, label in wanted.items() if (key, label) in current}
    if len(labels) < _SHARE_THAT_MUST_REMAIN * len(wanted):
        raise SpamtuneError(
            f"the proposal needs Bayes to learn {len(wanted):,} messages, but only "
            f"{len(labels):,} are still stored with that label; run `spamtune tune` again"
        )
    return labels


def _may_be_weak(mail: Mail) -> bool:
    return mail.basis is Basis.PLACED and mail.flagged in (None, mail.label is Label.SPAM)


def _labelled(item: bytes) -> tuple[Label, bytes]:
    label, _, data = item.partition(b" ")
    return Label.SPAM if label == Label.SPAM.encode() else Label.HAM, data
