"""Sum up the verdicts on judged mail: by week, by mailbox, and those that would change."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from spamtune.model.evidence import HitMatrix, Ints, Mask
from spamtune.model.held_out import HeldOut
from spamtune.model.outcome import Errors
from spamtune.model.tuning import SiteRules, Tuning
from spamtune.report.headings import Heading, Headings
from spamtune.verdict.metrics import count_errors
from spamtune.verdict.scoring import totals

MOST_CHANGES = 200  # of each kind


@dataclass(frozen=True)
class Part:
    """Some of the mail, and its errors."""

    name: str
    live: Errors
    proposed: Errors


@dataclass(frozen=True)
class ChangedMessage:
    key: str
    heading: Heading
    received: int
    live: float
    proposed: float


@dataclass(frozen=True)
class Changes:
    title: str
    is_better: bool
    count: int
    messages: list[ChangedMessage]  # the largest moves


def judged_by(site: SiteRules, matrix: HitMatrix, proposed: Tuning) -> HeldOut:
    """All the mail, under scores that are given rather than fitted to its earlier part."""
    return HeldOut(
        keys=matrix.keys.tolist(),
        mailboxes=matrix.mailboxes.tolist(),
        is_spam=matrix.is_spam,
        received=matrix.received,
        stock=totals(matrix, site.baseline),
        live=totals(matrix, site.baseline, site.live),
        proposed=totals(matrix, site.baseline, proposed),
        stock_threshold=site.baseline.required_score,
        live_threshold=site.live.required_score,
        proposed_threshold=proposed.required_score,
    )


def errors(judged: HeldOut) -> list[Errors]:
    """Those of the stock, the live and the proposed scores."""
    stock = judged.stock >= judged.stock_threshold
    return [count_errors(judged.is_spam, flagged) for flagged in (stock, *_flagged(judged))]


def parts(judged: HeldOut, rows_by_name: Mapping[str, Ints]) -> list[Part]:
    verdicts = _flagged(judged)
    return [
        Part(name, *(count_errors(judged.is_spam[rows], flagged[rows]) for flagged in verdicts))
        for name, rows in rows_by_name.items()
    ]


def changes(judged: HeldOut, headings: Headings | None) -> list[Changes]:
    """The four ways in which a verdict can change, the gravest first."""
    before, after = _flagged(judged)
    is_spam, moves = judged.is_spam, np.abs(judged.proposed - judged.live)

    def message(row: int) -> ChangedMessage:
        key = judged.keys[row]
        heading = headings(key) if headings else Heading()
        scores = float(judged.live[row]), float(judged.proposed[row])
        return ChangedMessage(key, heading, int(judged.received[row]), *scores)

    def kind(title: str, members: Mask, *, is_better: bool) -> Changes:
        rows = np.flatnonzero(members)
        largest = rows[np.argsort(-moves[rows], kind="stable")[:MOST_CHANGES]]
        return Changes(title, is_better, len(rows), list(map(message, largest)))

    return [
        kind("Good mail newly lost", ~is_spam & after & ~before, is_better=False),
        kind("Spam newly missed", is_spam & before & ~after, is_better=False),
        kind("Good mail rescued", ~is_spam & before & ~after, is_better=True),
        kind("Spam newly caught", is_spam & after & ~before, is_better=True),
    ]


def _flagged(judged: HeldOut) -> tuple[Mask, Mask]:
    return judged.live >= judged.live_threshold, judged.proposed >= judged.proposed_threshold
