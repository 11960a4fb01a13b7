"""The `bayes` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Bayes:
    user: str | None = setting(None, "The account whose Bayes database production uses.")
    teach: bool = setting(True, "Whether `apply` may teach that database the labelled mail.")
