"""Measure sets of scores on labelled mail."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spamtune.config.schema import Config
from spamtune.errors import NoProposalError, UsageError
from spamtune.evidence.gather import gather
from spamtune.model.evidence import Ints
from spamtune.model.inputs import Inputs
from spamtune.model.tuning import Proposal, Tuning
from spamtune.store.proposal import load_proposal
from spamtune.store.study import count_fitted
from spamtune.study.score_files import Scored, read_score_file, under_file
from spamtune.study.wording import evidence_notes
from spamtune.text import counted
from spamtune.verdict.metrics import Measures, Weights, by_mailbox, by_week, measures
from spamtune.verdict.scoring import totals

_WORDS = ("live", "stock", "proposal")


@dataclass(frozen=True)
class Measured:
    name: str
    required_score: float
    fitted_messages: int | None  # that the scores were fitted to; None if that is not known
    overall: Measures
    mailboxes: dict[str, Measures]
    weeks: dict[str, Measures]


@dataclass(frozen=True)
class Evaluation:
    score_set: int
    weights: Weights
    scores: list[Measured]
    notes: list[str]


def evaluate(
    database: sqlite3.Connection,
    config: Config,
    inputs: Inputs,
    names: Sequence[str],
    weights: Weights,
) -> Evaluation:
    """`names` are files or the words live, stock and proposal; none means live and any proposal."""
    files = {name: read_score_file(Path(name)) for name in names if name not in _WORDS}
    proposal = _proposal(config, names)
    gathered = gather(database, config, inputs)
    baseline, matrix = gathered.site.baseline, next(iter(gathered.matrices.values()))
    if not len(matrix):
        raise UsageError("there is no labelled mail to evaluate on; give --ham and --spam, or logs")
    notes = evidence_notes(gathered)
    tunings = {"live": gathered.site.live, "stock": Tuning(baseline.required_score)}
    if proposal:
        tunings["proposal"] = proposal.tuning
        if proposal.fingerprint != baseline.fingerprint:
            notes.append("The rules have changed since the proposal was made; run `spamtune tune`.")
    results = []
    for name in dict.fromkeys(names or [word for word in tunings if word != "stock"]):
        if name in files:
            scored = under_file(database, config, inputs, gathered, Path(name), files[name])
        else:
            scored = Scored(matrix, baseline, tunings[name])
        is_stock = scored.baseline is baseline and not scored.tuning.scores
        fitted = 0 if is_stock else count_fitted(database, scored.tuning, matrix.keys)
        results.append(_measure(name, scored, fitted, weights))
        if fitted != 0:
            notes.append(_fitted_note(name, fitted, len(matrix)))
    return Evaluation(matrix.score_set, weights, results, notes)


def _proposal(config: Config, names: Sequence[str]) -> Proposal | None:
    if names and "proposal" not in names:
        return None
    proposal = load_proposal(config.state_dir)
    if names and not proposal:
        raise NoProposalError("there is no proposal to evaluate; make one with `spamtune tune`")
    return proposal


def _measure(name: str, scored: Scored, fitted: int | None, weights: Weights) -> Measured:
    matrix, threshold = scored.matrix, scored.tuning.required_score
    margins = totals(matrix, scored.baseline, scored.tuning) - threshold

    def each(parts: dict[str, Ints]) -> dict[str, Measures]:
        return {
            p: measures(matrix.is_spam[rows], margins[rows], weights) for p, rows in parts.items()
        }

    overall = measures(matrix.is_spam, margins, weights)
    return Measured(
        name, threshold, fitted, overall, each(by_mailbox(matrix)), each(by_week(matrix))
    )


def _fitted_note(name: str, fitted: int | None, messages: int) -> str:
    flattered = "these figures are better than new mail will give"
    if fitted is None:
        return f"{name}: if these scores were fitted to this mail, {flattered}."
    return (
        f"{name}: these scores were fitted to {fitted:,} of the {counted(messages, 'message')}, so "
        f"{flattered}. `spamtune tune` and `spamtune compare` judge on held-out mail."
    )
