"""Whole-file replacement and locks. Every file that spamtune writes goes through here."""

import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from spamtune.errors import SpamtuneError

# Never .cf or .pre, or SpamAssassin would load a half-written file.
TEMPORARY_SUFFIX = ".spamtune-tmp"


@contextmanager
def replacing(
    path: Path, *, mode: int = 0o600, owner: tuple[int, int] | None = None
) -> Iterator[BinaryIO]:
    """Yield a file that takes `path`'s place when the block ends without an error.

    A crash leaves the old or the new content, whole, and at worst a file ending in
    TEMPORARY_SUFFIX. A symlink at `path` is replaced, not followed.
    """
    if path.exists() and not path.is_file():
        raise SpamtuneError(f"cannot write {path}: it is not a plain file; name one")
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}{TEMPORARY_SUFFIX}")
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "wb") as file:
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
