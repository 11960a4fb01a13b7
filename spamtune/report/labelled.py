"""The labelled mail and the scores that a report, a rule list or a review is about."""

import logging
import sqlite3
from dataclasses import replace

from spamtune.config.schema import Config
from spamtune.errors import UsageError
from spamtune.evidence.gather import Gathered, gather
from spamtune.model.inputs import Inputs
from spamtune.model.rules import NETWORK_BIT
from spamtune.store.outcome import load_outcome

log = logging.getLogger(__name__)


def last_score_set(config: Config) -> int | None:
    """The score set that is configured, or else the one that was last tuned."""
    if config.score_set != "auto":
        return config.score_set
    outcome = load_outcome(config.state_dir)
    return outcome.trials[0].score_set if outcome and outcome.trials else None


def as_last_tuned(config: Config, inputs: Inputs) -> Config:
    """After `tune --score-set 0`, look at set 0. Logs given now say their own set."""
    score_set = None if inputs.has_logs else last_score_set(config)
    return config if score_set is None else replace(config, score_set=score_set)  # type: ignore[arg-type]


def labelled_mail(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Gathered:
    gathered = gather(database, config, inputs)
    for note in gathered.notes:
        log.info("%s", note)
    score_set, matrix = next(iter(gathered.matrices.items()))
    if not len(matrix):
        raise UsageError(
            "there is no labelled mail yet; put some in the folders, or give --ham and --spam"
        )
    if gathered.missing and not score_set & NETWORK_BIT:
        log.info("No network hits are recorded, so only the local rules count here.")
    return gathered
