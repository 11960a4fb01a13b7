"""Write `init`'s files and take them away again. A file that the admin has edited is left alone."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from spamtune.errors import SpamtuneError
from spamtune.files import write_atomically
from spamtune.setup.tree import Tree

RECORD = Path("/etc/spamtune/installed.json")


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    REMOVE = "remove"
    UNCHANGED = "unchanged"
    KEEP = "keep yours"


@dataclass(frozen=True)
class Record:
    """What `init` made. It is saved before the making, so a run that is cut short can be undone."""

    files: dict[str, list[str]] = field(default_factory=dict)  # digests of what it wrote there
    directories: list[str] = field(default_factory=list)


def read_record(tree: Tree) -> Record:
    try:
        return Record(**json.loads(tree.locate(RECORD).read_bytes()))
    except FileNotFoundError:
        return Record()
    except (ValueError, TypeError) as error:
        raise SpamtuneError(
            f"{tree.locate(RECORD)} is damaged; remove it and run `spamtune init` again"
        ) from error


def plan_install(tree: Tree, files: Mapping[Path, bytes]) -> dict[Path, Action]:
    record = read_record(tree)

    def action(path: Path, data: bytes) -> Action:
        present = _digest_of(tree, path)
        if present is None:
            return Action.CREATE
        if present == _digest(data):
            return Action.UNCHANGED
        return Action.UPDATE if present in record.files.get(str(path), ()) else Action.KEEP

    return {path: action(path, data) for path, data in files.items()}


def plan_undo(tree: Tree) -> dict[Path, Action]:
    return {
        Path(path): Action.REMOVE if present in digests else Action.KEEP
        for path, digests in reversed(read_record(tree).files.items())
        if (present := _digest_of(tree, Path(path)))
    }


def install(tree: Tree, files: Mapping[Path, bytes], folders: Iterable[Path]) -> None:
    """Write `files`, and note which of `folders` are about to be made."""
    record = read_record(tree)
    wanted = {*folders, RECORD.parent, *(path.parent for path in files)}
    missing = {d for path in wanted for d in (path, *path.parents) if not tree.locate(d).exists()}
    record.directories.extend(sorted(set(map(str, missing)) - set(record.directories)))
    for path, data in files.items():
        record.files[str(path)] = sorted({*record.files.get(str(path), ()), _digest(data)})
    if record != read_record(tree):
        files = {RECORD: json.dumps(vars(record), indent=1).encode(), **files}
    for path, data in files.items():
        make_directory(tree, path.parent)
        write_atomically(tree.locate_for_writing(path), data, mode=0o644)


def remove(tree: Tree, paths: Iterable[Path]) -> None:
    for path in paths:
        tree.locate_for_writing(path).unlink(missing_ok=True)


def forget(tree: Tree) -> list[Path]:
    """Remove the record and the empty directories. Returns those that still hold something."""
    directories = [Path(name) for name in read_record(tree).directories]
    remove(tree, [RECORD])
    for directory in sorted(directories, reverse=True):
        with suppress(OSError):
            tree.locate_for_writing(directory).rmdir()
    return [directory for directory in directories if tree.locate(directory).exists()]


def make_directory(tree: Tree, path: Path, mode: int = 0o755) -> None:
    """Whatever the umask, since other accounts must get through."""
    if not tree.locate(path).is_dir():
        if path != path.parent:
            make_directory(tree, path.parent)
            tree.locate_for_writing(path)
        tree.locate(path).mkdir()
        tree.locate(path).chmod(mode)


def _digest_of(tree: Tree, path: Path) -> str | None:
    located = tree.locate_for_writing(path)
    if located.is_symlink():  # such as a masked unit
        return "link"
    return _digest(located.read_bytes()) if located.exists() else None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
