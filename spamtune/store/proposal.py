"""The waiting proposal: one JSON file of names and numbers.

Root reads what the daemon's user wrote, so reading trusts nothing and quotes nothing.
"""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from spamtune.errors import SpamtuneError
from spamtune.model import BayesBand, Conjunction, GeneratedRule, Label, Proposal, Tally, Tuning
from spamtune.store.state import read_state_file, write_state_file

PROPOSAL_NAME = "proposal.json"
LARGEST_PROPOSAL = 32 << 20  # room for 450,000 messages to teach
RULE_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,127}"
_FORMAT = 1
_LARGEST_NUMBER = 1e6
_LATEST_TIME = 1 << 36


def save_proposal(state_dir: Path, proposal: Proposal | None) -> None:
    """Replace the waiting proposal, or withdraw it."""
    path = state_dir / PROPOSAL_NAME
    if proposal is None:
        path.unlink(missing_ok=True)
        return
    document = {
        "format": _FORMAT,
        "created": proposal.created,
        "fingerprint": proposal.fingerprint,
        "score_sets": [int(number) for number in proposal.score_sets],
        "tuning": tuning_to_json(proposal.tuning),
        "teach": {
            label: [key for key, given in proposal.teach.items() if given == label]
            for label in Label
        },
    }
    write_state_file(path, json.dumps(document, allow_nan=False).encode())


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
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    _require(_field(document, "format", int) == _FORMAT, "another version of spamtune wrote it")
    created = _field(document, "created", int)
    _require(0 <= created < _LATEST_TIME, "its date is out of range")
    score_sets = _field(document, "score_sets", list)
    _require(
        len(score_sets) <= 4 and all(type(n) is int and 0 <= n <= 3 for n in score_sets),
        "a score set is not 0 to 3",
    )
    teach = _field(document, "teach", dict)
    return Proposal(
        tuning=tuning_from_json(_field(document, "tuning", dict)),
        fingerprint=_field(document, "fingerprint", str),
        score_sets=tuple(score_sets),
        created=created,
        teach={_key(key): label for label in Label for key in _field(teach, label, list)},
    )


def tuning_to_json(tuning: Tuning) -> dict[str, Any]:
    return {
        "required_score": float(tuning.required_score),
        "scores": {name: list(map(float, four)) for name, four in sorted(tuning.scores.items())},
        "generated": [asdict(rule) for rule in tuning.generated],
    }


def tuning_from_json(document: dict[str, Any]) -> Tuning:
    scores = {}
    for name, values in _field(document, "scores", dict).items():
        _require(isinstance(values, list) and len(values) == 4, "a rule lacks its four scores")
        first, second, third, fourth = map(_number, values)
        scores[_name(name)] = (first, second, third, fourth)
    generated = tuple(
        generated_rule_from_json(rule) for rule in _field(document, "generated", list)
    )
    return Tuning(_number(document.get("required_score")), scores, generated)


def generated_rule_from_json(document: Any) -> GeneratedRule:
    _require(isinstance(document, dict), "a generated rule is malformed")
    if "terms" not in document:
        return BayesBand(_number(document.get("low")), _number(document.get("high")))
    terms = tuple(map(_name, _field(document, "terms", list)))
    if "weights" not in document:
        return Conjunction(terms)
    weights, least = _field(document, "weights", list), _field(document, "least", int)
    is_whole = all(type(n) is int and 0 <= n <= _LARGEST_NUMBER for n in (*weights, least))
    _require(is_whole and len(weights) == len(terms), "a tally is malformed")
    return Tally(terms, tuple(weights), least)


def _field(document: Any, name: str, kind: type) -> Any:
    is_there = isinstance(document, dict) and type(document.get(name)) is kind
    _require(is_there, f"`{name}` is missing or malformed")
    return document[name]


def _number(value: Any) -> float:
    _require(type(value) in (int, float) and abs(value) <= _LARGEST_NUMBER, "a number is malformed")
    return float(value)


def _name(value: Any) -> str:
    _require(isinstance(value, str) and re.fullmatch(RULE_NAME, value), "a rule name is malformed")
    return str(value)


def _key(value: Any) -> str:
    is_key = isinstance(value, str) and re.fullmatch(r"[0-9a-f]{1,128}", value)
    _require(is_key, "a message key is malformed")
    return str(value)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
