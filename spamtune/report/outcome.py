"""A retune's result, fresh or saved: for the terminal, as JSON and as a page."""

import sqlite3
from dataclasses import asdict
from typing import Any

import numpy as np

from spamtune.analyse.messages import Headings, stored_headings
from spamtune.analyse.scores import (
    RuleScores,
    ScoreBook,
    as_last_tuned,
    hit_counts,
    is_taught,
    judged_by,
    labelled_like,
)
from spamtune.config import Config
from spamtune.model import Errors, Inputs, Trial
from spamtune.output import counted, print_table, say
from spamtune.report.answer import Findings, set_name
from spamtune.report.page import Report, make_report
from spamtune.retune import Retune
from spamtune.saved import load_held_out
from spamtune.scoring.metrics import interval
from spamtune.store.codec import to_plain
from spamtune.store.results import count_fitted, load_outcome, load_proposal

# --- A retune's result: for the terminal, as JSON and as a page.

CHANGES_SHOWN = 12


def print_outcome(retuned: Retune, *, command: str = "spamtune tune") -> None:
    """The details first, so that the answer and its risks are what stays on the screen."""
    outcome, findings = retuned.outcome, findings_of(retuned)
    if outcome.trials:
        _print_trial(retuned, " ".join([command, *outcome.options]))
    if not (outcome.trials or retuned.proposal):
        for sentence in outcome.advice:
            say(sentence)
        return
    say(findings.answer.sentence)
    for risk in findings.answer.risks:
        say(f"- {risk}", hang=2)


def _print_trial(retuned: Retune, command: str) -> None:
    outcome = retuned.outcome
    trial = outcome.trials[0]
    mail = f"{counted(outcome.ham, 'good message')} and {outcome.spam:,} spam"
    algorithm = "" if outcome.algorithm == "auto" else f", by {outcome.algorithm}"
    say(f"Tuned {set_name(trial.score_set)} on {mail}{algorithm}.")
    if changes := _biggest_changes(retuned):
        say()
        say("Biggest changes, and how many messages each rule hits:")
        _print_changes(changes, "New" if retuned.proposal else "Best try")
    say()
    say("Checks:")
    for guard in trial.guards:
        say(f"{'ok' if guard.passed else 'FAILED'}: {guard.detail}", indent=2, hang=2)
    if trial.front:
        say()
        say(f"Stricter or more lenient, with `{command} --ham-cost N`:")
        say()
        rows = [(f"{p.ham_cost:g}", *_errors(p.errors)) for p in trial.front]
        print_table(["N", *_ERROR_HEADINGS], rows, "rrlrl")
    say()
    say(
        f"The test: each of the newest {trial.stock.ham + trial.stock.spam:,} messages was held "
        "out, and judged with only what older mail had taught."
    )
    say()
    _print_errors(trial, outcome.ham_cost, "New" if retuned.proposal else "Best try")
    say()


def outcome_to_json(retuned: Retune) -> dict[str, Any]:
    proposal = retuned.proposal
    changes = _biggest_changes(retuned) if retuned.outcome.trials else []
    return {
        **asdict(retuned.outcome),
        "risks": findings_of(retuned).answer.risks if len(retuned.matrix) else (),
        "biggest_changes": [asdict(rule) | {"ham": h, "spam": s} for rule, h, s in changes],
        "proposal": proposal
        and {
            "score_sets": proposal.score_sets,
            "messages_to_teach": len(proposal.teach),
            **to_plain(proposal.tuning),
        },
    }


_ERROR_HEADINGS = ("Good mail lost", "(95% range)", "Spam missed", "(95% range)")


def _print_errors(trial: Trial, ham_cost: float, new_name: str) -> None:
    named = [("Stock", trial.stock), (new_name, trial.proposed)]
    if trial.live != trial.stock:
        named.insert(1, ("Live", trial.live))
    rows = [(name, *_errors(errors), f"{errors.cost(ham_cost):,g}") for name, errors in named]
    print_table(["Scores", *_ERROR_HEADINGS, "Cost"], rows, "lrlrlr")
    say()
    say(f"Cost counts one lost good message as {ham_cost:g} missed spam.")


def _errors(errors: Errors) -> list[str]:
    cells = []
    for count, total in (
        (errors.false_positives, errors.ham),
        (errors.false_negatives, errors.spam),
    ):
        low, high = interval(count, total)
        digits = 2 if high < 0.1 else 1
        cells += [f"{count:,} of {total:,}", f"{100 * low:.{digits}f}-{100 * high:.{digits}f}%"]
    return cells


def _biggest_changes(retuned: Retune) -> list[tuple[RuleScores, int, int]]:
    """A change is big if it is large and the rule is not rare."""
    matrix = retuned.matrix
    book = ScoreBook(retuned.site, retuned.tuning, matrix.score_set)
    rules = [rule for rule in map(book.scores, sorted(book.tuned)) if rule.change]
    hits = (hit_counts(matrix, book, [rule.name for rule in rules]) > 0).astype(np.int32)
    ham, spam = ((rows @ hits).tolist() for rows in (~matrix.is_spam, matrix.is_spam))
    changes = list(zip(rules, ham, spam, strict=True))
    changes.sort(key=lambda each: -abs(each[0].change) * (each[1] + each[2]) ** 0.25)
    return changes[:CHANGES_SHOWN]


def _print_changes(changes: list[tuple[RuleScores, int, int]], new_name: str) -> None:
    width = max(len(rule.name) for rule, _, _ in changes)
    say()
    print(f"{'Rule':{width}}  {'Live':>6}  {new_name:>8}  {'Good':>7}  {'Spam':>7}")
    for rule, ham, spam in changes:
        live = "-" if rule.live is None else f"{rule.live:.2f}"
        print(f"{rule.name:{width}}  {live:>6}  {rule.proposed or 0:8.2f}  {ham:7,}  {spam:7,}")
        if rule.description:
            say(rule.description, indent=4)


def findings_of(retuned: Retune) -> Findings:
    evidence = labelled_like(retuned.evidence, retuned.matrix)
    return Findings(evidence, retuned.matrix, retuned.outcome, retuned.held_out, retuned.proposal)


def report_of(retuned: Retune, *, headings: Headings | None = None, is_demo: bool = False) -> bytes:
    findings, ham_cost = findings_of(retuned), retuned.outcome.ham_cost
    return make_report(findings, ham_cost=ham_cost, headings=headings, is_demo=is_demo).html


# --- The report on the last retune, from what it left in the state directory.


def saved_report(
    database: sqlite3.Connection, config: Config, inputs: Inputs, redact: bool
) -> Report:
    gathered = as_last_tuned(database, config, inputs)
    outcome, held_out = load_outcome(config.state_dir), load_held_out(config.state_dir)
    tested = outcome.trials[0].score_set if outcome and outcome.trials else None
    matrix = next(iter(gathered.matrices.values()))
    if tested in gathered.matrices and config.score_set == "auto":
        matrix = gathered.matrices[tested]
    # The held-out totals say nothing of another score set, or of other mail.
    if held_out and not (tested == matrix.score_set and set(held_out.keys) & set(matrix.keys)):
        held_out = None
    proposal = load_proposal(config.state_dir)
    if proposal and not held_out and count_fitted(database, proposal.tuning, matrix.keys) == 0:
        held_out = judged_by(gathered, proposal.tuning, proposal.teach, explained=True)
    has_learned = bool(proposal and is_taught(config, proposal))
    return make_report(
        Findings(gathered, matrix, outcome, held_out, proposal, has_learned),
        ham_cost=outcome.ham_cost if outcome else config.ham_cost,
        headings=stored_headings(database),
        redact=redact,
    )
