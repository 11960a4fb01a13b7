"""What rules may be generated from: finer Bayes bands, and sub-rules to build metas from."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from spamtune.model.evidence import HitMatrix, Origin
from spamtune.model.policy import policy_reason
from spamtune.model.rules import RuleSet
from spamtune.model.tuning import BayesBand
from spamtune.optimise.space import unproven
from spamtune.verdict.bayes import bands
from spamtune.verdict.coverage import indiscriminate

# Chi-square combining piles up mail with conflicting evidence just either side of 0.5.
_FINE_EDGES = (0.5,)
_FEWEST_SENDERS = 5

# What says when and by which route mail was collected, or was added by the site itself.
_ACCIDENT = re.compile(
    r"""^(exists:)?(
        Date | Received | ALL-TRUSTED | ALL-INTERNAL | Delivered-To | Delivery-Date | Envelope-To
        | X-Original-To | X-Envelope-To | (X-)?Status | X-UID\w* | X-Keywords | X-IMAP\w* | Lines
        | X-Mozilla-\S+ | X-Gm(ail)?-\S+ | Content-Length | (ARC-)?Authentication-Results
        | Received-SPF | X-Virus-\S+ | X-Spam-(?!Relays-(External|Untrusted))\S+
    )(?![\w-])
    | (Received | Delivered-To | X-Original-To):
    | (mon|tues|wednes|thurs|fri|satur|sun)day | (\b|\\b)(mon|tue|wed|thu|fri|sat|sun)\b
    | (?<![\d{,])20[0-3][\d\[](?![\d}])
    | %\{  # a captured tag, which SpamAssassin fills in once for each process
    """,
    re.IGNORECASE | re.VERBOSE,
)


def finer_bands(matrix: HitMatrix, baseline: RuleSet) -> list[BayesBand]:
    """Split the stock bands. The lowest part of each stays with the stock rule alone."""
    stock = bands(baseline, matrix.score_set)
    columns = [matrix.columns[name] for name in stock if name in matrix.columns]
    has_band = matrix.hits[:, columns].sum(axis=1) > 0
    is_exact = ~np.isnan(matrix.bayes) & (matrix.origins != Origin.HEADER)
    if not has_band.any() or (has_band & ~is_exact).any():
        return []
    edges = {edge for band in stock.values() for edge in (band.low, band.high)}
    return [
        BayesBand(low, high)
        for low, high in pairwise(sorted(edges | set(_FINE_EDGES)))
        if low not in edges
    ]


def usable_subrules(matrix: HitMatrix, baseline: RuleSet, pinned: Sequence[str]) -> list[str]:
    """The sub-rules that say something about the mail of several senders, one for each pattern."""
    hits = (matrix.hits > 0).astype(np.int32)
    _, sender = np.unique(matrix.senders, return_inverse=True)
    by_sender = csr_array((np.ones(len(matrix), np.int32), (sender, np.arange(len(matrix))))) @ hits
    is_spread = (by_sender > 0).sum(axis=0) >= _FEWEST_SENDERS
    barred = unproven(matrix, baseline) | _accidents(baseline) | set(indiscriminate(matrix))
    signature = np.random.default_rng(0).random(len(matrix)) @ hits
    found: dict[float, str] = {}
    for name, column in sorted(matrix.columns.items()):
        is_free = name.startswith("__") and name not in barred
        if is_free and is_spread[column] and not policy_reason(baseline, name, pinned):
            found.setdefault(signature[column], name)
    return list(found.values())


def _accidents(baseline: RuleSet) -> frozenset[str]:
    return baseline.with_dependents(
        name
        for name, rule in baseline.rules.items()
        if "learn" in rule.tflags or (rule.kind != "meta" and _is_accident(rule.definition))
    )


@cache
def _is_accident(definition: str) -> bool:
    return _ACCIDENT.search(definition) is not None
