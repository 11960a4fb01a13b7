"""A message's sender and subject, as a person would read them."""

import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from spamtune.errors import SpamtuneError
from spamtune.mail.header import split_message, value
from spamtune.store.messages import read_bytes
from spamtune.text import plain

LONGEST_HEADING = 150
_LONGEST_FIELD = 2000  # bytes; the parser is slow on long hostile ones


class Heading(NamedTuple):
    sender: str = ""
    subject: str = ""


Headings = Callable[[str], Heading]  # by Mail.key


def heading_of(message: bytes) -> Heading:
    import mailparser

    header, _ = split_message(message)
    sender, subject = (value(header, name)[:_LONGEST_FIELD] for name in (b"From", b"Subject"))
    fields = (b"From: %b\nSubject: %b\n\n" % (sender, subject)).decode(errors="replace")
    try:
        parsed = mailparser.parse_from_string(fields)
        name, address = parsed.from_[0] if parsed.from_ else ("", "")
        found = Heading(f"{name} <{address}>" if name and address else address, parsed.subject)
    except Exception:  # hostile fields make the parser raise many kinds of error
        found = Heading()
    return Heading(
        shortened(found.sender or sender.decode(errors="replace")),
        shortened(found.subject or subject.decode(errors="replace")),
    )


def stored_headings(database: sqlite3.Connection) -> Headings:
    """A message that is not stored, such as a log's or a forgotten one, has an empty heading."""

    def look_up(key: str) -> Heading:
        try:
            return heading_of(read_bytes(database, key)) if key.isascii() else Heading()
        except SpamtuneError:
            return Heading()

    return look_up


def shortened(text: str, length: int = LONGEST_HEADING) -> str:
    text = plain(text).strip()
    return text if len(text) <= length else text[: length - 1] + "…"
