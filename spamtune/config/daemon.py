"""The `daemon` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Daemon:
    quiet_seconds: float = setting(300, "How long changes must pause before a retune.", least=0)
