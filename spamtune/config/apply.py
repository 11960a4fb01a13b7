"""The `apply` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Apply:
    file: str = setting("local.cf", "The file in `site_dir` that holds the block.")
    reload_command: str | None = setting(
        None,
        "A shell command that makes the scanner load its configuration. By default, the "
        "services that use `site_dir` are found and reloaded.",
    )
    probe: str | None = setting(
        None,
        "Where spamd must answer after a reload: `host:port` or a socket's path. By default, "
        "where the running spamd listens.",
    )
    reload_seconds: float = setting(
        120, "How long a reload may take before the old file is put back.", least=1, most=3600
    )
    auto_hours: float = setting(
        72, "The shortest time between a change and the next `apply --auto`.", least=1
    )
