"""The verdict that each labelled message was really given, and its recipient's threshold."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace

from spamtune.delivery import headers, scans
from spamtune.delivery.headers import VerdictHeader
from spamtune.delivery.matching import match_scans
from spamtune.delivery.production import Production
from spamtune.delivery.records import Record, parse_record
from spamtune.mail.verdicts import with_header_verdicts
from spamtune.model import Basis, Label, Mail


@dataclass(frozen=True, slots=True)
class Verdict:
    flagged: bool | None  # None where nothing shows it
    time: float  # of the scan
    threshold: float | None  # the recipient's today; None is `required_score`
    record: Record | None = None
    host_points: float = 0  # what amavis added after the scan


def given_verdicts(
    database: sqlite3.Connection, production: Production, mail: Sequence[Mail]
) -> dict[str, Verdict]:
    """One for every message, by key, in any score set and however the scan ended."""
    match_scans(database, mail)
    lines = scans.attached(database)
    hosts = production.config.live.trusted_hosts
    marked = headers.from_trusted_hosts(database, mail, hosts, []) if hosts else {}
    verdicts = {}
    for m in with_header_verdicts(database, mail, hosts):
        verdict = _verdict(production, m, parse_record(lines.get(m.key, b"")), marked.get(m.key))
        # The mailbox shows more than a header does: a forgery, or a mail program's own filter.
        if m.basis is Basis.PLACED and (m.flagged if m.label is Label.SPAM else not verdict.record):
            verdict = replace(verdict, flagged=m.flagged)
        verdicts[m.key] = verdict
    return verdicts


def _verdict(
    production: Production, mail: Mail, record: Record | None, header: VerdictHeader | None
) -> Verdict:
    time = record.time if record else mail.received or 0
    if header and header.is_from_amavis and header.required is not None:
        # amavis has the last word, and may have a level for each recipient.
        threshold: float | None = header.required
        if production.host_threshold is not None:
            default = record.host_required if record else None
            threshold = production.threshold(header.required, default, time)
        points = header.offset - record.offset if record else 0
        return Verdict(header.flagged, time, threshold, record, points)
    if record:
        return Verdict(production.flagged(record), time, production.threshold_of(record), record)
    if header and header.required is not None and production.host_threshold is None:
        return Verdict(header.flagged, time, production.threshold(header.required, None, time))
    return Verdict(mail.flagged, time, production.host_threshold)
