"""Find the plug-in's record of a labelled message.

Nothing is stamped on the message, so there is no key to forge or strip. A record names the
content that was scanned, and the topmost Received line at the time, which the site wrote. The
first ties it to this text and no other; the second tells deliveries of the same text apart.
"""

import hashlib
import os
import re
import sqlite3
from collections.abc import Sequence

from spamtune.delivery import scans
from spamtune.delivery.records import Record, parse_record
from spamtune.mail import messages
from spamtune.model import Mail

# The plug-in digests so much of the body: amavis shows it only the start of a large message.
BODY_BYTES = (16_384, 262_144)  # the second in the records of 0.1.0
SECONDS_OF_SLACK = 600  # between a scan and its delivery, on clocks that may differ
MOST_SCANS_OF_ONE_TEXT = 1000
_MOST_TRACES = 30
_END_OF_HEAD = re.compile(rb"\n\r?\n")


def match_scans(database: sqlite3.Connection, mail: Sequence[Mail]) -> None:
    """Attach a record to each message that lacks one, where there is one."""
    if not scans.summary(database).scans:
        return
    clues = scans.clues(database)
    new = {
        m.key: clues_in(messages.read_bytes(database, m.key)) for m in mail if m.key not in clues
    }
    scans.add_clues(database, new)
    clues |= new
    found = {}
    for message in mail:
        if wanted := clues[message.key]:
            lines = {
                line: record
                for content in wanted.contents
                for line in scans.scans_of(database, content, MOST_SCANS_OF_ONE_TEXT)
                if (record := parse_record(line))
            }
            if line := choose(lines, message, wanted.traces):
                found[message.key] = (lines[line].rules, line)
    scans.attach(database, found)


def choose(records: dict[bytes, Record], mail: Mail, traces: Sequence[str]) -> bytes | None:
    """The scan that delivered `mail`, among scans of the same text."""

    def is_timely(record: Record) -> bool:
        return mail.received is not None and abs(record.time - mail.received) <= SECONDS_OF_SLACK

    # A scan made after labelling is no evidence: Bayes may have learned the message by then.
    traced = [
        (not is_timely(record), traces.index(record.trace), record.time, line)
        for line, record in records.items()
        if record.trace in traces and (is_timely(record) or record.time <= mail.labelled)
    ]
    if traced and not min(traced)[0]:
        return min(traced)[-1]
    # A milter shows SpamAssassin a Received line of its own making, which leaves only the time.
    timely = sorted((record.time, line) for line, record in records.items() if is_timely(record))
    if timely:
        is_one_delivery = len({records[line].trace for _, line in timely}) == 1
        return timely[0][1] if is_one_delivery else None
    return min(traced)[-1] if traced else None


def clues_in(message: bytes) -> scans.Clues:
    """The digests that sa_rules/Spamtune.pm computes, for each way that it may have seen this."""
    head, body = _head_and_body(message)
    sender, message_id = (_squeezed(b"".join(_fields(head, n))) for n in (b"From", b"Message-ID"))
    text = _squeezed(body)
    # Some servers add a missing Message-ID after the scan.
    ways = {(seen, text[:size]) for seen in (message_id, b"") for size in BODY_BYTES}
    contents = {_digest(b"\n".join((sender, *way))) for way in ways}
    traces = (_digest(_squeezed(line)) for line in received_lines(message) or [b""])
    return scans.Clues(tuple(sorted(contents)), tuple(traces))


def name_digest(name: str) -> str:
    """How a record names a Bayes database."""
    return _digest(_squeezed(os.fsencode(name)))


def received_lines(message: bytes) -> list[bytes]:
    return _fields(_head_and_body(message)[0], b"Received")[:_MOST_TRACES]


def _head_and_body(message: bytes) -> tuple[bytes, bytes]:
    head, *body = _END_OF_HEAD.split(message, maxsplit=1)
    return head, b"".join(body)


def _fields(head: bytes, name: bytes) -> list[bytes]:
    return re.findall(rb"(?mi)^%b[ \t]*:(.*(?:\n[ \t].*)*)" % name, head)


def _squeezed(text: bytes) -> bytes:
    return text.translate(None, b"\0\t\n\r >")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
