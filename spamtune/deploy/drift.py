"""How the live scores do on mail labelled since they were applied, beside the previous ones."""

from collections.abc import Sequence

import numpy as np

from spamtune.config import Config
from spamtune.deploy import history
from spamtune.model import Drift, Errors, Mail, RuleSet, SiteRules, Tuning
from spamtune.scoring.matrix import HitMatrix, Mask
from spamtune.scoring.totals import totals
from spamtune.store.results import save_drift


def update(config: Config, site: SiteRules, matrix: HitMatrix, mail: Sequence[Mail]) -> None:
    """Measure and save the drift of the apply that is in force, if one is."""
    applied = history.in_force(history.entries(config))
    drift = None
    if applied:
        newer = {message.key for message in mail if message.labelled > applied.time}
        rows = [row for row, key in enumerate(matrix.keys) if key in newer]
        previous = applied.before or Tuning(site.stock_rules.required_score)
        drift = measure(applied.number, matrix.take(rows), site, previous)
    save_drift(config.state_dir, drift)


def measure(entry: int, matrix: HitMatrix, site: SiteRules, previous: Tuning) -> Drift:
    wrong_now = _is_wrong(matrix, site.stock_rules, site.live)
    wrong_before = _is_wrong(matrix, site.stock_rules, previous)
    each_message = np.arange(len(matrix))

    def errors(wrong: Mask, groups: np.ndarray) -> Errors:
        ham, spam = ~matrix.is_spam, matrix.is_spam
        return Errors(*(len(set(groups[rows])) for rows in (ham, spam, wrong & ham, wrong & spam)))

    return Drift(
        entry,
        live=errors(wrong_now, each_message),
        previous=errors(wrong_before, each_message),
        only_live=errors(wrong_now & ~wrong_before, matrix.duplicates),
        only_previous=errors(wrong_before & ~wrong_now, matrix.duplicates),
    )


def _is_wrong(matrix: HitMatrix, stock_rules: RuleSet, tuning: Tuning) -> Mask:
    wrong: Mask = (totals(matrix, stock_rules, tuning) >= tuning.required_score) != matrix.is_spam
    return wrong
