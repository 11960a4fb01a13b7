"""Give a matrix the Bayes hits that production would give mail that it has not learned.

The best source is the probability recorded at delivery, then production's own counts less
each message's tokens, then a stand-in made of the labelled mail, which production must learn.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from spamtune.config.schema import Config
from spamtune.errors import NoProposalError
from spamtune.evidence.bayes_counts import bayes_counts, learned_messages
from spamtune.evidence.score_sets import with_bayes_and_metas
from spamtune.model.evidence import BayesCounts, HitMatrix
from spamtune.model.rules import RuleSet
from spamtune.model.scans import BayesTokens
from spamtune.spamassassin import learning
from spamtune.spamassassin.install import is_installed
from spamtune.verdict.bayes import least_messages, probabilities


class NoBayesError(NoProposalError):
    """There is no honest way to say what Bayes makes of this mail."""


def with_modelled_bayes(
    matrix: HitMatrix,
    baseline: RuleSet,
    config: Config,
    tokens: Mapping[str, BayesTokens],
    notes: list[str],
    *,
    may_assume_database: bool,
) -> HitMatrix:
    """Rows whose `bayes` is already a number were recorded, and keep it.

    `may_assume_database` allows a stand-in even where nothing says which database would be taught.
    """
    is_known = is_installed() and learning.is_known(config)
    production = learning.read_backup(config) if is_known else None
    teach = config.bayes.teach and (is_known or may_assume_database)
    if production is None and not teach:
        raise NoBayesError(_neither_read_nor_taught(config))
    recorded = ~np.isnan(matrix.bayes)
    messages = [tokens[key] for key in matrix.keys]
    counts = bayes_counts(
        messages, matrix.is_spam, recorded, production or learning.Backup(), teach
    )
    _require_enough(counts, matrix, baseline)
    if production is None and is_known:
        notes.append(
            "Production's Bayes database is empty or cannot be read by this account, so Bayes is "
            "modelled on the labelled mail alone."
        )
    probability = np.where(recorded, matrix.bayes, probabilities(counts, matrix.is_spam))
    matrix = with_bayes_and_metas(matrix, baseline, probability)
    return replace(matrix, bayes_counts=counts)


def _require_enough(counts: BayesCounts, matrix: HitMatrix, baseline: RuleSet) -> None:
    short = []
    for label, have in learned_messages(counts, matrix.is_spam).items():
        least = least_messages(baseline, label)
        if have < least:
            short.append(f"{least - have:,} more {label} (it needs {least:,})")
    if short:
        raise NoBayesError(f"Bayes stays off until it has learned {' and '.join(short)}")


def _neither_read_nor_taught(config: Config) -> str:
    if not config.bayes.teach:
        return (
            "production's Bayes database cannot be read, and bayes.teach forbids teaching it; "
            "install the plug-in to record Bayes at delivery, or set bayes.user"
        )
    return (
        "nothing says which Bayes database production uses; set bayes.user to the account that "
        "scans mail"
    )
