"""The waiting proposal: one JSON file of names and numbers.

Root reads what the daemon's user wrote, so reading trusts nothing and quotes nothing.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spamtune.errors import SpamtuneError
from spamtune.model import BayesBand, Label, Proposal, Tally, Tuning
from spamtune.store.codec import decode, encode, from_plain, to_plain
from spamtune.store.state import read_state_file, write_state_file

PROPOSAL_NAME = "proposal.json"
LARGEST_PROPOSAL = 32 << 20  # room for 450,000 messages to teach
RULE_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,127}"
_MESSAGE_KEY = re.compile(r"[0-9a-f]{1,128}")
_FORMAT = 1
_LARGEST_NUMBER = 1e6
_LATEST_TIME = 1 << 36


@dataclass(frozen=True)
class _Extras:
    """What the file holds besides a Proposal's own fields, or in a shorter form."""

    format: int
    teach: dict[Label, list[str]]


def save_proposal(state_dir: Path, proposal: Proposal | None) -> None:
    """Replace the waiting proposal, or withdraw it."""
    path = state_dir / PROPOSAL_NAME
    if proposal is None:
        path.unlink(missing_ok=True)
        return
    teach = {label: [k for k, given in proposal.teach.items() if given == label] for label in Label}
    document = to_plain(replace(proposal, teach={})) | to_plain(_Extras(_FORMAT, teach))
    write_state_file(path, encode(document))


def load_proposal(state_dir: Path) -> Proposal | None:
    path = state_dir / PROPOSAL_NAME
    data = read_state_file(path, limit=LARGEST_PROPOSAL)
    try:
        return None if data is None else parse_proposal(data)
    except ValueError as error:
        raise SpamtuneError(
            f"{path} is not a usable proposal ({error}); run `spamtune tune` for a new one"
        ) from None


def parse_proposal(data: bytes) -> Proposal:
    """Raises ValueError, with a reason that repeats none of `data`."""
    document = decode(data, dict[str, Any])
    extras = from_plain(document, _Extras)
    _require(extras.format == _FORMAT, "another version of spamtune wrote it")
    teach = {key: label for label, keys in extras.teach.items() for key in keys}
    _require(all(map(_MESSAGE_KEY.fullmatch, teach)), "a message key is malformed")
    proposal = replace(from_plain(document | {"teach": {}}, Proposal), teach=teach)
    _require(0 <= proposal.created < _LATEST_TIME, "its date is out of range")
    sets = proposal.score_sets
    _require(len(sets) <= 4 and set(sets) <= {0, 1, 2, 3}, "a score set is not 0 to 3")
    require_well_formed(proposal.tuning)
    return proposal


def require_well_formed(tuning: Tuning) -> None:
    """Raises ValueError unless it can be written as config lines that mean only what they say."""
    names = [*tuning.scores, *(term for rule in tuning.generated for term in rule.terms)]
    _require(all(re.fullmatch(RULE_NAME, name) for name in names), "a rule name is malformed")
    numbers = [tuning.required_score, *(score for four in tuning.scores.values() for score in four)]
    for rule in tuning.generated:
        if isinstance(rule, BayesBand):
            numbers += rule.low, rule.high
        elif isinstance(rule, Tally):
            numbers += *rule.weights, rule.least
            _require(len(rule.weights) == len(rule.terms), "a tally is malformed")
    _require(max(map(abs, numbers)) <= _LARGEST_NUMBER, "a number is out of range")


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
