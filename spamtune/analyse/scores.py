"""The stock, live and proposed scores side by side, and the verdicts that differ."""

import logging
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from spamtune.analyse.messages import Heading, Headings
from spamtune.config import Config
from spamtune.errors import NoProposalError, UsageError
from spamtune.evidence.gather import Evidence, gather
from spamtune.model import Errors, Inputs, SiteRules, Tuning
from spamtune.scoring.matrix import Floats, HeldOut, HitMatrix, Ints, Mask
from spamtune.scoring.metrics import count_errors
from spamtune.scoring.totals import generated_hits, totals
from spamtune.siteconf.block import describe
from spamtune.siteconf.site import changes_only
from spamtune.store.results import load_agreement, load_outcome

log = logging.getLogger(__name__)


# --- The labelled mail and the scores that a report, a rule list or a review is about.


def set_tuned_by_choice(config: Config) -> int | None:
    """The last retune's score set, unless it is one that the site's traffic leads to anyway."""
    outcome, agreement = load_outcome(config.state_dir), load_agreement(config.state_dir)
    score_set = outcome.trials[0].score_set if outcome and outcome.trials else None
    return None if agreement and score_set in agreement.score_sets else score_set


def in_score_set(config: Config, score_set: Any) -> Config:
    return replace(config, score_set=score_set)


def as_last_tuned(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Evidence:
    """After `tune --score-set 0`, look at set 0 if the mail allows. Logs say their own set."""
    is_open = config.score_set == "auto" and not inputs.has_logs
    if is_open and (score_set := set_tuned_by_choice(config)) is not None:
        with suppress(NoProposalError):
            return labelled_mail(database, in_score_set(config, score_set), inputs)
    return labelled_mail(database, config, inputs)


def labelled_mail(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Evidence:
    gathered = gather(database, config, inputs)
    for note in gathered.notes:
        log.info("%s", note)
    if not len(next(iter(gathered.matrices.values()))):
        raise UsageError(
            "there is no labelled mail yet; put some in the folders, or give --ham and --spam"
        )
    if gathered.local_only:
        log.info("No network hits are recorded, so only the local rules count here.")
    return gathered


# --- Each rule's stock, live and proposed score, side by side.

BLOCK = "spamtune's block"


@dataclass(frozen=True)
class RuleScores:
    """A score is None where the rule does not exist, or has no score of its own."""

    name: str
    description: str
    stock: float | None
    live: float | None
    proposed: float | None
    file: str  # that sets the live score, or else defines the rule

    @property
    def change(self) -> float:
        """What the proposal adds; only meaningful where there is one."""
        return (self.proposed or 0.0) - (self.live or 0.0)


class ScoreBook:
    """The scores of one score set. `block_file` holds spamtune's block."""

    def __init__(
        self, site: SiteRules, proposed: Tuning | None, score_set: int, block_file: str = BLOCK
    ) -> None:
        self._site = site
        self._proposed = proposed
        self._score_set = score_set
        self._block_file = block_file
        tunings = [tuning for tuning in (site.live, proposed) if tuning]
        self.generated = {rule.name: rule for tuning in tunings for rule in tuning.generated}
        self.tuned = {
            name
            for tuning in tunings
            for name in tuning.scores
            if self.knows(name) and (self._score(name, tuning) or 0) != (self._score(name) or 0)
        }

    def knows(self, name: str) -> bool:
        return name in self._site.stock_rules.rules or name in self.generated

    def scores(self, name: str) -> RuleScores:
        rule, live = self._site.stock_rules.rules.get(name), self._site.live
        file = (rule.scored_in or rule.defined_in) if rule else ""
        return RuleScores(
            name,
            description=rule.description if rule else describe(self.generated[name]),
            stock=self._score(name),
            live=self._score(name, live),
            proposed=self._score(name, self._proposed) if self._proposed else None,
            file=self._block_file if name in live.scores else file,
        )

    def _score(self, name: str, tuning: Tuning | None = None) -> float | None:
        if tuning and name in tuning.scores:
            return tuning.scores[name][self._score_set]
        rule = self._site.stock_rules.rules.get(name)
        return rule.scores[self._score_set] if rule and not rule.is_subrule else None


def hit_counts(matrix: HitMatrix, book: ScoreBook, names: Sequence[str]) -> csr_array:
    """Messages x `names`, which may be of generated rules and of rules that never hit."""
    generated = generated_hits(matrix, list(book.generated.values()))
    every = hstack([matrix.hits, generated, csr_array((len(matrix), 1))], format="csr")
    columns = matrix.columns | {n: at for at, n in enumerate(book.generated, len(matrix.names))}
    return every[:, [columns.get(name, every.shape[1] - 1) for name in names]]


def is_live(site: SiteRules, tuning: Tuning) -> bool:
    tuning = changes_only(tuning, site.stock_rules)
    return (tuning.required_score, tuning.scores) == (site.live.required_score, site.live.scores)


# --- Sum up the verdicts on judged mail: by week, by mailbox, and those that would change.

MOST_CHANGES = 200  # of each kind


@dataclass(frozen=True)
class Slice:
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


def judged_by(evidence: Evidence, proposed: Tuning, taught: Collection[str] = ()) -> HeldOut:
    """All the mail, under scores that are given rather than fitted to its earlier part.

    Only the proposed scores have a Bayes that was `taught`.
    """
    site, today = evidence.site, evidence.as_scanned()

    def column(name: str) -> Any:
        return np.concatenate([getattr(part, name) for part in today])

    def under(tuning: Tuning | None, parts: Sequence[HitMatrix]) -> Floats:
        return np.concatenate([totals(part, site.stock_rules, tuning) for part in parts])

    return HeldOut(
        keys=column("keys").tolist(),
        mailboxes=column("mailboxes").tolist(),
        is_spam=column("is_spam"),
        received=column("received"),
        stock=under(None, today),
        live=under(site.live, today),
        proposed=under(proposed, evidence.as_scanned(taught) if taught else today),
        stock_threshold=site.stock_rules.required_score,
        live_threshold=site.live.required_score,
        proposed_threshold=proposed.required_score,
        thresholds=column("thresholds"),
    )


def errors(judged: HeldOut) -> list[Errors]:
    """Those of the stock, the live and the proposed scores."""
    stock = judged.margins("stock") >= 0
    return [count_errors(judged.is_spam, flagged) for flagged in (stock, *_flagged(judged))]


def parts(judged: HeldOut, rows_by_name: Mapping[str, Ints]) -> list[Slice]:
    verdicts = _flagged(judged)
    return [
        Slice(name, *(count_errors(judged.is_spam[rows], flagged[rows]) for flagged in verdicts))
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
    return judged.margins("live") >= 0, judged.margins("proposed") >= 0
