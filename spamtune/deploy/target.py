"""The admin's file that holds the block."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spamtune.config.schema import Config
from spamtune.deploy import block
from spamtune.errors import SpamtuneError, UsageError
from spamtune.files import replacing, sync_directory

LARGEST_FILE = 16 << 20
_NEW_FILE_MODE = 0o644  # the scanning user must be able to read it


@dataclass(frozen=True)
class Target:
    path: Path
    data: bytes | None  # None where there is no such file

    @property
    def parts(self) -> block.Parts:
        return block.split(self.data or b"", self.path)


def target_path(config: Config) -> Path:
    name = config.apply.file
    if "/" in name or not name.endswith(".cf"):
        raise UsageError(
            f"apply.file is {name!r} but must name a .cf file in site_dir, such as zz_spamtune.cf"
        )
    if not config.site_dir.is_dir():
        raise SpamtuneError(
            f"there is no SpamAssassin site directory at {config.site_dir}; "
            "install SpamAssassin, or name the directory with --site-dir"
        )
    return config.site_dir / name


def read_target(path: Path) -> Target:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise SpamtuneError(f"{path} is not a plain file; name another one in apply.file")
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        return Target(path, None)
    except OSError as error:
        raise SpamtuneError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > LARGEST_FILE:
        raise SpamtuneError(
            f"{path} is over {LARGEST_FILE >> 20} MB; give spamtune its own file in apply.file"
        )
    return Target(path, data)


def install(path: Path, data: bytes | None) -> None:
    """Replace or remove the file in one step, keeping its symlink, owner, mode and labels."""
    real = Path(os.path.realpath(path))
    if data is None:
        real.unlink(missing_ok=True)
        sync_directory(real.parent)
    elif not real.exists():
        with replacing(real, mode=_NEW_FILE_MODE) as file:
            file.write(data)
    else:
        old = real.stat()
        owner = (old.st_uid, old.st_gid)
        with replacing(real, mode=stat.S_IMODE(old.st_mode), owner=owner) as file:
            file.write(data)
            _copy_attributes(real, file.fileno())


def _copy_attributes(source: Path, descriptor: int) -> None:
    """SELinux labels and ACLs, on systems and file systems that have them."""
    with suppress(OSError, AttributeError):
        for name in os.listxattr(source):
            with suppress(OSError):
                os.setxattr(descriptor, name, os.getxattr(source, name))
