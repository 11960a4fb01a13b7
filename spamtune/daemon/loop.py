"""The daemon's main loop, and what wakes it: its schedule and changes in directories.

An event only hastens a survey, so losing one loses nothing.
"""

import logging
import os
import pickle
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from math import inf
from queue import Empty, SimpleQueue

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from spamtune.config import Config, Daemon
from spamtune.daemon import jobs
from spamtune.daemon.jobs import TREE, Child, Findings
from spamtune.errors import NoProposalError, SpamtuneError
from spamtune.model import DaemonState
from spamtune.output import plain
from spamtune.store.database import DATABASE_NAME
from spamtune.store.results import load_daemon_state, save_daemon_state
from spamtune.store.state import mark_state_saved

# Each takes two threads and an inotify instance, of which a user has 128. The rest are polled.
MOST_WATCHED = 48

# Not the opening of a file, or a survey's own reading would call for the next survey.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileClosedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
]


class Watcher(events.FileSystemEventHandler):
    def __init__(self, on_change: Callable[[str, str], None]) -> None:
        """`on_change` gets a file's name and the kind of change, in another thread."""
        self._on_change = on_change
        self._directories: Mapping[str, Sequence[str]] = {}
        self._watches: dict[tuple[str, bool, int], ObservedWatch] = {}
        self._observer = Observer()
        self._observer.start()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for path in filter(None, map(os.fsdecode, (event.src_path, event.dest_path))):
            directory, name = os.path.split(path)
            globs = self._directories.get(directory, [TREE])
            if path in self._directories or any(fnmatch(name, glob) for glob in globs):
                self._on_change(name, event.event_type)

    def follow(self, directories: Mapping[str, Sequence[str]]) -> bool:
        """Watch these and no others, for names that match their globs. Says if any is new."""
        self._directories = directories
        wanted = []
        for path, globs in directories.items():
            with suppress(OSError):
                wanted.append((path, TREE in globs, os.stat(path).st_ino))
        del wanted[MOST_WATCHED:]
        # A directory that was removed and made again may have its old inode, but not its watch.
        alive = {
            e.watch for e in self._observer.emitters if e.is_alive() and e.should_keep_running()
        }
        for key, watch in list(self._watches.items()):
            if key not in wanted or watch not in alive:
                self._observer.unschedule(self._watches.pop(key))
        before = len(self._watches)
        for key in wanted:
            if key not in self._watches:
                with suppress(OSError):  # gone again, or over the kernel's limits
                    self._watches[key] = self._observer.schedule(
                        self, key[0], recursive=key[1], event_filter=_CHANGES
                    )
        return len(self._watches) > before

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()


log = logging.getLogger(__name__)


# --- When to look for changes and when to retune.
# Times come from a monotonic clock, so setting the date changes nothing. "Work" is a digest of
# everything that a retune depends on; one is due while that differs from the work last tuned.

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

    def retune_at_once(self) -> None:
        self._last_change = -inf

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


# --- The daemon: it only waits and decides. Mail and rules are read in its children.

LONGEST_JOB = 6 * 3600  # both kinds keep what they have done, so the next one gets further


class Service:
    def __init__(
        self,
        config: Config,
        reread_config: Callable[[], Config],
        tune_options: Sequence[str],
        on_state: Callable[[DaemonState], None],
    ) -> None:
        self._config = config
        self._reread_config = reread_config
        self._tune_options = tune_options
        self._on_state = on_state
        self._state = load_daemon_state(config.state_dir)
        self._saved_state: DaemonState | None = None
        self._schedule = Schedule(config.daemon, self._state.tuned)
        self._findings: Findings | None = None
        self._survey: Child | None = None
        self._retune: Child | None = None
        self._retuned_work = ""
        # Signal handlers and threads only put a call here; the main thread makes it.
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._has_heard = False
        self._is_stopping = False
        self._watcher = Watcher(self._hear)

    def run(self) -> None:
        signal.signal(signal.SIGHUP, lambda *_: self._calls.put(self._reload))
        for request in (signal.SIGTERM, signal.SIGINT):
            signal.signal(request, lambda *_: self._calls.put(self._stop))
        log.info("started; state is in %s", self._config.state_dir)
        self._publish()
        jobs.notify("READY=1")
        with closing(self._watcher):
            try:
                while not self._is_stopping:
                    self._step()
            finally:
                jobs.notify("STOPPING=1")
                self._cancel_jobs()
                self._publish()
        log.info("stopped")

    def _step(self) -> None:
        now = time.monotonic()
        for job in (self._survey, self._retune):
            if job and now >= job.started + LONGEST_JOB:
                job.cancel()
        if not self._survey and now >= self._next_survey():
            self._start_survey()
        deadlines = [job.started + LONGEST_JOB for job in (self._survey, self._retune) if job]
        wait = min([*deadlines, inf if self._survey else self._next_survey()]) - now
        ping = jobs.seconds_between_pings()
        if ping < inf:
            jobs.notify("WATCHDOG=1")
        try:
            call = self._calls.get(timeout=max(min(wait, ping), 0))
        except Empty:
            return
        call()

    def _next_survey(self) -> float:
        # A retune follows a survey that finds no change, since NFS tells of none by itself.
        return min(self._schedule.next_survey, inf if self._retune else self._schedule.next_retune)

    def _hear(self, name: str, change: str) -> None:
        # The database matters only when another command, such as `review`, has written to it.
        if name == DATABASE_NAME and (self._survey or self._retune or change != "modified"):
            return
        if not self._has_heard:
            self._has_heard = True
            self._calls.put(lambda: self._schedule.wake(time.monotonic()))

    def _start_survey(self) -> None:
        self._has_heard = False
        self._schedule.survey_started()
        done = partial(self._calls.put, self._end_survey)
        try:
            self._survey = Child(["spamtune.daemon.survey"], done, pickle.dumps(self._config))
        except OSError as error:
            self._survey_failed(f"cannot start a process: {error.strerror}")

    def _end_survey(self) -> None:
        survey = self._survey
        if not survey or survey.status is None:  # the call came from one that was cancelled
            return
        self._survey = None
        if survey.status:
            self._survey_failed(survey.failure)
            return
        self._take(Findings.from_json(survey.output))
        if not self._retune and survey.started >= self._schedule.next_retune:
            self._start_retune()
        self._publish()

    def _survey_failed(self, reason: str) -> None:
        log.warning("could not look at the folders: %s", reason)
        self._schedule.survey_ended(time.monotonic(), None)
        self._state = replace(self._state, survey_failure=reason)
        self._publish()

    def _take(self, found: Findings) -> None:
        now, last = time.monotonic(), self._findings
        if not last or found.labels != last.labels:
            log.info("labelled mail: %s ham, %s spam", f"{found.ham:,}", f"{found.spam:,}")
        if last and found.setup != last.setup:
            log.info("the rules or the config have changed")
            self._schedule.forget_failures()
        for note in found.notes:
            if not last or note not in last.notes:
                log.warning("%s", note)
        self._schedule.survey_ended(now, found.work)
        if not last and not self._state.tuned:
            self._schedule.retune_at_once()  # just set up, and the admin is waiting
        if self._watcher.follow(found.directories):
            self._schedule.wake(now)  # for what came before the watch did
        self._findings = found
        self._state = replace(
            self._state,
            survey_failure=None,
            notes=tuple(found.notes),
            fingerprint=found.fingerprint,
        )

    def _start_retune(self) -> None:
        log.info("retuning")
        self._retuned_work = self._schedule.work or ""
        self._schedule.retune_started()
        done = partial(self._calls.put, self._end_retune)
        try:
            self._retune = Child(["spamtune", "tune", *self._tune_options], done)
        except OSError as error:
            self._retune_failed(f"cannot start a process: {error.strerror}")

    def _end_retune(self) -> None:
        retune = self._retune
        if not retune or retune.status is None:
            return
        self._retune = None
        if retune.status in (0, NoProposalError.exit_status):
            result = (
                "no proposal" if retune.status else "a proposal is waiting; see `spamtune diff`"
            )
            log.info("retuned in %.0f s: %s", time.monotonic() - retune.started, result)
            self._schedule.retune_ended(self._retuned_work)
            self._state = replace(self._state, retune_failure=None)
            self._schedule.survey_at_once()  # to score live traffic under the proposal
        else:
            self._retune_failed(retune.failure)
        self._publish()

    def _retune_failed(self, reason: str) -> None:
        log.warning("the retune failed, and will be tried again: %s", reason)
        self._schedule.retune_failed(time.monotonic())
        self._state = replace(self._state, retune_failure=reason)

    def _reload(self) -> None:
        jobs.notify_reloading()
        try:
            config = self._reread_config()
            if config.state_dir != self._config.state_dir:
                raise SpamtuneError("a new state_dir needs a restart")
        except SpamtuneError as error:
            log.warning("keeping the old config: %s", error)
        else:
            if config != self._config:
                self._cancel_jobs()
            self._config, self._schedule.settings = config, config.daemon
            self._schedule.forget_failures()
            self._schedule.survey_at_once()
            log.info("reloaded the config")
        self._publish()
        jobs.notify("READY=1")

    def _stop(self) -> None:
        self._is_stopping = True

    def _cancel_jobs(self) -> None:
        for job in (self._survey, self._retune):
            if job:
                job.cancel()
        self._survey = self._retune = None

    def _publish(self) -> None:
        wait = self._schedule.next_retune - time.monotonic()
        state = self._state = replace(
            self._state,
            tuned=self._schedule.tuned,
            is_retuning=self._retune is not None,
            next_retune=None if wait == inf or self._retune else round(time.time() + max(wait, 0)),
        )
        if state == self._saved_state:
            return
        jobs.notify(f"STATUS={plain(state.activity)}")
        self._on_state(state)
        try:
            save_daemon_state(self._config.state_dir, state)
            self._saved_state = state
        except (SpamtuneError, OSError) as error:
            log.warning("%s", error)
            self._saved_state = None
        mark_state_saved(self._config.state_dir, self._saved_state is not None)
