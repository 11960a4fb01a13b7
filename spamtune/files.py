"""Whole-file replacement and locks. Every file that spamtune writes goes through here."""

import fcntl
import glob
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from spamtune.errors import SpamtuneError

# Never .cf or .pre, or SpamAssassin would load a half-written file.
TEMPORARY_SUFFIX = ".spamtune-tmp"
_SCRATCH_PREFIX = "spamtune-mail-"
_REMOVALS = 10


@contextmanager
def replacing(
    path: Path, *, mode: int = 0o600, owner: tuple[int, int] | None = None
) -> Iterator[BinaryIO]:
    """Yield a file that takes `path`'s place when the block ends without an error.

    A crash leaves the old or the new content, whole, and at worst a file ending in
    TEMPORARY_SUFFIX, which the next write removes. A symlink at `path` is replaced, not followed.
    """
    if path.exists() and not path.is_file():
        raise SpamtuneError(f"cannot write {path}: it is not a plain file; name one")
    remove_leftovers(path.parent, path.name)
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}{TEMPORARY_SUFFIX}")
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "wb") as file:
            with suppress(OSError):  # a file system without locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield file
            file.flush()
            if owner:
                os.fchown(descriptor, *owner)
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
            os.replace(temporary, path)
        sync_directory(path.parent)
    except OSError as error:
        raise SpamtuneError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_atomically(
    path: Path, data: bytes, *, mode: int = 0o600, owner: tuple[int, int] | None = None
) -> None:
    with replacing(path, mode=mode, owner=owner) as file:
        file.write(data)


def remove_leftovers(directory: Path, name: str | None = None) -> None:
    """Remove what killed writers left of this file, or of any. A live writer holds a lock."""
    pattern = f".{glob.escape(name) if name else '*'}.{'[0-9a-f]' * 8}{TEMPORARY_SUFFIX}"
    for path in directory.glob(pattern):
        with suppress(OSError):
            if path.lstat().st_size:  # an empty one may be about to get its lock
                with _unless_locked(path):
                    path.unlink()


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """A private place for copies of mail. After a kill, the next one or `forget` removes it."""
    remove_abandoned_scratch()
    path = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield path
    finally:
        # A program that outlives an interrupted worker may add a file while this runs.
        for _ in range(_REMOVALS):
            shutil.rmtree(path, ignore_errors=True)
        os.close(descriptor)


def remove_abandoned_scratch() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            if any(path.iterdir()):
                with _unless_locked(path):
                    shutil.rmtree(path)


@contextmanager
def _unless_locked(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: Path, *, busy: str) -> Iterator[None]:
    """Hold an exclusive lock, or fail at once with `busy`. The kernel frees it on a kill."""
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SpamtuneError(busy) from None
        yield
    finally:
        os.close(descriptor)


def shipped_directory(name: str) -> Path:
    """Find `sa_rules` or `systemd`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


@cache
def code_digest(*packages: str) -> str:
    """A digest of spamtune's own source, so that no cached result outlives the code behind it.

    Name packages or modules, as "tune" or "scoring.metas", or none for the whole program.
    """
    root = Path(__file__).parent
    digest = hashlib.sha256()
    for name in packages or [""]:
        path = root.joinpath(*name.split("."))
        for source in sorted(path.rglob("*.py")) or [path.with_suffix(".py")]:
            digest.update(f"{source.relative_to(root)}\0".encode() + source.read_bytes())
    return digest.hexdigest()[:16]
