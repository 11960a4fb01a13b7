"""Hear of changes in directories. An event only hastens a survey, so losing one loses nothing."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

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
    def __init__(self, on_change: Callable[[Path, str], None]) -> None:
        self._on_change = on_change
        self._watches: dict[tuple[str, bool, int], ObservedWatch] = {}
        self._observer = Observer()
        self._observer.start()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._on_change(Path(os.fsdecode(event.src_path)), event.event_type)

    def follow(self, directories: Mapping[str, bool]) -> bool:
        """Watch these and no others; True means with subdirectories. Says if any watch is new."""
        wanted = []
        for path, is_tree in directories.items():
            with suppress(OSError):
                wanted.append((path, is_tree, os.stat(path).st_ino))
        del wanted[MOST_WATCHED:]
        # A directory that was removed and made again may have its old inode, but not its watch.
        alive = {e.watch for e in self._observer.emitters if e.should_keep_running()}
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
