"""The `scan` section."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from spamtune.config.setting import setting


@dataclass(frozen=True)
class Scan:
    engine: Literal["auto", "spamassassin", "native"] = setting("auto", "What runs the rules.")
    jobs: int | None = setting(None, "Worker processes; by default one for each core.", least=1)
    rules_dir: Path | None = setting(None, "Rules to use in place of the installed ones.")
