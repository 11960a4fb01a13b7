"""One daemon to a state directory."""

import fcntl
import os
from contextlib import AbstractContextManager
from pathlib import Path

from spamtune.store.state import state_lock

LOCK_NAME = "daemon.lock"


def daemon_lock(state_dir: Path) -> AbstractContextManager[None]:
    busy = f"a daemon is already running on {state_dir}; stop it, or give another --state-dir"
    return state_lock(state_dir / LOCK_NAME, busy=busy)


def is_running(state_dir: Path) -> bool:
    try:
        descriptor = os.open(state_dir / LOCK_NAME, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
