"""How the service, a waiting proposal and the live scores are doing."""

import math
from dataclasses import dataclass

from spamtune.model.outcome import Errors

_ONE_SIDED_95 = 1.645


@dataclass(frozen=True)
class Shadow:
    """What the proposal would have done to recent live traffic."""

    proposal_created: int
    latest_scan: int  # seconds since 1970
    scans: int
    flagged: int  # by the live scores
    newly_flagged: int
    newly_delivered: int


@dataclass(frozen=True)
class Drift:
    """The live scores and the ones before them, on mail labelled since an apply."""

    entry: int  # that apply's number in the history
    live: Errors
    previous: Errors
    # Where only one of the two is wrong. Near-duplicates count once.
    only_live: Errors
    only_previous: Errors

    def shows_harm(self, ham_cost: float) -> bool:
        """Whether the live scores cost more, beyond chance and by two good messages' worth."""
        excess = self.only_live.cost(ham_cost) - self.only_previous.cost(ham_cost)
        variance = self.only_live.cost(ham_cost**2) + self.only_previous.cost(ham_cost**2)
        return excess > _ONE_SIDED_95 * math.sqrt(variance) and excess >= 2 * ham_cost


@dataclass(frozen=True)
class DaemonState:
    """What the daemon last knew. It outlives the daemon, so that a restart picks up its work."""

    tuned: str = ""  # a digest of what the last finished retune started from
    is_retuning: bool = False
    next_retune: int | None = None  # seconds since 1970; None with nothing to do
    retune_failure: str | None = None
    survey_failure: str | None = None
    notes: tuple[str, ...] = ()
    fingerprint: str = ""  # of the baseline at the last survey

    @property
    def activity(self) -> str:
        if self.is_retuning:
            return "retuning"
        if self.survey_failure:
            return f"cannot look at the folders: {self.survey_failure}"
        if self.retune_failure:
            return f"the last retune failed: {self.retune_failure}"
        return "watching" if self.next_retune is None else "waiting to retune"
