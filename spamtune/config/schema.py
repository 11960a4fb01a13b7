"""Every config key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from spamtune.config.apply import Apply
from spamtune.config.bayes import Bayes
from spamtune.config.daemon import Daemon
from spamtune.config.folders import Folders
from spamtune.config.live import Live
from spamtune.config.network import Network
from spamtune.config.scan import Scan
from spamtune.config.setting import setting


@dataclass(frozen=True)
class Config:
    folders: Folders = setting(Folders(), "Where labelled mail is found.")
    site_dir: Path = setting(Path("/etc/spamassassin"), "SpamAssassin's site configuration.")
    state_dir: Path = setting(
        Path("/var/lib/spamtune"),
        "Where spamtune keeps mail, hits and proposals. For a user who is not root and has no "
        "config file, `~/.local/state/spamtune`.",
    )
    algorithm: str = setting("auto", "The optimiser.")
    ham_cost: float = setting(
        9, "How many missed spams one lost good message is worth.", least=0.01, most=10_000
    )
    max_fp_rate: float | None = setting(
        None, "A hard limit on the share of good mail lost, such as 0.001.", least=0, most=1
    )
    score_set: Literal["auto", 0, 1, 2, 3] = setting("auto", "The score set to tune.")
    seed: int = setting(0, "The same seed and mail give the same scores.", least=0)
    pinned: tuple[str, ...] = setting((), "Rules whose scores never change; `*` is a wildcard.")
    generated_rules: bool = setting(True, "Whether to add `SPAMTUNE_*` bands and metas.")
    required_score_range: tuple[float, ...] = setting(
        (),
        "The lowest and highest `required_score` to try. By default, from yours to two above.",
        least=1,
        most=50,
    )
    outside_thresholds: tuple[float, ...] = setting(
        (), "Scores at which something else flags mail: amavis, Exim, user preferences."
    )
    reject_levels: tuple[float, ...] = setting(
        (), "Scores at which mail is rejected or discarded. No more good mail may reach one."
    )
    scan: Scan = setting(Scan(), "How rules are run on labelled mail.")
    network: Network = setting(Network(), "Network rules in spamtune's own engine.")
    bayes: Bayes = setting(Bayes(), "Production's Bayes database.")
    live: Live = setting(Live(), "Hits recorded at delivery.")
    daemon: Daemon = setting(Daemon(), "The service.")
    apply: Apply = setting(Apply(), "How scores go live.")
