"""Let the daemon's account read users' mail, through access control lists, and take that back.

Only that account gains, and only reading. `setfacl` would also revive entries that a mask hides,
and cannot put a plain mode back, so the lists are edited here. Root changes nothing in a
directory that another account controls: that is done with the owner's rights.
"""

import errno
import os
import pwd
import stat
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from spamtune.output import counted
from spamtune.privileges import read_as_owner
from spamtune.setup.detect import Tree

# --- One file's lists, as acl(5) describes them and Linux stores them.

_ACCESS, _DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
_VERSION, _ENTRY, _NO_ID = struct.pack("<I", 2), struct.Struct("<HHI"), 0xFFFFFFFF
_USER, _NAMED_GROUP = 2, 8
_OWNER, _GROUP, _MASK, _OTHERS = ((tag, _NO_ID) for tag in (1, 4, 16, 32))
_READ, _ENTER = 4, 1

Acl = dict[tuple[int, int], int]  # rights, by tag and id


def _read(path: str, kind: str) -> Acl | None:
    try:
        data = os.getxattr(path, kind, follow_symlinks=False)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.EOPNOTSUPP):
            return None
        raise
    return {(tag, who): rights for tag, rights, who in _ENTRY.iter_unpack(data[len(_VERSION) :])}


def _write(path: str, kind: str, acl: Acl) -> None:
    entries = (_ENTRY.pack(tag, rights, who) for (tag, who), rights in sorted(acl.items()))
    os.setxattr(path, kind, _VERSION + b"".join(entries), follow_symlinks=False)


def _with(acl: Acl, uid: int, rights: int) -> Acl:
    """The mask has to grow, so what it hid from the others is taken from them first."""
    mask = acl.get(_MASK, acl[_GROUP])
    clipped = {key: held if key in (_OWNER, _OTHERS) else held & mask for key, held in acl.items()}
    return clipped | {(_USER, uid): clipped.get((_USER, uid), 0) | rights, _MASK: mask | rights}


def _without(acl: Acl, uid: int) -> Acl:
    rest = {key: rights for key, rights in acl.items() if key != (_USER, uid)}
    if not any(tag in (_USER, _NAMED_GROUP) for tag, _ in rest):
        rest[_GROUP] &= rest.pop(_MASK)  # which leaves a plain mode
    return rest


def _grant(path: str, status: os.stat_result, uid: int, rights: int, *, inherited: bool) -> None:
    mode = status.st_mode
    if mode & rights == rights or status.st_uid == uid:
        return
    acl = _read(path, _ACCESS) or {_OWNER: mode >> 6 & 7, _GROUP: mode >> 3 & 7, _OTHERS: mode & 7}
    if acl.get((_USER, uid), 0) & acl.get(_MASK, 0) & rights != rights:
        _write(path, _ACCESS, _with(acl, uid, rights))
    if inherited and (_USER, uid) not in (default := _read(path, _DEFAULT) or {}):
        # This list takes the umask's place for new files.
        plain = {_OWNER: 7, _GROUP: acl[_GROUP] & acl.get(_MASK, 7), _OTHERS: 0}
        _write(path, _DEFAULT, _with(default or plain, uid, rights))


def _revoke(path: str, uid: int) -> None:
    for kind in (_ACCESS, _DEFAULT):
        if (acl := _read(path, kind)) and (_USER, uid) in acl:
            rest = _without(acl, uid)
            if kind == _DEFAULT and _MASK not in rest:
                os.removexattr(path, kind, follow_symlinks=False)
            else:
                _write(path, kind, rest)


# --- Whole mailboxes, and the way to them.

_LAST_RENEWAL = Path("/run/spamtune-access")  # its time; after a boot, all mail is looked at


@dataclass(frozen=True)
class _Pass:
    uid: int
    is_granting: bool
    since: float = 0  # the files of a directory that has not changed since then are passed over
    listed: frozenset[Path] = frozenset()  # directories in which a glob has to find names

    def on_the_way(self, directory: Path) -> None:
        if self.is_granting:
            rights = _ENTER | _READ * (directory in self.listed)
            _grant(str(directory), directory.lstat(), self.uid, rights, inherited=False)
        else:
            _revoke(str(directory), self.uid)

    def in_mailbox(self, path: str, status: os.stat_result, group: int | None) -> None:
        is_directory = stat.S_ISDIR(status.st_mode)
        if not self.is_granting:
            _revoke(path, self.uid)
        elif status.st_gid == group or status.st_mode & (stat.S_IRGRP | stat.S_IROTH):
            _grant(path, status, self.uid, _READ | _ENTER * is_directory, inherited=is_directory)
        else:
            # The mask shows as the group's rights. Dovecot would then try to give new files to
            # that group, and fail.
            raise OSError(errno.EPERM, "its group is not its owner's")


def grant(tree: Tree, account: str, patterns: Iterable[str], since: float = 0) -> list[str]:
    """Returns a note for the admin if some mail could not be opened."""
    uid = _uid(tree, account)
    failures = [] if uid is None else _run(tree, patterns, _Pass(uid, True, since))
    return [
        f"Could not let the daemon into {counted(len(failures), 'mailbox', 'mailboxes')}, such as "
        f"{first}. The manual's page on Dovecot has other ways."
        for first in failures[:1]
    ]


def renew(tree: Tree, account: str, patterns: Iterable[str]) -> list[str]:
    """Grant what has come since the last time that all went well."""
    stamp, started = tree.locate(_LAST_RENEWAL), time.time() - 1
    since = stamp.stat().st_mtime if stamp.exists() else 0
    notes = grant(tree, account, patterns, since if since <= started else 0)
    if not notes:
        tree.write(_LAST_RENEWAL, b"")
        os.utime(stamp, (started, started))
    return notes


def revoke(tree: Tree, account: str, patterns: Iterable[str]) -> list[str]:
    """Returns a note for the admin on each mailbox that stays open."""
    uid = _uid(tree, account)
    failures = [] if uid is None else _run(tree, patterns, _Pass(uid, False))
    mend = f"Run `setfacl -R -x u:{account}` on it."
    return [f"Could not take back the daemon's access to {each}. {mend}" for each in failures]


def _uid(tree: Tree, account: str) -> int | None:
    if tree.is_live:
        with suppress(KeyError):
            return pwd.getpwnam(account).pw_uid
    return next((each.uid for each in tree.accounts() if each.name == account), None)


def _run(tree: Tree, patterns: Iterable[str], work: _Pass) -> list[str]:
    top = tree.root.resolve()
    behind: dict[Path, list[Path]] = {}  # mailboxes, by the first step to them that is not root's
    found = [(pattern, Path(name)) for pattern in patterns for name in tree.matches(pattern)]
    listed = (top / directory for each in found for directory in _searched(*each))
    work = replace(work, listed=frozenset(Path(os.path.realpath(each)) for each in set(listed)))
    for mailbox in (top / name for _, name in found):
        steps = (step for step in (*reversed(mailbox.parents), mailbox) if top in step.parents)
        with suppress(OSError):
            gate = next((step for step in steps if step.lstat().st_uid or step.stat().st_uid), None)
            if gate and mailbox.resolve().is_relative_to(top):
                behind.setdefault(gate, []).append(mailbox)
    failures = []
    for gate, mailboxes in behind.items():
        try:
            for directory in _roots_own_way(gate, top):
                work.on_the_way(directory)
        except OSError as error:
            failures.append(f"{error.filename}: {error.strerror}")
        said = read_as_owner(gate, partial(_as_owner, mailboxes, work))
        failures += map(os.fsdecode, filter(None, said))
    return failures


def _searched(pattern: str, match: Path) -> Iterator[Path]:
    """The directories that were listed to find `match`."""
    parts = Path(pattern.lstrip("/")).parts
    for depth, name in enumerate(match.parts):
        if "**" in parts[: depth + 1] or parts[depth] != name:
            yield Path(*match.parts[:depth])


def _roots_own_way(gate: Path, top: Path) -> Iterator[Path]:
    """The directories above `gate`, as far as no other account could swap one for a link."""
    way = gate.parent.resolve() / gate.name if gate.lstat().st_uid else gate.resolve()
    for directory in reversed(way.parents):
        if top in directory.parents:
            if directory.lstat().st_uid:
                return
            yield directory


def _as_owner(mailboxes: list[Path], work: _Pass) -> Iterator[bytes]:
    """Yields each mailbox's first failure, and empty signs of life."""
    for mailbox in mailboxes:
        failures: list[str] = []
        try:
            real = mailbox.resolve()
            status = real.lstat()
            is_own_group = status.st_gid == os.getgid() or status.st_mode & stat.S_ISGID
            yield from _walk(
                str(real), status, status.st_gid if is_own_group else None, work, failures
            )
            for directory in {*real.parents, *(parent.resolve() for parent in mailbox.parents)}:
                if directory.lstat().st_uid == os.geteuid():
                    work.on_the_way(directory)
        except OSError as error:
            failures.append(f"{mailbox}: {error.strerror}")
        yield os.fsencode(failures[0] if failures else "")


def _walk(
    root: str, root_status: os.stat_result, group: int | None, work: _Pass, failures: list[str]
) -> Iterator[bytes]:
    work.in_mailbox(root, root_status, group)
    pending = [(root, root_status)] if stat.S_ISDIR(root_status.st_mode) else []
    while pending:
        directory, status = pending.pop()
        has_changed = status.st_ctime >= work.since
        if not has_changed and os.path.basename(directory) in ("cur", "new"):
            continue
        for number, entry in enumerate(_listing(directory, failures)):
            if number % 10_000 == 0:
                yield b""
            try:
                if entry.is_dir(follow_symlinks=False):
                    pending.append((entry.path, entry.stat(follow_symlinks=False)))
                elif not (has_changed and entry.is_file(follow_symlinks=False)):
                    continue
                work.in_mailbox(entry.path, entry.stat(follow_symlinks=False), group)
            except FileNotFoundError:
                continue  # moved meanwhile; the next pass finds it
            except OSError as error:
                failures.append(f"{entry.path}: {error.strerror}")


def _listing(directory: str, failures: list[str]) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except FileNotFoundError:
        return []
    except OSError as error:
        failures.append(f"{directory}: {error.strerror}")
        return []
