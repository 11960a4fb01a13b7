"""The `apply` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Apply:
    file: str = setting("local.cf", "The file in `site_dir` that holds the block.")
