"""Rule hits and totals as arrays, with a row for each message."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from spamtune.model import SCORE_DECIMALS, Basis

# --- Rule hits of labelled mail, as arrays with a row for each message.

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Origin(IntEnum):
    """Where a message's hits came from."""

    RESCAN = 0
    LOG = 1
    PLUGIN = 2
    HEADER = 3
    LOOKUP = 4


def _each(value: object) -> Any:
    """A column's default: this value for every row."""
    return value


def _fill_columns(table: object, size: int, *names: str) -> None:
    for name in names:
        if np.ndim(value := getattr(table, name)) == 0:
            object.__setattr__(table, name, np.full(size, value))


@dataclass(frozen=True, eq=False)
class TokenAges:
    """When production last used each token, in seconds since 1970. Expiry goes by that."""

    of_vocabulary: Ints  # 0 for a token that it lacks
    of_others: Ints  # its tokens that no labelled message has


@dataclass(frozen=True, eq=False)
class BayesCounts:
    """What it takes to say what Bayes would make of a message that it has not learned."""

    tokens: csr_array  # messages x vocabulary, 1 where the message has the token
    # Production's database with the labelled messages taken out; all zero for a stand-in.
    other_ham: Ints  # for each token
    other_spam: Ints
    other_ham_messages: int
    other_spam_messages: int
    learned: Mask  # the messages that production knows by their labels, if `apply` teaches them all
    recorded: Mask  # messages whose Bayes hits were recorded at delivery, and so stand
    needs_teaching: bool  # whether `apply` may teach it, and has anything new to teach
    known_ham: Mask = _each(False)  # what production has learned already, right or wrong
    known_spam: Mask = _each(False)
    ages: TokenAges | None = None  # None where tokens never expire

    def __post_init__(self) -> None:
        _fill_columns(self, len(self.learned), "known_ham", "known_spam")

    def known(self, is_spam: Mask) -> Mask:
        """The messages that production has learned under these very labels."""
        return np.where(is_spam, self.known_spam, self.known_ham)

    def take(self, rows: Ints) -> Self:
        masks = ("tokens", "learned", "recorded", "known_ham", "known_spam")
        return replace(self, **{name: getattr(self, name)[rows] for name in masks})


@dataclass(frozen=True, eq=False)
class HitMatrix:
    """The hits that the stock rules give in one score set, sub-rules included."""

    score_set: int
    names: tuple[str, ...]  # the columns
    hits: csr_array  # counts
    is_spam: Mask
    received: Ints  # seconds since 1970; 0 where unknown
    keys: NDArray[np.object_]  # Mail.key, or a log line's id
    mailboxes: NDArray[np.object_]
    origins: NDArray[np.int8]
    duplicates: Ints  # equal for near-duplicates
    senders: Ints  # equal for one list, sender or campaign; never splits near-duplicates
    offsets: Floats  # points from DYNAMIC_RULES
    bayes: Floats  # the probability behind the BAYES hits; NaN where unknown or silent
    bayes_counts: BayesCounts | None = None
    unknown: frozenset[str] = frozenset()  # rules that were not evaluated on all of this mail
    bases: NDArray[np.int8] = _each(np.int8(Basis.SORTED))
    flagged: Floats = _each(np.nan)  # the verdict at delivery, 1 or 0; NaN where unknown
    weights: Floats = _each(1.0)  # how many messages each row stands for
    thresholds: Floats = _each(np.nan)  # the recipient's own; NaN where `required_score` holds
    beliefs: Floats = _each(1.0)  # the chance that each label is right
    words: csr_array | None = None  # Bayes tokens in any score set, to weigh weak labels by

    def __post_init__(self) -> None:
        _fill_columns(self, len(self), "bases", "flagged", "weights", "thresholds", "beliefs")

    def __len__(self) -> int:
        return len(self.is_spam)

    @cached_property
    def columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    def take(self, rows: Ints | Sequence[int]) -> Self:
        """The same evidence for some of the messages."""
        rows = np.asarray(rows, dtype=np.int64)
        taken: dict[str, Any] = {
            each.name: value[rows]
            for each in fields(self)
            if isinstance(value := getattr(self, each.name), np.ndarray | csr_array)
        }
        counts = self.bayes_counts and self.bayes_counts.take(rows)
        return replace(self, **taken, bayes_counts=counts)


def in_columns(matrix: HitMatrix, names: Sequence[str]) -> csr_array:
    """The hits of these rules, in this order; none for a rule that has no column."""
    present = [at for at, name in enumerate(names) if name in matrix.columns]
    places = ([matrix.columns[names[at]] for at in present], present)
    ones = np.ones(len(present), matrix.hits.dtype)
    return matrix.hits @ csr_array((ones, places), shape=(len(matrix.names), len(names)))


def joined(parts: Sequence[HitMatrix]) -> HitMatrix:
    """One score set's matrices end to end, without their Bayes tokens. No group spans two."""
    if len(parts) == 1:
        return parts[0]
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    columns: dict[str, Any] = {
        each.name: np.concatenate([getattr(part, each.name) for part in parts])
        for each in fields(HitMatrix)
        if isinstance(getattr(parts[0], each.name), np.ndarray)
    }
    part_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    for name in ("duplicates", "senders"):
        columns[name] = columns[name] * len(parts) + part_of
    hits = vstack([in_columns(part, names) for part in parts], format="csr")
    return replace(parts[0], **columns, names=names, hits=hits, bayes_counts=None, words=None)


# --- The mail that a proposal was judged on.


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
    thresholds: Floats = _each(np.nan)  # as in HitMatrix
    beliefs: Floats = _each(1.0)
    weights: Floats = _each(1.0)
    # For each key whose verdict changes, the points by rule of its live and its proposed total.
    points: dict[str, Sequence[dict[str, float]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _fill_columns(self, len(self.is_spam), "thresholds", "beliefs", "weights")

    def margins(self, scores: Literal["stock", "live", "proposed"]) -> Floats:
        """Each total less its recipient's threshold. Spam is `margin >= 0`."""
        site_wide = getattr(self, f"{scores}_threshold")
        thresholds = np.where(np.isnan(self.thresholds), site_wide, self.thresholds)
        return np.asarray(np.round(getattr(self, scores) - thresholds, SCORE_DECIMALS))

    def usual_threshold(self, scores: Literal["stock", "live", "proposed"]) -> float:
        """`required_score`, unless that holds for none of the mail, as under amavis."""
        if not len(self.thresholds) or np.isnan(self.thresholds).any():
            return float(getattr(self, f"{scores}_threshold"))
        levels, counts = np.unique(self.thresholds, return_counts=True)
        return float(levels[counts.argmax()])

    @property
    def is_changed(self) -> Mask:
        return np.asarray((self.margins("live") >= 0) != (self.margins("proposed") >= 0))
