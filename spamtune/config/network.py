"""The `network` section."""

from dataclasses import dataclass

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Network:
    enabled: bool = setting(
        False,
        "Run network rules on freshly delivered mail that has no hits recorded at delivery. "
        "This sends relay addresses and host names from the mail to DNS.",
    )
    fresh_hours: float = setting(
        6, "Older mail is never looked up: the lists have changed since.", least=0.1, most=48
    )
    queries_per_second: float = setting(20, "The most DNS queries to send.", least=0.1, most=1000)
    timeout: float = setting(5, "Seconds to wait for one answer.", least=0.1, most=60)
