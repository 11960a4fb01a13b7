"""Let root use files that another account controls, with that account's rights only."""

import multiprocessing
import os
import pwd
import subprocess
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from spamtune.errors import SpamtuneError

SECONDS_OF_SILENCE = 300
_LARGEST_ITEM = 256 << 20
_ITEM, _FAILURE, _END = b"i", b"f", b"e"


def _become(uid: int) -> None:
    """Give up root for good."""
    try:
        account = pwd.getpwuid(uid)
        gid, groups = account.pw_gid, os.getgrouplist(account.pw_name, account.pw_gid)
    except KeyError:
        gid, groups = uid, []
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)


def _become_owner_of(path: Path) -> None:
    """Under root, take on the account that owns `path`, or the link to it. Else do nothing."""
    if os.geteuid() == 0 and path.exists() and (uid := path.lstat().st_uid or path.stat().st_uid):
        _become(uid)


def _enter_sandbox_of(pid: int) -> None:
    """See the files that the process sees, with its account and groups."""
    process = Path(f"/proc/{pid}")
    rows = dict(row.partition(":")[::2] for row in (process / "status").read_text().splitlines())
    uids, gids, groups = (list(map(int, rows[name].split())) for name in ("Uid", "Gid", "Groups"))
    os.chroot(process / "root")
    os.chdir("/")
    os.setgroups(groups)
    os.setgid(gids[0])
    os.setuid(uids[0])


def is_readable_by(user: str | None, path: Path) -> bool:
    """Only root can ask for another account; anyone else gets the answer for their own."""
    if user is None or os.geteuid() != 0:
        return os.access(path, os.R_OK)
    uid = pwd.getpwnam(user).pw_uid
    return subprocess.run(["test", "-r", path], preexec_fn=lambda: _become(uid)).returncode == 0


def read_as_owner(
    directory: Path, produce: Callable[[], Iterable[bytes]], sandbox: int | None = None
) -> Iterator[bytes]:
    """Yield what `produce` yields in a child that runs as the directory's owner.

    Only bytes come back, never pickles, and a child that stalls is ended. The owner may be unable
    to read spamtune's code, so import what `produce` needs beforehand. `sandbox` is a process of
    the owner's, whose view of the files the child is to share.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(directory, produce, sandbox, sender))
    child.start()
    sender.close()
    try:
        while (frame := _receive(receiver, directory))[:1] == _ITEM:
            yield frame[1:]
        if frame != _END:
            raise SpamtuneError(frame[1:1000].decode(errors="replace"))
    finally:
        child.kill()
        child.join()
        receiver.close()


def _receive(receiver: Connection, directory: Path) -> bytes:
    try:
        if receiver.poll(SECONDS_OF_SILENCE):
            return receiver.recv_bytes(_LARGEST_ITEM)
    except (EOFError, OSError):
        pass
    raise SpamtuneError(f"reading {directory} stalled or broke off; run `spamtune doctor`")


def _serve(
    directory: Path, produce: Callable[[], Iterable[bytes]], sandbox: int | None, sender: Connection
) -> None:
    # Root's locks and pipes are not for this account.
    os.closerange(3, sender.fileno())
    os.closerange(sender.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    try:
        try:
            if sandbox:
                _enter_sandbox_of(sandbox)
            _become_owner_of(directory)
            for item in produce():
                sender.send_bytes(_ITEM + item)
            sender.send_bytes(_END)
        except SpamtuneError as error:
            sender.send_bytes(_FAILURE + os.fsencode(str(error)))
        except Exception as error:  # crafted files can raise anything
            sender.send_bytes(_FAILURE + os.fsencode(f"cannot read {directory}: {error}"))
    finally:
        os._exit(0)
