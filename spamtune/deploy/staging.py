"""A stand-in for the site directory in which one file differs."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spamtune.deploy import sources
from spamtune.errors import SpamtuneError
from spamtune.files import TEMPORARY_SUFFIX, write_atomically

_ANYONE_MAY_ENTER = 0o755  # lint runs as the scanning user


@contextmanager
def staged(path: Path, data: bytes, *, under: Path | None = None) -> Iterator[Path]:
    """Yield a directory with `data` in place of `path`, and links to everything beside it.

    Errors raised inside name the real files.
    """
    site = Path(os.path.realpath(path.parent))
    with tempfile.TemporaryDirectory(TEMPORARY_SUFFIX, ".", under) as scratch:
        stage = Path(scratch)
        stage.chmod(_ANYONE_MAY_ENTER)
        if _climbs_out(site):
            for parent, name in zip(reversed(site.parents), site.parts[1:], strict=True):
                with suppress(PermissionError):
                    _link_entries(parent, stage, but=name)
                stage /= name
                stage.mkdir()
                stage.chmod(_ANYONE_MAY_ENTER)
        _link_entries(site, stage, but=path.name)
        _write_like(path, stage / path.name, data)
        try:
            yield stage
        except SpamtuneError as error:
            raise type(error)(str(error).replace(str(stage), str(path.parent))) from error


def _climbs_out(site: Path) -> bool:
    """Whether a relative `include` or `loadplugin` may need the directories above."""
    files = [*sources.config_files(site, ".pre"), *sources.config_files(site)]
    return any(b"../" in text for _, text in sources.texts(files))


def _link_entries(source: Path, stage: Path, *, but: str) -> None:
    for entry in source.iterdir():
        if entry.name != but:
            (stage / entry.name).symlink_to(entry)


def _write_like(original: Path, copy: Path, data: bytes) -> None:
    """The file may hold passwords, so no one may read the copy who cannot read the original."""
    if not original.exists():
        write_atomically(copy, data, mode=0o644)
    elif os.geteuid() == 0:
        old = original.stat()
        write_atomically(copy, data, mode=stat.S_IMODE(old.st_mode), owner=(old.st_uid, old.st_gid))
    else:
        write_atomically(copy, data)
