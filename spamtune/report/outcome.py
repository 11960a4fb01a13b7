"""A retune's result, fresh or saved: for the terminal, as JSON and as a page."""

import sqlite3
from dataclasses import asdict
from typing import Any

import numpy as np

from spamtune.analyse.messages import Headings, stored_headings
from spamtune.analyse.scores import RuleScores, ScoreBook, as_last_tuned, hit_counts, judged_by
from spamtune.config import Config
from spamtune.model import Errors, Inputs, Trial
from spamtune.output import SET_NAMES, counted, print_table, say
from spamtune.report.page import Report, effect, make_report
from spamtune.retune import Retune
from spamtune.saved import load_held_out
from spamtune.scoring.metrics import interval
from spamtune.store.codec import to_plain
from spamtune.store.proposal import load_proposal
from spamtune.store.results import count_fitted, load_outcome

# --- A retune's result: for the terminal, as JSON and as a page.

CHANGES_SHOWN = 12


def print_outcome(retuned: Retune) -> None:
    outcome = retuned.outcome
    if not outcome.trials:
        for sentence in outcome.advice:
            say(sentence)
        return
    trial, *twins = outcome.trials
    say(
        f"Score set {trial.score_set} ({SET_NAMES[trial.score_set]}), tuned by {outcome.algorithm} "
        f"on {counted(outcome.ham, 'good message')} and {counted(outcome.spam, 'spam')}."
    )
    say()
    say(
        f"Each of {trial.stock.ham + trial.stock.spam:,} later messages was judged by scores "
        "fitted before it came. Against the stock scores, the new ones "
        f"{effect(trial.stock, trial.proposed)}:"
    )
    say()
    _print_errors(trial, outcome.ham_cost, is_tuned=bool(retuned.site.live.scores))
    say()
    say("Other trade-offs on the same mail (pick one with --ham-cost):")
    say()
    rows = [(f"{p.ham_cost:g}", *_errors(p.errors)) for p in trial.front]
    print_table(["Ham cost", *_ERROR_HEADINGS], rows, "rrlrl")
    if changes := _biggest_changes(retuned):
        say()
        say("Biggest changes, with the good mail and the spam that each rule hits:")
        _print_changes(changes)
    say()
    say("Checks:")
    for guard in trial.guards:
        say(f"{'ok' if guard.passed else 'FAILED'}: {guard.detail}", indent=2, hang=2)
    for sentence in (*map(_about_twin, twins), *outcome.advice):
        say()
        say(sentence)
    if retuned.tuning.required_score != retuned.site.live.required_score:
        say()
        say(f"required_score becomes {retuned.tuning.required_score:g}.")


def outcome_to_json(retuned: Retune) -> dict[str, Any]:
    proposal = retuned.proposal
    changes = _biggest_changes(retuned) if retuned.outcome.trials else []
    return {
        **asdict(retuned.outcome),
        "biggest_changes": [asdict(rule) | {"ham": h, "spam": s} for rule, h, s in changes],
        "proposal": proposal
        and {
            "score_sets": proposal.score_sets,
            "messages_to_teach": len(proposal.teach),
            **to_plain(proposal.tuning),
        },
    }


_ERROR_HEADINGS = ("Good mail lost", "(95% range)", "Spam missed", "(95% range)")


def _print_errors(trial: Trial, ham_cost: float, *, is_tuned: bool) -> None:
    named = [("Stock", trial.stock), *[("Live *", trial.live)] * is_tuned, ("New", trial.proposed)]
    rows = [(name, *_errors(errors), f"{errors.cost(ham_cost):,g}") for name, errors in named]
    print_table(["Scores", *_ERROR_HEADINGS, "Cost"], rows, "lrlrlr")
    say()
    say(f"Cost counts a lost good message as {ham_cost:g} missed spams.")
    if is_tuned:
        say("* The live scores may have been fitted to this very mail, which flatters them.")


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


def _print_changes(changes: list[tuple[RuleScores, int, int]]) -> None:
    width = max(len(rule.name) for rule, _, _ in changes)
    say()
    print(f"{'Rule':{width}}  {'Live':>6}  {'New':>6}  {'Good':>7}  {'Spam':>7}")
    for rule, ham, spam in changes:
        live = "-" if rule.live is None else f"{rule.live:.2f}"
        print(f"{rule.name:{width}}  {live:>6}  {rule.proposed or 0:6.2f}  {ham:7,}  {spam:7,}")
        if rule.description:
            say(rule.description, indent=4)


def _about_twin(trial: Trial) -> str:
    name = f"Score set {trial.score_set} ({SET_NAMES[trial.score_set]})"
    failed = next((guard.detail for guard in trial.guards if not guard.passed), None)
    if failed:
        return f"{name} stays as it is. {failed}"
    return f"{name} is tuned too: there the new scores {effect(trial.stock, trial.proposed)}."


def report_of(retuned: Retune, *, headings: Headings | None = None, is_demo: bool = False) -> bytes:
    return make_report(
        retuned.site,
        retuned.matrix,
        retuned.outcome,
        retuned.held_out,
        retuned.proposal,
        ham_cost=retuned.outcome.ham_cost,
        headings=headings,
        is_demo=is_demo,
        evidence=retuned.evidence,
    ).html


# --- The report on the last retune, from what it left in the state directory.


def saved_report(
    database: sqlite3.Connection, config: Config, inputs: Inputs, redact: bool
) -> Report:
    gathered = as_last_tuned(database, config, inputs)
    matrix = next(iter(gathered.matrices.values()))
    outcome, held_out = load_outcome(config.state_dir), load_held_out(config.state_dir)
    # The held-out totals say nothing of another score set, or of other mail.
    is_same_set = outcome and outcome.trials and outcome.trials[0].score_set == matrix.score_set
    if held_out and not (is_same_set and set(held_out.keys).intersection(matrix.keys)):
        held_out = None
    proposal = load_proposal(config.state_dir)
    if proposal and not held_out and count_fitted(database, proposal.tuning, matrix.keys) == 0:
        held_out = judged_by(gathered, proposal.tuning, proposal.teach)
    return make_report(
        gathered.site,
        matrix,
        outcome,
        held_out,
        proposal,
        ham_cost=outcome.ham_cost if outcome else config.ham_cost,
        headings=stored_headings(database),
        redact=redact,
        evidence=gathered,
    )
