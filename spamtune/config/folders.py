"""The `folders` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Folders:
    ham: tuple[str, ...] = setting(
        (), "Directories, Maildirs or mailboxes of good mail; globs too."
    )
    spam: tuple[str, ...] = setting((), "The same for spam.")
