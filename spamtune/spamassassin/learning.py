"""Teach and read production's Bayes database, as the account that it belongs to."""

import os
import pwd
import re
import socket
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from spamtune.config import Config
from spamtune.errors import SpamtuneError, UsageError
from spamtune.model import BayesTokens, Label, RuleSet
from spamtune.spamassassin.helper import NO_GLOBAL_STATE, Helper, HelperError, rule_directories
from spamtune.spamassassin.resolved import digest
from spamtune.spamassassin.site import resolve

BACKUP_SOCKET = "/run/spamtune-bayes.socket"  # as in systemd/spamtune-bayes.socket

_EMPTY = b"v\t3\tdb_version\nv\t0\tnum_spam\nv\t0\tnum_nonspam\n"
_UNKNOWN = (
    "cannot tell which Bayes database the scanner uses, and root's own is seldom the one; "
    "set bayes.user in the config file to the account that scans mail"
)
_IN_HOME = re.compile(r"^(?:__userstate__|~/\.spamassassin)(?=/)")
_SECONDS_FOR_A_WHOLE_DATABASE = 3600
_SECONDS_TO_CLOSE_A_DATABASE = 60
_TOTAL = re.compile(rb"^v\t(\d+)\tnum_(spam|nonspam)$", re.MULTILINE)
_TOKEN = re.compile(rb"^t\t(\d+)\t(\d+)\t(\d+)\t([0-9a-f]{10})$", re.MULTILINE)
_SEEN = re.compile(rb"^s\t([hs])\t(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Backup:
    """A database's content, as `sa-learn --backup` gives it."""

    ham_messages: int = 0
    spam_messages: int = 0
    hashes: bytes = b""  # of the tokens, end to end
    ham_counts: Sequence[int] = ()  # for each token
    spam_counts: Sequence[int] = ()
    seen: Mapping[bytes, Label] = field(default_factory=dict)  # by the id that each was filed under
    last_used: Sequence[int] = ()  # for each token, in seconds since 1970


@dataclass(frozen=True)
class Database:
    store: Literal["files", "sql", "redis"]
    name: str  # the files' prefix, or the user in SQL. Redis has one database for everyone.


def find_database(config: Config, rules: RuleSet) -> Database | None:
    """The one that the settings name; None by default, where each account has its own."""
    settings, user = rules.settings, config.bayes.user
    module = settings.get("bayes_store_module", "")
    if "Redis" in module:
        return Database("redis", "")
    if "SQL" in module:
        name = settings.get("bayes_sql_override_username") or user
        return Database("sql", name) if name else None
    prefix = str(config.bayes.path or settings.get("bayes_path", ""))
    if user and not prefix.startswith("/"):
        prefix = os.path.expanduser(
            re.sub("^~/", f"~{user}/", _IN_HOME.sub("~/.spamassassin", prefix))
        )
    elif not prefix.startswith("/"):
        return None
    return Database("files", os.path.normpath(prefix))


def learn(config: Config, messages: Iterable[tuple[Label, bytes]]) -> int:
    """Teach production's database, and return how many of the messages were news to it."""
    database = find_database(config, resolve(config, fresh=True).rules)
    if os.geteuid() == 0 and not database:
        raise UsageError(_UNKNOWN)
    try:
        with _open(config, database, _user(config, database), rule_directories(config)) as helper:
            learned = sum(
                int(helper.ask("learn", message, "1" if label is Label.SPAM else "0")[0])
                for label, message in messages
            )
            helper.ask("sync", seconds=_SECONDS_FOR_A_WHOLE_DATABASE)
    except HelperError as error:
        raise SpamtuneError(f"cannot teach Bayes: {error}") from None
    return learned


def read_backup(config: Config, only: Sequence[BayesTokens] = ()) -> Backup | None:
    """Production's database, which may be empty. None if it is unknown or cannot be read.

    Much quicker with `only`: the first message's token counts, and which of them all it has seen.
    """
    database = find_database(config, resolve(config).rules)
    text = database and (_ask_for_backup(config, database) or _read(config, database, only))
    return _parse_backup(text) if text else None


def backup_text(config: Config) -> bytes:
    """What `sa-learn --backup` prints, and a last line that says of which database."""
    database = find_database(config, resolve(config).rules)
    if not database:
        raise UsageError(_UNKNOWN)
    if not (text := _read(config, database, ())):
        raise SpamtuneError("cannot read the Bayes database; run `sudo spamtune doctor`")
    return text + _last_line(config, database)


def _last_line(config: Config, database: Database) -> bytes:
    return b"# end of %s\n" % digest(os.path.realpath(config.site_dir), database).encode()


def _ask_for_backup(config: Config, database: Database) -> bytes | None:
    """From the service that runs `backup_text` for the daemon, if it means the same database."""
    if os.geteuid() == 0:
        return None
    with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
        connection.settimeout(_SECONDS_FOR_A_WHOLE_DATABASE)
        connection.connect(BACKUP_SOCKET)
        with connection.makefile("rb") as reply:
            text = reply.read()
        return text if text.endswith(_last_line(config, database)) else None
    return None


def _read(config: Config, database: Database, only: Sequence[BayesTokens]) -> bytes | None:
    if database.store == "files" and _is_absent(database.name):
        return _EMPTY
    # The rules have no say in where the database is, and are slow to load.
    options = rule_directories(config) | {"rules_filename": os.devnull}
    user = _user(config, database) if os.geteuid() == 0 else None
    try:
        # Merely opening it would otherwise merge a long journal into it.
        with _open(config, database, user, options, "bayes_journal_max_size 0") as helper:
            if only:
                ids = (name for each in only for name in (each.learned_as, each.message_id))
                reply = helper.ask("look_up", only[0].hashes, *ids)
            else:
                reply = helper.ask("backup", seconds=_SECONDS_FOR_A_WHOLE_DATABASE)
    except HelperError:
        return None
    return (reply[0] or _EMPTY) if reply else None


def _is_absent(prefix: str) -> bool:
    """Not merely hidden from this account."""
    for suffix in ("_toks", "_toks.pag"):
        try:
            os.stat(prefix + suffix)
        except FileNotFoundError:
            continue
        except OSError:
            pass
        return False
    return prefix.startswith("/")


def _open(
    config: Config,
    database: Database | None,
    user: str | None,
    options: dict[str, str],
    *lines: str,
) -> Helper:
    if database and database.store == "sql":
        options = options | {"username": database.name}
    elif database and database.store == "files":
        if not database.name.isprintable():
            raise UsageError(f"SpamAssassin cannot keep a Bayes database at {database.name}")
        if config.bayes.path or not user:  # else SpamAssassin finds it, and makes its directory
            lines += ("bayes_path " + database.name.replace("#", r"\#"),)
    helper = Helper(
        options | NO_GLOBAL_STATE | {"post_config_text": "\n".join(lines)},
        user=user,
        seconds_to_end=_SECONDS_TO_CLOSE_A_DATABASE,
    )
    helper.ask("open")
    return helper


def _user(config: Config, database: Database | None) -> str | None:
    """Whom root should become. Files that root made would shut production out of them."""
    if not config.bayes.user and os.geteuid() == 0 and database and database.store == "files":
        for path in (Path(f"{database.name}_toks"), Path(database.name).parent.resolve()):
            with suppress(OSError, KeyError):
                if uid := path.lstat().st_uid:
                    return pwd.getpwuid(uid).pw_name
    return config.bayes.user


def _parse_backup(text: bytes) -> Backup:
    totals = {name: int(number) for number, name in _TOTAL.findall(text)}
    seen = {key: Label.SPAM if flag == b"s" else Label.HAM for flag, key in _SEEN.findall(text)}
    hashes, ham, spam, times = bytearray(), array("q"), array("q"), array("q")
    for token in _TOKEN.finditer(text):
        spam.append(int(token[1]))
        ham.append(int(token[2]))
        times.append(int(token[3]))
        hashes += token[4]
    return Backup(
        totals[b"nonspam"], totals[b"spam"], bytes.fromhex(hashes.decode()), ham, spam, seen, times
    )
