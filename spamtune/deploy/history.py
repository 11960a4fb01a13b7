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
from spamtune.files import write_atomically
from spamtune.model import Proposal, Tuning
from spamtune.siteconf import block
from spamtune.siteconf.site import overridden_edits, read_target
from spamtune.store.codec import decode, encode, to_plain
from spamtune.store.results import require_well_formed

DIRECTORY_NAME = "spamtune-history"
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Entry:
    number: int  # the order; the clock may jump
    action: Literal["apply", "teach", "rollback"]  # "teach" is an apply that left the file alone
    time: int
    file: str  # its name in the site directory
    before: Tuning | None  # None where there was no block
    after: Tuning | None
    existed: bool  # whether the file did, before
    digest: str  # of the file as it was left
    proposal_created: int | None = None
    undoes: int | None = None
    automatic: bool = False
    block_digest: str = ""  # of an apply's block, less its comments
    taught: int = 0  # by a "teach": the messages that were new to Bayes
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
    """The latest apply of scores that has not been rolled back."""
    return next((entry for entry in standing(history) if entry.action == "apply"), None)


def standing(history: Sequence[Entry]) -> list[Entry]:
    """The changes that have not been rolled back, latest first."""
    undone = {entry.undoes for entry in history}
    return [e for e in reversed(history) if e.action != "rollback" and e.number not in undone]


def block_trouble(config: Config, applied: Entry | None) -> str | None:
    """How the site's files now differ from what `applied` left, in words. Runs no SpamAssassin."""
    if applied is None or applied.after is None or pending_path(config).exists():
        return None
    path = config.site_dir / applied.file
    try:
        target = read_target(path)
        written = block.parse(target.parts, path, applied.after.required_score)
    except SpamtuneError as error:
        is_private = isinstance(error.__cause__, PermissionError)  # which says nothing of the block
        return None if is_private else f"Cannot check the live scores: {error}."
    if not target.parts.block:
        return (
            f"The scores of change {applied.number} are gone: {path} has lost spamtune's block. "
            "`spamtune apply` writes the latest proposal again. If another program rewrites that "
            "file, first set apply.file to zz_spamtune.cf."
        )
    if names := overridden_edits(target):
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
        return (
            f"Your edit of {', '.join(names[:_NAMES_SHOWN])}{more} has no effect, as spamtune's "
            f"block in {path} comes later. Move the line below `{block.END}`, or apply the next "
            "proposal, which keeps your value."
        )
    if applied.block_digest:
        is_same = block.directives_digest(target.parts) == applied.block_digest
    else:
        is_same = written.scores == applied.after.scores
    if not is_same or written.required_score != applied.after.required_score:
        return (
            f"spamtune's block in {path} was altered after change {applied.number}, so the live "
            "scores are not the measured ones. The next apply rewrites it; to keep a score of "
            f"your own, set it below `{block.END}`."
        )
    return None


def record(config: Config, entry: Entry) -> None:
    """Commit a change that leaves the file alone."""
    write_atomically(entry_path(config, entry.number), encode(entry), mode=0o644)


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
