"""Hear of changes in directories. An event only hastens a survey, so losing one loses nothing."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from spamtune.daemon.jobs import TREE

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
