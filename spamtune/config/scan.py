"""The `scan` section."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Cluster:
    scheduler: str | None = setting(
        None, "A Dask scheduler, such as `tls://host:8786`. Mail travels to its workers."
    )
    tls_ca_file: Path | None = setting(None, "The authority that signed the cluster's keys.")
    tls_cert: Path | None = setting(None, "This client's certificate.")
    tls_key: Path | None = setting(None, "Its key, if the certificate's file does not hold it.")


@dataclass(frozen=True)
class Scan:
    engine: Literal["auto", "spamassassin", "native"] = setting("auto", "What runs the rules.")
    jobs: int | None = setting(None, "Worker processes; by default one for each core.", least=1)
    rules_dir: Path | None = setting(None, "Rules to use in place of the installed ones.")
    timeout: float = setting(
        60, "Seconds that one message may take. A slower one is left out.", least=1, most=3600
    )
    cluster: Cluster = setting(Cluster(), "Other machines to work on.")
