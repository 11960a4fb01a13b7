"""The `live` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting

LOG_DIRECTORY = "/var/spool/spamtune"  # the plug-in's default too


@dataclass(frozen=True)
class Live:
    logs: tuple[str, ...] = setting(
        (LOG_DIRECTORY, f"{LOG_DIRECTORY}/*"),
        "Directories of the plug-in's logs, one for each mail host; globs too.",
    )
    keep_days: float = setting(
        60, "How long a scan's record waits for its message to be labelled.", least=1
    )
    keep_scans: int = setting(
        100_000, "The most records of unlabelled mail to keep, at about 1 kB each.", least=1
    )
    trusted_hosts: tuple[str, ...] = setting(
        (), "Your mail hosts, as their verdict headers name them. No other's are believed."
    )
