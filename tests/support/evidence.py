"""A made-up site whose stock scores suit its mail badly, as hit matrices."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from spamtune.model import Rule, RuleSet, SiteRules
from spamtune.scoring.bayes import with_bayes
from spamtune.scoring.matrix import HitMatrix

# name: (score, chance in ham, chance in spam)
RULES = {
    "PILLS": (1.0, 0.02, 0.6),
    "OFFER": (1.0, 0.05, 0.7),
    "WINNER": (0.5, 0.02, 0.5),
    "TABLE": (3.0, 0.3, 0.2),
    "PICTURE": (2.5, 0.2, 0.3),
    "HTML_MESSAGE": (0.001, 0.4, 0.5),
    "MINUTES": (-1.0, 0.5, 0.05),
    "__HURRY": (1.0, 0.02, 0.6),
    "__QUOTED": (1.0, 0.6, 0.03),
    "__SIGNED": (1.0, 0.5, 0.03),
}
BANDS = {"BAYES_00": (0, 0.4, -1.5), "BAYES_50": (0.4, 0.6, 2.0), "BAYES_99": (0.6, 1, 3.0)}


def rule(name, score, kind="body", definition="/x/", tflags=(), **more):
    scores = score if isinstance(score, tuple) else (score,) * 4
    return Rule(name, kind, definition, scores, frozenset(tflags), **more)


def site(*more, **settings):
    rules = [rule(name, score) for name, (score, _, _) in RULES.items()]
    rules += [
        rule(name, (0, 0, score, score), "body", f"eval:check_bayes('{low}', '{high}')", ["learn"])
        for name, (low, high, score) in BANDS.items()
    ]
    by_name = {each.name: each for each in (*rules, *more)}
    return SiteRules.untuned(RuleSet(by_name, 5.0, "made up", settings=settings))


def from_columns(is_spam, columns, score_set=0):
    size = len(is_spam)
    return HitMatrix(
        score_set=score_set,
        names=tuple(columns),
        hits=csr_array(np.column_stack(list(columns.values())).astype(np.int32)),
        is_spam=np.asarray(is_spam, dtype=bool),
        received=1_700_000_000 + 3600 * np.arange(size),
        keys=np.array([f"{row:040x}" for row in range(size)], dtype=object),
        mailboxes=np.full(size, "box", dtype=object),
        origins=np.zeros(size, np.int8),
        duplicates=np.arange(size),
        senders=np.arange(size),
        offsets=np.zeros(size),
        bayes=np.full(size, np.nan),
    )


def mail(ham=600, spam=400, seed=0, **chances):
    """`chances` add or replace rules, as (chance in ham, chance in spam)."""
    rng = np.random.default_rng(seed)
    is_spam = rng.permutation(np.arange(ham + spam) >= ham)
    chances = {name: pair for name, (_, *pair) in RULES.items()} | chances
    columns = {n: rng.random(ham + spam) < np.where(is_spam, s, h) for n, (h, s) in chances.items()}
    return from_columns(is_spam, columns)


def with_recorded_bayes(matrix, stock_rules, seed=0):
    """Most of the mail lies in the stock middle band, on its own side of one half."""
    rng = np.random.default_rng(seed)
    lean = rng.choice([-0.05, 0.05, 0.45], len(matrix), p=[0.02, 0.68, 0.3])
    probability = 0.5 + np.where(matrix.is_spam, lean, -lean)
    return with_bayes(replace(matrix, score_set=2), stock_rules, probability)
