"""When to look for changes and when to retune.

Times come from a monotonic clock, so setting the date changes nothing. "Work" is a digest of
everything that a retune depends on; one is due while that differs from the work last tuned.
"""

from dataclasses import dataclass
from math import inf

from spamtune.config.daemon import Daemon

SECONDS_TO_SETTLE = 0.5  # after an event, for the rest of its burst
LONGEST_BACK_OFF = 6 * 3600
_SURVEYS_A_QUIET_SPELL = 10  # at most, however busy the folders are
_SHORTEST_BACK_OFF = 5


@dataclass
class Schedule:
    settings: Daemon
    tuned: str
    work: str | None = None  # as the last survey found it
    _surveyed: float = -inf
    _woken: float = inf
    _first_change: float = inf
    _last_change: float = -inf
    _failed_surveys: int = 0
    _failures: int = 0
    _next_try: float = -inf

    @property
    def next_survey(self) -> float:
        rested = self._surveyed + self.settings.quiet_seconds / _SURVEYS_A_QUIET_SPELL
        return min(self._surveyed + self.settings.poll_seconds, max(self._woken, rested))

    @property
    def next_retune(self) -> float:
        if self.work in (None, self.tuned):
            return inf
        quiet = self._last_change + self.settings.quiet_seconds
        overdue = self._first_change + self.settings.longest_wait_seconds
        return max(min(quiet, overdue), self._next_try)

    def wake(self, now: float) -> None:
        self._woken = min(self._woken, now + SECONDS_TO_SETTLE)

    def survey_at_once(self) -> None:
        self._surveyed = -inf

    def survey_started(self) -> None:
        self._woken = inf

    def survey_ended(self, now: float, work: str | None) -> None:
        """`work` is None where the survey failed, which also holds back a retune."""
        self._surveyed = now
        self._failed_surveys = 0 if work else self._failed_surveys + 1
        if self._failed_surveys:
            self._woken = min(self._woken, now + _pause(_SHORTEST_BACK_OFF, self._failed_surveys))
        if work != self.work:
            self.work, self._last_change = work, now
            self._first_change = inf if work == self.tuned else min(self._first_change, now)

    def retune_started(self) -> None:
        # Until it ends well, what is on disk may belong to neither the old work nor the new.
        self.tuned, self._first_change = "", inf

    def retune_ended(self, work: str) -> None:
        self.tuned = work
        self.forget_failures()

    def retune_failed(self, now: float) -> None:
        self._failures += 1
        first_pause = max(self.settings.quiet_seconds, _SHORTEST_BACK_OFF)
        self._next_try = now + _pause(first_pause, self._failures)
        self._first_change = min(self._first_change, now)

    def forget_failures(self) -> None:
        self._failures, self._next_try = 0, -inf


def _pause(first: float, failures: int) -> float:
    return min(first * (1 << min(failures - 1, 20)), LONGEST_BACK_OFF)
