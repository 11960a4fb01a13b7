"""The state directory: its files and its locks."""

import errno
import fcntl
import logging
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from spamtune.errors import SpamtuneError
from spamtune.files import locked, write_atomically

log = logging.getLogger(__name__)


# --- Files in the state directory, which may belong to the daemon's user while root is running.
# That user controls every name in it. So nothing here follows a link, and whatever root creates is
# given to the directory's owner, who would otherwise be locked out.


def make_state_dir(state_dir: Path) -> None:
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SpamtuneError(
            f"cannot make the state directory {state_dir}: {error.strerror}; "
            "name another with --state-dir"
        ) from error


def state_owner(state_dir: Path) -> tuple[int, int] | None:
    """The user and group to give new files to, if root is in another user's directory."""
    status = state_dir.stat()
    return (status.st_uid, status.st_gid) if os.geteuid() == 0 and status.st_uid != 0 else None


def read_state_file(path: Path, *, limit: int) -> bytes | None:
    """The file's content, or None if there is no such file."""
    try:
        descriptor = _open_plain_file(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    with open(descriptor, "rb") as file:
        if os.fstat(descriptor).st_size > limit:
            raise SpamtuneError(f"{path} is over {limit:,} bytes, so not spamtune's; remove it")
        return file.read(limit)


def write_state_file(path: Path, data: bytes) -> None:
    make_state_dir(path.parent)
    write_atomically(path, data, owner=state_owner(path.parent))


def touch_state_file(path: Path) -> None:
    """Make an empty private file unless there is one, which must then be a plain file."""
    make_state_dir(path.parent)
    # Closing a file drops this process's locks on it, so one that exists is never opened.
    if refuse_unless_plain(path):
        return
    descriptor = _open_plain_file(path, os.O_RDONLY | os.O_CREAT)
    try:
        if owner := state_owner(path.parent):
            os.fchown(descriptor, *owner)
    finally:
        os.close(descriptor)


def refuse_unless_plain(path: Path) -> bool:
    """Whether the file exists. A link, device or pipe is an error."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return False
    if not _is_plain(path, status):
        raise _not_plain(path)
    return True


@contextmanager
def state_lock(path: Path, *, busy: str) -> Iterator[None]:
    """`files.locked`, on a lock file that the directory's owner can use afterwards."""
    touch_state_file(path)
    with locked(path, busy=busy):
        yield


@contextmanager
def taking_turns(state_dir: Path) -> Iterator[None]:
    """Wait until no other process is changing which mail is stored. Not re-entrant."""
    descriptor = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("Waiting for another spamtune command to finish reading mail")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def as_state_owner(state_dir: Path) -> Iterator[None]:
    """Give up root's rights while a library opens files here by name."""
    owner = state_owner(state_dir)
    if owner is None:
        yield
        return
    group, groups = os.getegid(), os.getgroups()
    try:
        os.setgroups([])
        os.setegid(owner[1])
        os.seteuid(owner[0])
        if not os.path.exists(state_dir):  # an owner who cannot get here can plant nothing
            os.seteuid(0)
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)


@contextmanager
def handed_over(state_dir: Path) -> Iterator[None]:
    """If the block gives root's state directory to another user, its files go with it.

    They are opened beforehand, while the names are still root's.
    """
    is_roots = state_dir.is_dir() and state_dir.stat().st_uid == 0
    with ExitStack() as stack:
        paths = [p for p in state_dir.iterdir() if _is_plain(p, p.lstat())] if is_roots else []
        files = [stack.enter_context(path.open("rb")) for path in paths]
        yield
        if files and (owner := state_owner(state_dir)):
            for file in files:
                os.fchown(file.fileno(), *owner)


def _open_plain_file(path: Path, flags: int) -> int:
    try:
        descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise _not_plain(path) from error
        raise
    if not _is_plain(path, os.fstat(descriptor)):
        os.close(descriptor)
        raise _not_plain(path)
    return descriptor


def _is_plain(path: Path, status: os.stat_result) -> bool:
    # Snapshots make hard links too; only one to another user's file is a threat.
    borrowed = status.st_nlink > 1 and status.st_uid != path.parent.stat().st_uid
    return stat.S_ISREG(status.st_mode) and not borrowed


def _not_plain(path: Path) -> SpamtuneError:
    return SpamtuneError(f"{path} is a link or special file, which spamtune never makes; remove it")


# --- One daemon to a state directory.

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


# On a full disk the daemon cannot save word of it. Setting its lock file's time needs no room.


def mark_state_saved(state_dir: Path, is_saved: bool) -> None:
    with suppress(OSError):
        os.utime(state_dir / LOCK_NAME, None if is_saved else (0, 0), follow_symlinks=False)


def is_state_saved(state_dir: Path) -> bool:
    return (state_dir / LOCK_NAME).lstat().st_mtime != 0
