"""Remember an answer of SpamAssassin's for as long as the files behind it stay the same.

Only files that the caller owns, in a directory that it owns, are believed. So root never
reads, or writes, in a state directory that belongs to the daemon.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spamtune.errors import SpamtuneError
from spamtune.files import write_atomically
from spamtune.spamassassin.helper import pack, unpack


def recall(memo: Path, question: str) -> bytes | None:
    """The answer that `remember` was given, if the question and its sources are unchanged."""
    try:
        if not _is_ours(memo.parent.stat()):
            return None
        with open(os.open(memo, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if not _is_ours(os.fstat(file.fileno())):
                return None
            stamp, answer, *sources = unpack(file.read())
    except (OSError, ValueError):
        return None
    return answer if stamp == _stamp(question, answer, sources) else None


def remember(memo: Path, question: str, answer: bytes, sources: list[str], asked: float) -> None:
    """Keep `answer`, unless a source has changed since the time that it was `asked` for."""
    paths = [os.fsencode(source) for source in sources]
    stamp = _stamp(question, answer, paths)
    with suppress(OSError, SpamtuneError):  # without a memo the next run is only slower
        touched = (path for source in paths for path in _files(source) if os.path.exists(path))
        if _is_ours(memo.parent.stat()) and all(os.stat(p).st_ctime <= asked for p in touched):
            write_atomically(memo, pack([stamp, answer, *paths]))


def _is_ours(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _stamp(question: str, answer: bytes, sources: list[bytes]) -> bytes:
    stamp = hashlib.sha256(pack([question.encode(), answer]))
    for source in sources:
        for path in _files(source):
            stamp.update(pack([path, _content(path)]))
    return stamp.digest()


def _files(source: bytes) -> Iterator[bytes]:
    yield source
    with suppress(OSError):
        names = (n for n in os.listdir(source) if n.lower().endswith((b".cf", b".pre", b".pm")))
        yield from (os.path.join(source, name) for name in sorted(names))


def _content(path: bytes) -> bytes:
    try:
        with open(path, "rb") as file:
            return b"+" + file.read()
    except OSError as error:
        return b"%d" % (error.errno or 0)
