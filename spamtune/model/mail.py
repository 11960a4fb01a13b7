"""Labelled mail."""

from dataclasses import dataclass
from enum import StrEnum


class Label(StrEnum):
    HAM = "ham"
    SPAM = "spam"


@dataclass(frozen=True, slots=True)
class Mail:
    """One distinct labelled message. Its cleaned bytes are in the store, under `key`."""

    key: str  # hex digest of the content
    label: Label
    path: str  # where it was last seen; `path.offset` inside an mbox
    mailbox: str  # the folder or mailbox that held it
    received: int | None  # delivery, in seconds since 1970
    labelled: float  # when it got this label
    sender: str  # opaque: equal for mail from one list, or else one sender's domain
    sketch: bytes  # near-duplicates have similar sketches
