"""Teach and read production's Bayes database, as the account that it belongs to."""

import os
import pwd
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from spamtune.config import Config
from spamtune.errors import SpamtuneError, UsageError
from spamtune.model import BayesTokens, Label
from spamtune.spamassassin.helper import NO_GLOBAL_STATE, Helper, HelperError, rule_directories
from spamtune.spamassassin.resolved import Resolved
from spamtune.spamassassin.site import resolve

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


def is_known(config: Config) -> bool:
    """Whether it is clear which database production uses; by default each account has its own."""
    return _is_known(config, resolve(config))


def learn(config: Config, messages: Iterable[tuple[Label, bytes]]) -> int:
    """Teach production's database, and return how many of the messages were news to it."""
    site = resolve(config, fresh=True)
    if os.geteuid() == 0 and not _is_known(config, site):
        raise UsageError(
            "cannot tell which Bayes database production uses, and root's own is seldom the one; "
            "set bayes.user in the config file to the account that scans mail"
        )
    try:
        with _open(config, site, rule_directories(config)) as helper:
            learned = sum(
                int(helper.ask("learn", message, "1" if label is Label.SPAM else "0")[0])
                for label, message in messages
            )
            helper.ask("sync", seconds=_SECONDS_FOR_A_WHOLE_DATABASE)
    except HelperError as error:
        raise SpamtuneError(f"cannot teach Bayes: {error}") from None
    return learned


def read_backup(config: Config, only: Sequence[BayesTokens] = ()) -> Backup | None:
    """Production's database, or None if there is none that this account can read.

    Much quicker with `only`: the first message's token counts, and which of them all it has seen.
    """
    # The rules have no say in where the database is, and are slow to load.
    options = rule_directories(config) | {"rules_filename": os.devnull}
    try:
        # Merely opening it would otherwise merge a long journal into it.
        with _open(config, resolve(config), options, "bayes_journal_max_size 0") as helper:
            if only:
                ids = (name for each in only for name in (each.learned_as, each.message_id))
                reply = helper.ask("look_up", only[0].hashes, *ids)
            else:
                reply = helper.ask("backup", seconds=_SECONDS_FOR_A_WHOLE_DATABASE)
    except HelperError:
        return None
    return _parse_backup(reply[0]) if reply else None


def _is_known(config: Config, site: Resolved) -> bool:
    return bool(config.bayes.user or config.bayes.path or site.has_shared_bayes)


def _open(config: Config, site: Resolved, options: dict[str, str], *lines: str) -> Helper:
    if prefix := config.bayes.path:
        if not str(prefix).isprintable():
            raise UsageError(f"SpamAssassin cannot keep a Bayes database at {prefix}")
        lines += ("bayes_path " + str(prefix).replace("#", r"\#"),)
    helper = Helper(
        options | NO_GLOBAL_STATE | {"post_config_text": "\n".join(lines)},
        user=config.bayes.user or _owner(prefix or Path(site.rules.settings.get("bayes_path", ""))),
        seconds_to_end=_SECONDS_TO_CLOSE_A_DATABASE,
    )
    helper.ask("open")
    return helper


def _owner(prefix: Path) -> str | None:
    """Whom root should become. Files that root made would shut production out of them."""
    if os.geteuid() == 0 and prefix.is_absolute():
        for path in (Path(f"{prefix}_toks"), prefix.parent.resolve()):
            with suppress(OSError, KeyError):
                if uid := path.lstat().st_uid:
                    return pwd.getpwuid(uid).pw_name
    return None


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
