"""The `network` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Network:
    enabled: bool = setting(False, "Run network rules on freshly delivered mail.")
