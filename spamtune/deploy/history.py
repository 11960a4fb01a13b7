"""The numbered record of changes, with a copy of the file from before each.

It lives in the site directory, where only whoever may edit the configuration can write, and
where SpamAssassin loads nothing from a subdirectory. Anyone may read the entries. The copies may
hold passwords, so they are private.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from spamtune.config import Config
from spamtune.errors import SpamtuneError
from spamtune.model import Proposal, Tuning
from spamtune.store.codec import decode, to_plain
from spamtune.store.proposal import require_well_formed

DIRECTORY_NAME = "spamtune-history"


@dataclass(frozen=True)
class Entry:
    number: int  # the order; the clock may jump
    action: Literal["apply", "rollback"]
    time: int
    file: str  # its name in the site directory
    before: Tuning | None  # None where there was no block
    after: Tuning | None
    existed: bool  # whether the file did, before
    digest: str  # of the file as it was left
    proposal_created: int | None = None
    undoes: int | None = None
    automatic: bool = False
    digest_before: str | None = None  # of the checkpoint; format 1 has none
    teaches: bool = False


def directory(config: Config) -> Path:
    return config.site_dir / DIRECTORY_NAME


def entry_path(config: Config, number: int) -> Path:
    return directory(config) / f"{number:06d}.json"


def checkpoint_path(config: Config, number: int) -> Path:
    return directory(config) / f"{number:06d}.before"


def pending_path(config: Config) -> Path:
    """Holds the entry of a change that has begun. Renaming it to `entry_path` commits it."""
    return directory(config) / "pending.json"


def entries(config: Config) -> list[Entry]:
    """Every finished change, oldest first."""
    found = map(read_entry, directory(config).glob("[0-9]*.json"))
    return sorted(found, key=lambda entry: entry.number)


def in_force(history: Sequence[Entry]) -> Entry | None:
    """The latest apply that has not been rolled back."""
    undone = {entry.undoes for entry in history}
    standing = (e for e in reversed(history) if e.action == "apply" and e.number not in undone)
    return next(standing, None)


def find(history: Sequence[Entry], proposal: Proposal) -> Entry | None:
    """The latest apply of this proposal, whether or not it still stands."""
    return next(
        (
            entry
            for entry in reversed(history)
            if entry.proposal_created == proposal.created and entry.after == proposal.tuning
        ),
        None,
    )


def entry_to_json(entry: Entry) -> dict[str, Any]:
    return dict(to_plain(entry))


def read_entry(path: Path) -> Entry:
    try:
        entry = decode(path.read_bytes(), Entry)
        for tuning in filter(None, (entry.before, entry.after)):
            require_well_formed(tuning)
    except ValueError as error:
        raise SpamtuneError(
            f"{path} is damaged; restore it from a backup, or move it away to forget that change"
        ) from error
    return entry
