"""The labels most worth a second look, and the live mail most worth labelling."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from spamtune.config.schema import Config
from spamtune.errors import NoProposalError
from spamtune.evidence.gather import Gathered
from spamtune.evidence.intake import resolve_inputs
from spamtune.evidence.live import traffic
from spamtune.evidence.spool import take_in_scans
from spamtune.model.evidence import HitMatrix
from spamtune.model.inputs import Inputs
from spamtune.model.mail import Label
from spamtune.model.tuning import Proposal, SiteRules
from spamtune.report.doubts import doubt, held_out_totals
from spamtune.report.headings import stored_headings
from spamtune.report.labelled import labelled_mail
from spamtune.report.scores import ScoreBook, hit_counts
from spamtune.store import messages
from spamtune.store.proposal import load_proposal
from spamtune.verdict.scoring import totals

_RULES_NAMED = 3


@dataclass(frozen=True)
class Suspect:
    key: str
    path: str
    label: Label
    doubt: float  # the held-out fit's chance of the other label
    held_out_score: float
    received: int | None
    sender: str
    subject: str


@dataclass(frozen=True)
class NewlyFlagged:
    """The plug-in records no sender or subject; the time finds the message in the mail log."""

    scanned: int
    live: float
    proposed: float
    raised_by: list[str]


@dataclass(frozen=True)
class Review:
    labelled: int
    decided: int  # set or confirmed before, and so not listed
    doubtful: int  # more likely wrong than right
    suspects: list[Suspect]
    can_decide: bool  # not for logs
    newly_flagged_count: int
    newly_flagged: list[NewlyFlagged]  # the latest


def review(database: sqlite3.Connection, config: Config, inputs: Inputs, limit: int) -> Review:
    gathered = _most_telling(database, config, inputs)
    baseline, matrix = gathered.site.baseline, next(iter(gathered.matrices.values()))
    decisions = messages.decisions(database)
    is_decided = np.array([key in decisions for key in matrix.keys], dtype=bool)
    scores = held_out_totals(matrix, baseline, is_decided)
    doubts = doubt(scores, matrix.is_spam, baseline.required_score)
    # By score rather than by doubt, which rounds to one.
    order = np.argsort((scores - baseline.required_score) * np.where(matrix.is_spam, 1, -1))
    headings = stored_headings(database)
    suspects = [
        Suspect(
            matrix.keys[row],
            gathered.mail[row].path if gathered.mail else matrix.keys[row],
            Label.SPAM if matrix.is_spam[row] else Label.HAM,
            round(float(doubts[row]), 4),
            round(float(scores[row]), 3),
            int(matrix.received[row]) or None,
            *headings(matrix.keys[row]),
        )
        for row in order[~is_decided[order]][:limit]
    ]
    proposal = load_proposal(config.state_dir)
    take_in_scans(database, config.live)
    flagged = _newly_flagged(database, gathered.site, proposal) if proposal else []
    return Review(
        labelled=len(matrix),
        decided=int(is_decided.sum()),
        doubtful=int((doubts[~is_decided] > 0.5).sum()),
        suspects=suspects,
        can_decide=bool(gathered.mail),
        newly_flagged_count=len(flagged),
        newly_flagged=flagged[:limit],
    )


def _most_telling(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Gathered:
    """A local score set covers all the mail, and Bayes finds the most wrong labels."""
    if resolve_inputs(database, config, inputs).has_logs:
        return labelled_mail(database, config, inputs)
    modelled = replace(config, score_set=2, bayes=replace(config.bayes, teach=True))
    with suppress(NoProposalError):
        return labelled_mail(database, modelled, inputs)
    return labelled_mail(database, replace(config, score_set=0), inputs)


def _newly_flagged(
    database: sqlite3.Connection, site: SiteRules, proposal: Proposal
) -> list[NewlyFlagged]:
    found = []
    for score_set in proposal.score_sets:
        if matrix := traffic(database, site.baseline, score_set):
            found += _flagged_in(matrix, site, proposal)
    return sorted(found, key=lambda message: -message.scanned)


def _flagged_in(matrix: HitMatrix, site: SiteRules, proposal: Proposal) -> list[NewlyFlagged]:
    tuning = proposal.tuning
    live, proposed = (totals(matrix, site.baseline, each) for each in (site.live, tuning))
    is_new = (live < site.live.required_score) & (proposed >= tuning.required_score)
    rows = np.flatnonzero(is_new & (matrix.keys == ""))
    book = ScoreBook(site, tuning, matrix.score_set)
    names = sorted(book.tuned)
    changes = np.array([book.scores(name).change for name in names])
    rises = hit_counts(matrix.take(rows), book, names).toarray() * changes
    return [
        NewlyFlagged(
            int(matrix.received[row]),
            float(live[row]),
            float(proposed[row]),
            [names[at] for at in np.argsort(-rise)[:_RULES_NAMED] if rise[at] > 0],
        )
        for row, rise in zip(rows, rises, strict=True)
    ]
