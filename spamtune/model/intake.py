"""The result of reading the mail folders."""

from dataclasses import dataclass
from typing import NamedTuple

from spamtune.model.mail import Mail

MESSAGE_BYTES = 40_000_000  # no larger message is read or stored


class Skipped(NamedTuple):
    path: str
    reason: str


class Conflict(NamedTuple):
    key: str
    ham_path: str
    spam_path: str


@dataclass(frozen=True)
class Intake:
    mail: list[Mail]  # by delivery time, then by key
    fingerprint: str  # of the keys and their labels
    changed: bool  # since the last intake of these folders, by any process
    skipped: list[Skipped]
    conflicts: list[Conflict]
    notes: list[str]  # skips, conflicts and missing folders, in words for the admin
