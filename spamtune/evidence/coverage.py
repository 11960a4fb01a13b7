"""Notice when hits were recorded for one kind of mail and not the other.

A host that marks only mail above some score leaves out the plainly good mail and the missed spam.
Scores fitted to what remains would be fitted to that choice.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from spamtune.model.mail import Label, Mail

_LEAST_RATIO = 2 / 3  # of one label's coverage to the other's
_NEARLY_ALL = 0.95
_STRAYS = 20  # one in this many recorded dates, at either end, does not stretch the period
_FROM_INSIDE = frozenset({"ALL_TRUSTED", "NO_RELAYS"})


@dataclass(frozen=True)
class Coverage:
    """The share of each label's mail that has a record, in the period that records cover."""

    ham: float
    spam: float

    @property
    def is_even(self) -> bool:
        return min(self.ham, self.spam) >= _LEAST_RATIO * max(self.ham, self.spam)

    @property
    def is_nearly_full(self) -> bool:
        return min(self.ham, self.spam) >= _NEARLY_ALL

    def __str__(self) -> str:
        return f"{self.ham:.0%} of the good mail and {self.spam:.0%} of the spam from that time"


def coverage(
    mail: Sequence[Mail], recorded: Collection[str], rescanned: Mapping[str, Collection[str]]
) -> Coverage:
    """Mail from inside the site need not have passed the filter, and is not held against it."""
    dates = sorted(m.received for m in mail if m.key in recorded and m.received is not None)
    usual = dates[len(dates) // _STRAYS : len(dates) - len(dates) // _STRAYS]
    expected = [
        m for m in mail if m.key in recorded or _FROM_INSIDE.isdisjoint(rescanned.get(m.key, ()))
    ]

    def share(label: Label) -> float:
        # With none of one label there is nothing to compare.
        labelled = [m for m in expected if m.label == label] or expected
        in_period = [
            m
            for m in labelled
            if m.received is None or not usual or usual[0] <= m.received <= usual[-1]
        ]
        counted = in_period or labelled
        return sum(m.key in recorded for m in counted) / len(counted)

    return Coverage(share(Label.HAM), share(Label.SPAM))
