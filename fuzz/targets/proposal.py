"""A proposal, which root reads, is refused or holds only rule names and finite numbers."""

import json
import math
import re

from spamtune.model import BayesBand, SubruleMeta, Tuning
from spamtune.store.codec import to_plain
from spamtune.store.results import parse_proposal

_GENERATED = (BayesBand(0.5, 0.6), SubruleMeta(("__B",)))
_SCORES = dict.fromkeys(("A", *(rule.name for rule in _GENERATED)), (1.0, 0.0, -2.5, 0.001))
_PROPOSAL = {
    "format": 1,
    "created": 1_700_000_000,
    "fingerprint": "a" * 32,
    "score_sets": [2, 0],
    "tuning": to_plain(Tuning(5.0, _SCORES, _GENERATED)),
    "teach": {"ham": ["b" * 32], "spam": []},
}
SEEDS = [json.dumps(_PROPOSAL).encode()]


def check(data: bytes) -> None:
    try:
        tuning = parse_proposal(data).tuning
    except ValueError:
        return
    terms = (term for rule in tuning.generated for term in rule.terms)
    assert all(re.fullmatch(r"\w+", name, re.ASCII) for name in (*tuning.scores, *terms))
    assert math.isfinite(tuning.required_score + sum(map(sum, tuning.scores.values())))
