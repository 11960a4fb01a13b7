"""The report on the last retune, from what it left in the state directory."""

import sqlite3

from spamtune.config.schema import Config
from spamtune.model.inputs import Inputs
from spamtune.report.headings import stored_headings
from spamtune.report.labelled import as_last_tuned
from spamtune.report.page import Report, make_report
from spamtune.report.verdicts import judged_by
from spamtune.store.held_out import load_held_out
from spamtune.store.outcome import load_outcome
from spamtune.store.proposal import load_proposal
from spamtune.store.study import count_fitted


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
        held_out = judged_by(gathered.site, matrix, proposal.tuning)
    return make_report(
        gathered.site,
        matrix,
        outcome,
        held_out,
        proposal,
        ham_cost=outcome.ham_cost if outcome else config.ham_cost,
        headings=stored_headings(database),
        redact=redact,
    )
