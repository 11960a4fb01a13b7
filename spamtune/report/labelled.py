"""The labelled mail and the scores that a report, a rule list or a review is about."""

import logging
import sqlite3
from contextlib import suppress
from dataclasses import replace
from typing import Any

from spamtune.config.schema import Config
from spamtune.errors import NoProposalError, UsageError
from spamtune.evidence.gather import Gathered, gather
from spamtune.model.inputs import Inputs
from spamtune.store.outcome import load_outcome

log = logging.getLogger(__name__)


def last_score_set(config: Config) -> int | None:
    outcome = load_outcome(config.state_dir)
    return outcome.trials[0].score_set if outcome and outcome.trials else None


def in_score_set(config: Config, score_set: Any) -> Config:
    return replace(config, score_set=score_set)


def as_last_tuned(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Gathered:
    """After `tune --score-set 0`, look at set 0 if the mail allows. Logs say their own set."""
    is_open = config.score_set == "auto" and not inputs.has_logs
    if is_open and (score_set := last_score_set(config)) is not None:
        with suppress(NoProposalError):
            return labelled_mail(database, in_score_set(config, score_set), inputs)
    return labelled_mail(database, config, inputs)


def labelled_mail(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Gathered:
    gathered = gather(database, config, inputs)
    for note in gathered.notes:
        log.info("%s", note)
    if not len(next(iter(gathered.matrices.values()))):
        raise UsageError(
            "there is no labelled mail yet; put some in the folders, or give --ham and --spam"
        )
    if gathered.missing:
        log.info("No network hits are recorded, so only the local rules count here.")
    return gathered
