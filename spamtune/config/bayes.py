"""The `bayes` section."""

from dataclasses import dataclass
from pathlib import Path

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Bayes:
    user: str | None = setting(None, "The account whose Bayes database production uses.")
    path: Path | None = setting(
        None,
        "Its `bayes_path`, where neither the site's files nor that account's home gives it, "
        "as with `spamd --virtual-config-dir`.",
    )
    teach: bool = setting(True, "Whether `apply` may teach that database the labelled mail.")
