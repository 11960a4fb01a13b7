"""The stock, live and proposed scores side by side, and the verdicts that differ."""

import logging
import re
import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array, hstack

from spamtune.analyse.messages import Heading, Headings
from spamtune.config import Config
from spamtune.deploy import history
from spamtune.errors import NoProposalError, UsageError
from spamtune.evidence.gather import Evidence, gather
from spamtune.model import (
    GENERATED_PREFIX,
    SCORE_DECIMALS,
    Basis,
    Errors,
    GeneratedRule,
    Inputs,
    Label,
    Proposal,
    SiteRules,
    SubruleMeta,
    Tuning,
)
from spamtune.scoring.matrix import Floats, HeldOut, HitMatrix, Ints, Mask
from spamtune.scoring.metrics import count_errors
from spamtune.scoring.totals import HISTORY, POLICY, generated_hits, points_by_rule, totals
from spamtune.siteconf.block import describe
from spamtune.siteconf.site import changes_only
from spamtune.store.results import load_agreement, load_outcome
from spamtune.tune.propose import labelled_as, weighed

log = logging.getLogger(__name__)


# --- The labelled mail and the scores that a report, a rule list or a review is about.

_SCAN_KEY = re.compile(r"scan \d+")  # a delivery that only the plug-in's record shows
_NO_LABEL = "Nobody labelled it; only the record of its delivery is known."
_WEAK_LABELS = {  # by whether it was flagged, and whether it counts as spam
    (False, False): "Nobody reported it, so it counts as good mail.",
    (False, True): "Nobody reported it, but it looks like spam and counts as that.",
    (True, False): "Nobody rescued it from Junk, but it looks like good mail and counts as that.",
    (True, True): "Nobody rescued it from Junk, so it counts as spam.",
}


def set_tuned_by_choice(config: Config) -> int | None:
    """The last retune's score set, unless it is one that the site's traffic leads to anyway."""
    outcome, agreement = load_outcome(config.state_dir), load_agreement(config.state_dir)
    score_set = outcome.trials[0].score_set if outcome and outcome.trials else None
    return None if agreement and score_set in agreement.score_sets else score_set


def in_score_set(config: Config, score_set: Any) -> Config:
    return replace(config, score_set=score_set)


def as_last_tuned(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Evidence:
    """After `tune --score-set 0`, look at set 0 if the mail allows. Logs say their own set.

    Weak labels are weighed as the tuner weighs them.
    """
    gathered = _in_last_set(database, config, inputs)
    return replace(gathered, matrices=weighed(gathered.site, gathered.matrices))


def labelled_like(evidence: Evidence, model: HitMatrix) -> Evidence:
    """With the labels that the tuner settled on in `model`."""
    if not (model.bases == Basis.PLACED).any():
        return evidence
    matrices = {each: labelled_as(model, matrix) for each, matrix in evidence.matrices.items()}
    return replace(evidence, matrices=matrices)


def weak_labels(evidence: Evidence, matrix: HitMatrix, judged: HeldOut) -> dict[str, str]:
    """A sentence for each message whose label only repeats the filter's verdict, by key."""
    filed = {mail.key: mail.label is Label.SPAM for mail in evidence.labelled}
    notes = {key: _NO_LABEL for key in judged.keys if _SCAN_KEY.fullmatch(key)}
    for row in np.flatnonzero(matrix.bases == Basis.PLACED):
        key, was_flagged = matrix.keys[row], bool(matrix.flagged[row] == 1)
        if filed.get(key, was_flagged) == was_flagged:
            notes.setdefault(key, _WEAK_LABELS[was_flagged, bool(matrix.is_spam[row])])
    return notes


def _in_last_set(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Evidence:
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
            description=rule.description if rule else _about(self.generated[name]),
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


def _about(rule: GeneratedRule) -> str:
    """Mail users get a vaguer description than the admin needs."""
    if isinstance(rule, SubruleMeta):
        return f"Gives points to the sub-rule {rule.terms[0]}"
    return describe(rule)


def hit_counts(matrix: HitMatrix, book: ScoreBook, names: Sequence[str]) -> csr_array:
    """Messages x `names`, which may be of generated rules and of rules that never hit."""
    generated = generated_hits(matrix, list(book.generated.values()))
    every = hstack([matrix.hits, generated, csr_array((len(matrix), 1))], format="csr")
    columns = matrix.columns | {n: at for at, n in enumerate(book.generated, len(matrix.names))}
    return every[:, [columns.get(name, every.shape[1] - 1) for name in names]]


def is_live(site: SiteRules, tuning: Tuning) -> bool:
    tuning = changes_only(tuning, site.stock_rules)
    return (tuning.required_score, tuning.scores) == (site.live.required_score, site.live.scores)


def is_taught(config: Config, proposal: Proposal) -> bool:
    """Whether Bayes has learned all that a proposal teaches. No rollback undoes that."""
    return not proposal.teach or history.find(history.entries(config), proposal) is not None


# --- Sum up the verdicts on judged mail: by week, by mailbox, and those that would change.

MOST_CHANGES = 200  # of each kind
MOST_REASONS = 5  # lines for each message
NOT_RULES = {
    HISTORY: "Sender's history, recipient's scores",
    POLICY: "A short circuit, or a rule of yours that keeps the stock verdict",
}
# Generated rules that come in steps read best as one.
_LADDERS = {
    f"{GENERATED_PREFIX}GOOD_SIGNS_*": "Resembles the good mail received here",
    f"{GENERATED_PREFIX}BAYES_*": "Finer steps of Bayes's verdict",
}


@dataclass(frozen=True)
class Slice:
    """Some of the mail, and its errors."""

    name: str
    live: Errors
    proposed: Errors


@dataclass(frozen=True)
class Total:
    points: float
    is_flagged: bool


@dataclass(frozen=True)
class Reason:
    """What a rule adds to a total, beyond what it added before."""

    name: str
    points: float
    rules: int = 1  # more for the sum of the lesser ones


@dataclass(frozen=True)
class ChangedMessage:
    key: str
    heading: Heading
    received: int
    live: Total
    proposed: Total
    final: Total | None  # under the proposal itself, where `proposed` is from an earlier fit
    threshold: float | None  # its recipient's own
    reasons: list[Reason]  # they add up to the move from `live` to `proposed`
    label_note: str


@dataclass(frozen=True)
class Changes:
    title: str
    is_better: bool
    count: int
    messages: list[ChangedMessage]  # the largest moves


def judged_by(
    evidence: Evidence, proposed: Tuning, taught: Collection[str] = (), *, explained: bool = False
) -> HeldOut:
    """All the mail, under scores that are given rather than fitted to its earlier part.

    Only the proposed scores have a Bayes that was `taught`.
    """
    site, today = evidence.site, evidence.as_scanned()
    rules, later = site.stock_rules, evidence.as_scanned(taught) if taught else today

    def column(name: str, parts: Sequence[HitMatrix] = today) -> Any:
        return np.concatenate([getattr(part, name) for part in parts])

    def under(tuning: Tuning | None, parts: Sequence[HitMatrix]) -> Floats:
        return np.concatenate([totals(part, rules, tuning) for part in parts])

    def points(tuning: Tuning, parts: Sequence[HitMatrix], keys: set[str]) -> dict[str, Any]:
        some = (part.take([at for at, k in enumerate(part.keys) if k in keys]) for part in parts)
        return {
            key: by_rule
            for part in some
            for key, by_rule in zip(part.keys, points_by_rule(part, rules, tuning), strict=True)
        }

    after = under(proposed, later)
    if taught:  # teaching can move some of the mail into another part
        by_key = dict(zip(column("keys", later), after, strict=True))
        after = np.array([by_key[key] for key in column("keys")])
    judged = HeldOut(
        keys=column("keys").tolist(),
        mailboxes=column("mailboxes").tolist(),
        is_spam=column("is_spam"),
        received=column("received"),
        stock=under(None, today),
        live=under(site.live, today),
        proposed=after,
        stock_threshold=rules.required_score,
        live_threshold=site.live.required_score,
        proposed_threshold=proposed.required_score,
        thresholds=column("thresholds"),
    )
    if not explained:
        return judged
    changed = set(column("keys")[judged.is_changed])
    old, new = points(site.live, today, changed), points(proposed, later, changed)
    return replace(judged, points={key: (old[key], new[key]) for key in changed})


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


def summed(name: str, slices: Sequence[Slice], less: Sequence[Slice] = ()) -> Slice | None:
    """None if no mail is left."""

    def total(side: str) -> Errors:
        counts = np.zeros(4, int)
        for sign, some in (1, slices), (-1, less):
            for part in some:
                counts += sign * np.array(astuple(getattr(part, side)))
        return Errors(*counts.tolist())

    live = total("live")
    return Slice(name, live, total("proposed")) if live.ham + live.spam else None


def changes(
    judged: HeldOut,
    headings: Headings | None,
    label_notes: Mapping[str, str] | None = None,
    final: HeldOut | None = None,
) -> list[Changes]:
    """The ways in which a verdict can change, the gravest first."""
    notes, (before, after) = label_notes or {}, _flagged(judged)
    is_spam, moves = judged.is_spam, np.abs(judged.proposed - judged.live)
    is_weak = np.array([key in notes for key in judged.keys], bool)
    old, new = _totals(judged, "live"), _totals(judged, "proposed")
    finals = dict(zip(final.keys, _totals(final, "proposed"), strict=True)) if final else {}

    def message(row: int) -> ChangedMessage:
        key, own = judged.keys[row], float(judged.thresholds[row])
        return ChangedMessage(
            key,
            headings(key) if headings else Heading(),
            int(judged.received[row]),
            old[row],
            new[row],
            finals.get(key),
            threshold=None if np.isnan(own) else own,
            reasons=_reasons(*judged.points[key]) if key in judged.points else [],
            label_note=notes.get(key, ""),
        )

    def kind(title: str, members: Mask, *, is_better: bool) -> Changes:
        rows = np.flatnonzero(members)
        largest = rows[np.argsort(-moves[rows], kind="stable")[:MOST_CHANGES]]
        return Changes(title, is_better, len(rows), list(map(message, largest)))

    lost, unsure = ~is_spam & after & ~before, "Newly flagged: good mail, or spam nobody reported"
    return [
        kind("Good mail newly lost", lost & ~is_weak, is_better=False),
        *([kind(unsure, lost & is_weak, is_better=False)] if notes else []),
        kind("Spam newly missed", is_spam & before & ~after, is_better=False),
        kind("Good mail rescued", ~is_spam & before & ~after, is_better=True),
        kind("Spam newly caught", is_spam & after & ~before, is_better=True),
    ]


def descriptions(rules: Iterable[RuleScores]) -> dict[str, str]:
    """For the names that a `Reason` can have."""
    return {rule.name: rule.description for rule in rules} | NOT_RULES | _LADDERS


def _reasons(before: Mapping[str, float], after: Mapping[str, float]) -> list[Reason]:
    moves: dict[str, float] = {}
    for sign, by_rule in (-1, before), (1, after):
        for name, points in by_rule.items():
            name = next((each for each in _LADDERS if name.startswith(each[:-1])), name)
            moves[name] = round(moves.get(name, 0) + sign * points, SCORE_DECIMALS)
    reasons = [Reason(name, points) for name, points in moves.items() if points]
    reasons.sort(key=lambda reason: (-abs(reason.points), reason.name))
    if len(reasons) > MOST_REASONS:
        lesser = reasons[MOST_REASONS - 1 :]
        reasons[-len(lesser) :] = [Reason("", sum(each.points for each in lesser), len(lesser))]
    return reasons


def _totals(judged: HeldOut, side: Literal["live", "proposed"]) -> list[Total]:
    return list(map(Total, getattr(judged, side).tolist(), (judged.margins(side) >= 0).tolist()))


def _flagged(judged: HeldOut) -> tuple[Mask, Mask]:
    return judged.margins("live") >= 0, judged.margins("proposed") >= 0
