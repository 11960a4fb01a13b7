"""A proposal, which root reads, is refused or holds only rule names and finite numbers."""

import json
import math
import re

from spamtune.model import BayesBand, Conjunction, Tuning
from spamtune.store.proposal import parse_proposal, tuning_to_json

_GENERATED = (BayesBand(0.5, 0.6), Conjunction(("A", "__B")))
_SCORES = dict.fromkeys(("A", *(rule.name for rule in _GENERATED)), (1.0, 0.0, -2.5, 0.001))
_PROPOSAL = {
    "format": 1,
    "created": 1_700_000_000,
    "fingerprint": "a" * 32,
    "score_sets": [2, 0],
    "tuning": tuning_to_json(Tuning(5.0, _SCORES, _GENERATED)),
    "teach": {"ham": ["b" * 32], "spam": []},
}
SEEDS = [json.dumps(_PROPOSAL).encode()]


def check(data: bytes) -> None:
    try:
        tuning = parse_proposal(data).tuning
    except ValueError:
        return
    terms = (term for rule in tuning.generated for term in getattr(rule, "terms", ()))
    assert all(re.fullmatch(r"\w+", name, re.ASCII) for name in (*tuning.scores, *terms))
    assert math.isfinite(tuning.required_score + sum(map(sum, tuning.scores.values())))
