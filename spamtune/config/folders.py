"""The `folders` section."""

from dataclasses import dataclass
from pathlib import Path

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Folders:
    ham: tuple[Path, ...] = setting(
        (), "Directories, Maildirs or mailboxes of good mail; globs too."
    )
    spam: tuple[Path, ...] = setting((), "The same for spam.")
    ham_reports: tuple[Path, ...] = setting(
        (), "Folders of messages that each carry good mail as attachments."
    )
    spam_reports: tuple[Path, ...] = setting((), "The same for spam.")
    retention_days: float = setting(
        180, "How long a message is kept and used after it has left the folders.", least=1
    )

    @property
    def patterns(self) -> tuple[Path, ...]:
        return (*self.ham, *self.spam, *self.ham_reports, *self.spam_reports)
