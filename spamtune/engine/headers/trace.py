"""A Received field cut into the clauses of RFC 5321, section 4.4."""

import re
from dataclasses import dataclass
from enum import Enum

from spamtune.engine.headers.words import MONTHS, WEEKDAYS, digit_counts

_DAY_NAMES = tuple(gap + name + b", " for name in WEEKDAYS for gap in (b" ", b";"))


def _without_date(field: bytes) -> bytes:
    """Only a date that ends the line is dropped: `... +0000 (UTC)` stays."""
    words = field.rsplit(b" ", 4)
    if len(words) < 5 or words[1] not in MONTHS:
        return field
    up_to_day, _, year, clock, _ = words
    lead = up_to_day.rstrip(b"0123456789")
    has_day = lead != up_to_day and lead.endswith((b" ", b";"))
    if not (has_day and year.isdigit() and len(digit_counts(clock, b":")) in (2, 3)):
        return field
    return (lead[: -len(b"Mon, ")] if lead.endswith(_DAY_NAMES) else lead).rstrip(b" ;")


class NoRelay(Enum):
    LOCAL = "no network connection was recorded"
    FETCHED = "a program fetched the message from a mailbox"
    UNREADABLE = "SpamAssassin counts the line as unparseable"


@dataclass(slots=True)
class Client:
    """What a from clause says of the connecting host. None: it is silent on that."""

    ip: bytes
    rdns: bytes | None = None
    helo: bytes | None = None
    ident: bytes = b""
    looked_up: bool = False  # this server would have written a reverse name had there been one
    by: bytes | None = None
    id: bytes | None = None


class Trace:
    """`from NAME NOTES by BY REST`, in single spaces. `origin` is NAME and NOTES together."""

    __slots__ = ("by", "keyword", "line", "name", "notes", "origin", "rest")

    def __init__(self, field: bytes) -> None:
        self.line = _without_date(field).replace(b")by ", b") by ", 1)
        self.keyword, _, clauses = self.line.partition(b" ")
        self.origin, _, receiver = clauses.partition(b" by ")
        self.name, _, self.notes = self.origin.partition(b" ")
        self.by, _, self.rest = receiver.partition(b" ")

    @property
    def is_fetch(self) -> bool:
        return b"with POP3" in self.line or b"with IMAP" in self.line

    @property
    def has_version(self) -> bool:
        """Sendmail's layout: `(...) by host (version)`."""
        return self.origin.endswith(b")") and self.rest.startswith(b"(")

    @property
    def is_like_qmail(self) -> bool:
        """qmail gives the protocol, and no queue id after it."""
        rest = self.rest
        if rest.startswith(b"("):
            rest = rest[rest.find(b") with ", 2) + 2 :] if b") with " in rest[2:] else b""
        return rest.startswith(b"with ") and _BARE_PROTOCOL.search(rest) is not None


_BARE_PROTOCOL = re.compile(rb" (?:SMTP|QMQP)(?! id )")
