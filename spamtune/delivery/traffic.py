"""Recent live traffic, labelled or not, and what other scores would have done to it."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from spamtune.delivery.production import Production
from spamtune.delivery.records import Record, parse_record, parse_rule_list
from spamtune.delivery.scans import attached, latest_scans, rule_list
from spamtune.model import Proposal, RuleSet, Shadow
from spamtune.scoring.matrix import HitMatrix, Origin
from spamtune.scoring.totals import margins

MOST_TRAFFIC = 20_000  # the latest scans


def rules_in_force(database: sqlite3.Connection) -> Callable[[str, int], frozenset[str]]:
    """The rules that ran, by a record's rule list and score set; none if the list is lost."""

    @cache
    def in_force(list_name: str, score_set: int) -> frozenset[str]:
        sets = parse_rule_list(rule_list(database, list_name) or b"", list_name) or {}
        return frozenset(name for name, bits in sets.items() if bits >> score_set & 1)

    return in_force


def recent_traffic(
    database: sqlite3.Connection,
    stock_rules: RuleSet,
    score_set: int,
    production: Production | None = None,
) -> HitMatrix | None:
    """The latest complete scans in a score set, oldest first.

    A key is empty unless the mail is labelled.
    """
    in_force = rules_in_force(database)
    scans = {
        line: record
        for line in reversed(list(latest_scans(database, score_set, MOST_TRAFFIC)))
        if (record := parse_record(line)) and record.complete and in_force(record.rules, score_set)
    }
    if not scans:
        return None
    records = list(scans.values())
    key_of = {line: key for key, line in attached(database).items()}
    always_ran = frozenset.intersection(*{in_force(r.rules, score_set) for r in records})
    switched_on = frozenset(n for n, rule in stock_rules.rules.items() if rule.scores[score_set])
    return replace(
        as_matrix(records, stock_rules, score_set, production),
        keys=np.array([key_of.get(line, "") for line in scans], dtype=object),
        unknown=switched_on - always_ran,
    )


def as_matrix(
    records: Sequence[Record], stock_rules: RuleSet, score_set: int, production: Production | None
) -> HitMatrix:
    """`is_spam` is the verdict at delivery, not a label.

    Without `production`, the host's threshold and recipients' preferences are left out.
    """
    same_text = np.unique([record.content for record in records], return_inverse=True)[1]
    names = tuple(sorted(stock_rules.rules))
    matrix = HitMatrix(
        score_set=score_set,
        names=names,
        hits=_hit_counts(records, names),
        is_spam=np.array([r.score >= (r.host_required or r.required) for r in records]),
        received=np.array([record.time for record in records], dtype=np.int64),
        keys=np.full(len(records), "", dtype=object),
        mailboxes=np.full(len(records), "", dtype=object),
        origins=np.full(len(records), Origin.PLUGIN, dtype=np.int8),
        duplicates=same_text,
        senders=same_text,
        offsets=np.array([record.offset for record in records], dtype=np.float64),
        bayes=np.array([record.bayes for record in records], dtype=np.float64),
    )
    if production is None:
        return matrix
    return replace(
        matrix,
        is_spam=np.array([production.flagged(record) for record in records]),
        offsets=matrix.offsets + [production.own_points(record, score_set) for record in records],
        thresholds=np.array([production.threshold_of(record) for record in records], float),
    )


def shadow(
    database: sqlite3.Connection, production: Production, proposal: Proposal, latest_scan: int
) -> Shadow:
    """Score the traffic of every set in use as it is scored now, and as proposed."""
    site = production.site
    now, proposed = [np.zeros(0, dtype=bool)], [np.zeros(0, dtype=bool)]
    for score_set in {*proposal.score_sets, *production.shares}:
        if matrix := recent_traffic(database, site.stock_rules, score_set, production):
            for verdicts, tuning in ((now, site.live), (proposed, proposal.tuning)):
                verdicts.append(margins(matrix, site.stock_rules, tuning) >= 0)
    is_flagged, would_be = np.concatenate(now), np.concatenate(proposed)
    return Shadow(
        proposal_created=proposal.created,
        latest_scan=latest_scan,
        scans=len(is_flagged),
        flagged=int(is_flagged.sum()),
        newly_flagged=int((would_be & ~is_flagged).sum()),
        newly_delivered=int((is_flagged & ~would_be).sum()),
    )


def _hit_counts(records: Sequence[Record], names: Sequence[str]) -> csr_array:
    column_of = {name: column for column, name in enumerate(names)}
    rows = np.repeat(np.arange(len(records)), [len(record.hits) for record in records])
    columns = np.array(
        [column_of.get(name, -1) for r in records for name in r.hits], dtype=np.int64
    )
    counts = np.fromiter(chain.from_iterable(r.hits.values() for r in records), dtype=np.int32)
    known = columns >= 0  # generated rules, and those removed since, have no column
    return csr_array(
        (counts[known], (rows[known], columns[known])), shape=(len(records), len(names))
    )
