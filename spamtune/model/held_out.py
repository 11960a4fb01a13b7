"""The mail that a proposal was judged on."""

from dataclasses import dataclass

from spamtune.model.evidence import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each message's total under scores, and a Bayes, that had seen only earlier mail."""

    keys: list[str]
    mailboxes: list[str]
    is_spam: Mask
    received: Ints
    stock: Floats
    live: Floats
    proposed: Floats
    stock_threshold: float
    live_threshold: float
    proposed_threshold: float
