"""Choose how likely each message is to be used, where there is more mail than a tune needs.

Each message has a fixed lot between 0 and 1, and is used if its chance is above that. So new
mail displaces only a little of the sample, and one over the chance is an unbiased weight
(Horvitz and Thompson, 1952).
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from spamtune.model import Label

_MONTH = 30 * 86_400
_MONTHS_TO_HALVE = 6
_LEAST_INTEREST = 1 / 8  # of the oldest mail, beside the newest: this bounds the weights
_SHARE_FOR_CORRECTIONS = 0.4  # at most, of each label
_SHARE_FOR_SMALL_MAILBOXES = 0.25
_FEWEST_OF_A_MAILBOX = 10  # of each label


class Candidate(NamedTuple):
    mailbox: str
    label: Label
    month: int
    is_corrected: bool


def candidate(mailbox: str, label: Label, arrived: float, *, is_corrected: bool) -> Candidate:
    return Candidate(mailbox, label, int(arrived // _MONTH), is_corrected)


def lot(identity: str) -> float:
    return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:6]) / (1 << 48)


def chances(candidates: Sequence[Candidate], size: int) -> dict[Candidate, float]:
    """They add up to `size` over all the candidates, unless every chance is 1."""
    kinds = Counter(candidates)
    if len(candidates) <= size:
        return dict.fromkeys(kinds, 1.0)
    found: dict[Candidate, float] = {}
    left = float(size)
    usual = Counter({kind: number for kind, number in kinds.items() if not kind.is_corrected})
    for label in Label:
        corrected = {k: n for k, n in kinds.items() if k.is_corrected and k.label is label}
        room = max(_SHARE_FOR_CORRECTIONS * size, (size - usual.total()) / len(Label))
        found |= _spread(corrected, room, {})
        left -= min(room, sum(corrected.values()))
    sizes: Counter[tuple[str, Label]] = Counter()
    for kind, number in usual.items():
        sizes[kind.mailbox, kind.label] += number
    fewest = min(_FEWEST_OF_A_MAILBOX, _SHARE_FOR_SMALL_MAILBOXES * left / max(len(sizes), 1))
    floors = {kind: fewest / sizes[kind.mailbox, kind.label] for kind in usual}
    by_label = ({k: n for k, n in usual.items() if k.label is label} for label in Label)
    # The rarer label may have half, and the other has the rest.
    for share, group in zip((0.5, 1), sorted(by_label, key=lambda g: sum(g.values())), strict=True):
        found |= _spread(group, share * left, floors)
        left -= min(share * left, sum(group.values()))
    return found


def _spread(
    kinds: dict[Candidate, int], room: float, floors: dict[Candidate, float]
) -> dict[Candidate, float]:
    """Chances that fall with age and fill the room."""
    if sum(kinds.values()) <= room:
        return dict.fromkeys(kinds, 1.0)
    newest = max(kind.month for kind in kinds)
    interest = {
        kind: max(0.5 ** ((newest - kind.month) / _MONTHS_TO_HALVE), _LEAST_INTEREST)
        for kind in kinds
    }

    def scaled(scale: float) -> dict[Candidate, float]:
        return {k: min(max(scale * interest[k], floors.get(k, 0)), 1.0) for k in kinds}

    low, high = 0.0, 1 / _LEAST_INTEREST
    for _ in range(24):
        middle = (low + high) / 2
        if sum(chance * kinds[kind] for kind, chance in scaled(middle).items()) > room:
            high = middle
        else:
            low = middle
    return scaled(high)
