"""The mail or logs that a command was given."""

from dataclasses import dataclass
from pathlib import Path

from spamtune.errors import UsageError


@dataclass(frozen=True)
class Inputs:
    """All empty means the site's own labelled mail."""

    ham: tuple[Path, ...] = ()
    spam: tuple[Path, ...] = ()
    ham_logs: tuple[Path, ...] = ()
    spam_logs: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if self.has_mail and self.has_logs:
            raise UsageError("give mail (--ham, --spam) or logs (--ham-log, --spam-log), not both")

    @property
    def has_mail(self) -> bool:
        return bool(self.ham or self.spam)

    @property
    def has_logs(self) -> bool:
        return bool(self.ham_logs or self.spam_logs)
