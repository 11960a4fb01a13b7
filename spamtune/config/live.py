"""The `live` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Live:
    trusted_hosts: tuple[str, ...] = setting((), "Hosts whose verdict headers are believed.")
