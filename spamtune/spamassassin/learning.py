"""Teach and read Bayes databases: production's, as its own user, or a private one."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from spamtune.config.schema import Config
from spamtune.errors import SpamtuneError, UsageError
from spamtune.model.mail import Label
from spamtune.spamassassin.helper import Helper, HelperError, rule_directories
from spamtune.spamassassin.site import resolve

_SECONDS_FOR_A_WHOLE_DATABASE = 3600
_TOTAL = re.compile(rb"^v\t(\d+)\tnum_(spam|nonspam)$", re.MULTILINE)
_TOKEN = re.compile(rb"^t\t(\d+)\t(\d+)\t\d+\t([0-9a-f]{10})$", re.MULTILINE)
_SEEN = re.compile(rb"^s\t([hs])\t(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Backup:
    """A database's content, as `sa-learn --backup` gives it."""

    ham_messages: int = 0
    spam_messages: int = 0
    tokens: list[tuple[bytes, bytes, bytes]] = field(default_factory=list)  # spam, ham, hex hash
    seen: Mapping[bytes, Label] = field(default_factory=dict)  # by the id that each was filed under


def is_known(config: Config) -> bool:
    """Whether it is clear which database production uses; by default each account has its own."""
    return bool(config.bayes.user or config.bayes.path or resolve(config).has_shared_bayes)


def learn(config: Config, messages: Iterable[tuple[Label, bytes]]) -> int:
    """Teach production's database, and return how many of the messages were news to it."""
    if os.geteuid() == 0 and not is_known(config):
        raise UsageError(
            "cannot tell which Bayes database production uses, and root's own is seldom the one; "
            "set bayes.user in the config file to the account that scans mail"
        )
    try:
        return _teach(_production(config, rule_directories(config)), messages)
    except HelperError as error:
        raise SpamtuneError(f"cannot teach Bayes: {error}") from None


def learn_privately(
    config: Config, directory: Path, messages: Iterable[tuple[Label, bytes]]
) -> int:
    """Teach a database in `directory`, whatever store the site uses."""
    directory.mkdir(mode=0o700, exist_ok=True)
    options = {"userstate_dir": str(directory), "userprefs_filename": os.devnull}
    options["post_config_text"] = private_settings(directory)
    return _teach(Helper(rule_directories(config) | _NO_GLOBAL_STATE | options), messages)


def private_settings(directory: Path) -> str:
    """Config lines for that database. A path alone would leave an SQL or Redis store in use."""
    store = "bayes_store_module Mail::SpamAssassin::BayesStore::DBM"
    return f"use_bayes 1\n{store}\n{_path_line(directory / 'bayes')}"


def read_backup(config: Config) -> Backup | None:
    """Production's database, or None if there is none that this account can read."""
    # The rules have no say in where the database is, and are slow to load.
    options = rule_directories(config) | {"rules_filename": os.devnull}
    try:
        with _production(config, options) as helper:
            helper.ask("open")
            reply = helper.ask("backup", seconds=_SECONDS_FOR_A_WHOLE_DATABASE)
    except HelperError:
        return None
    return _parse_backup(reply[0]) if reply else None


_NO_GLOBAL_STATE = {"skip_prng_reseeding": "1"}


def _production(config: Config, options: dict[str, str]) -> Helper:
    if config.bayes.path:
        options = options | {"post_config_text": _path_line(config.bayes.path)}
    return Helper(options | _NO_GLOBAL_STATE, user=config.bayes.user)


def _path_line(prefix: Path) -> str:
    if not str(prefix).isprintable():
        raise UsageError(f"SpamAssassin cannot keep a Bayes database at {prefix}")
    return "bayes_path " + str(prefix).replace("#", r"\#") + "\n"


def _teach(helper: Helper, messages: Iterable[tuple[Label, bytes]]) -> int:
    with helper:
        helper.ask("open")
        learned = sum(
            int(helper.ask("learn", message, "1" if label is Label.SPAM else "0")[0])
            for label, message in messages
        )
        helper.ask("sync", seconds=_SECONDS_FOR_A_WHOLE_DATABASE)
    return learned


def _parse_backup(text: bytes) -> Backup:
    totals = {name: int(number) for number, name in _TOTAL.findall(text)}
    seen = {key: Label.SPAM if flag == b"s" else Label.HAM for flag, key in _SEEN.findall(text)}
    return Backup(totals[b"nonspam"], totals[b"spam"], _TOKEN.findall(text), seen)
