"""Every config key. Validation and the reference are both made from these declarations."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from spamtune.errors import UsageError
from spamtune.model import Location, is_address

Value = TypeVar("Value")


def setting(
    default: Value, about: str, *, least: float | None = None, most: float | None = None
) -> Value:
    """A dataclass field with its description and, for numbers, its range.

    Its annotation may be bool, int, float, str, Path, a Literal, `tuple[X, ...]`, a union of
    these (None included), or another frozen dataclass of settings.
    """
    metadata: dict[str, Any] = {"about": about, "least": least, "most": most}
    return field(default=default, metadata=metadata)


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


@dataclass(frozen=True)
class Bayes:
    user: str | None = setting(None, "The account whose Bayes database the scanner uses.")
    path: Path | None = setting(
        None,
        "Its `bayes_path`, where neither the site's files nor that account's home gives it, "
        "as with `spamd --virtual-config-dir`.",
    )
    teach: bool = setting(True, "Whether `apply` may teach that database the labelled mail.")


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


@dataclass(frozen=True)
class Imap:
    password_file: Path | None = setting(
        None,
        "A private file that holds the password, or a directory of such files named by account. "
        "By default, the password is in $SPAMTUNE_IMAP_PASSWORD.",
    )
    master_user: str | None = setting(None, "Log in to every account as this Dovecot master user.")
    users_file: Path | None = setting(None, "The accounts that `imaps://*@host` means, one a line.")
    ca_file: Path | None = setting(None, "The server's authority, in place of the system's list.")


@dataclass(frozen=True)
class Folders:
    ham: tuple[Path, ...] = setting(
        (), "Directories, Maildirs or mailboxes of good mail; globs too."
    )
    spam: tuple[Path, ...] = setting((), "The same for spam.")
    ham_reports: tuple[Path, ...] = setting(
        (), "Folders of messages that each carry good mail as attachments."
    )
    spam_reports: tuple[Path, ...] = setting((), "The same for spam.")
    mailboxes: tuple[Location, ...] = setting(
        (), "Users' whole mailboxes, unsorted: Maildirs, mbox trees, globs or IMAP addresses."
    )
    fair_sample: bool = setting(
        False,
        "Your word that this mail holds every kind of good mail that the site gets. "
        "Without it, the scores are held back so that other kinds fare no worse.",
    )
    retention_days: float = setting(
        180, "How long a message is kept and used after it has left the folders.", least=1
    )
    fresh_days: float = setting(
        3, "How long unread mail in a mailbox waits before it is used.", least=0, most=365
    )
    sample_size: int = setting(12_000, "About the most messages to use from mailboxes.", least=100)
    imap: Imap = setting(Imap(), "How to log in to the mailboxes that are IMAP addresses.")

    def __post_init__(self) -> None:
        if any(is_address(each) and re.search("://.*:.*@", each) for each in self.mailboxes):
            raise UsageError(
                "a mailbox's address must not hold a password; write imaps://USER@HOST, and name "
                "a private file in folders.imap.password_file"
            )

    @property
    def patterns(self) -> tuple[Path, ...]:
        """All that lies on this machine."""
        local = (Path(mailbox) for mailbox in self.mailboxes if not is_address(mailbox))
        return (*self.ham, *self.spam, *self.ham_reports, *self.spam_reports, *local)

    @property
    def names_mail(self) -> bool:
        return bool(self.patterns or self.mailboxes)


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


@dataclass(frozen=True)
class Notices:
    to: tuple[str, ...] = setting(("root",), "Who gets them. `[]` turns them off.")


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
    host_threshold: float | None = setting(
        None,
        "The score at which mail is really flagged, where that is not `required_score`: under "
        "MailScanner, MIMEDefang or an Exim ACL. The plug-in reports amavis's.",
        least=0.1,
        most=1000,
    )
    outside_thresholds: tuple[float, ...] = setting(
        (), "Scores at which something else flags mail: amavis, Exim, user preferences."
    )
    reject_levels: tuple[float, ...] = setting(
        (), "Scores at which mail is rejected or discarded. No more good mail may reach one."
    )
    scan: Scan = setting(Scan(), "How rules are run on labelled mail.")
    network: Network = setting(Network(), "Network rules in spamtune's own engine.")
    bayes: Bayes = setting(Bayes(), "The scanner's Bayes database.")
    live: Live = setting(Live(), "Hits recorded at delivery.")
    daemon: Daemon = setting(Daemon(), "The service.")
    apply: Apply = setting(Apply(), "How scores go live.")
    notices: Notices = setting(Notices(), "Mail to the admin, through the local sendmail.")
