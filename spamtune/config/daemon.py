"""The `daemon` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Daemon:
    quiet_seconds: float = setting(120, "How long changes must pause before a retune.", least=0)
    longest_wait_seconds: float = setting(
        3600, "How long a retune is put off at most, when changes never pause.", least=0
    )
    poll_seconds: float = setting(
        300,
        "How often to look without being told of a change: for NFS, new folders that match a "
        "glob, and the plug-in's logs.",
        least=1,
        most=86_400,
    )
