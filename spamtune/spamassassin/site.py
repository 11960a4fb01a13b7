"""Ask SpamAssassin about a site's configuration, and remember the answer."""

import codecs
import hashlib
import logging
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType

from spamtune.config import Config
from spamtune.errors import SpamtuneError
from spamtune.files import write_atomically
from spamtune.model import RuleSet
from spamtune.output import counted
from spamtune.spamassassin.helper import (
    ISOLATED,
    SCRIPT,
    Helper,
    find_installation,
    pack,
    rule_directories,
    unpack,
)
from spamtune.spamassassin.resolved import Description, Resolved, digest

log = logging.getLogger(__name__)


# --- Remember an answer of SpamAssassin's for as long as the files behind it stay the same.
# Only files that the caller owns, in a directory that it owns, are believed. So root never reads,
# or writes, in a state directory that belongs to the daemon.


def recall(memo: Path, question: str) -> bytes | None:
    """The answer that `remember` was given, if the question and its sources are unchanged."""
    try:
        if not _is_ours(memo.parent.stat()):
            return None
        with open(os.open(memo, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if not _is_ours(os.fstat(file.fileno())):
                return None
            stamp, answer, *sources = unpack(file.read())
    except (OSError, ValueError):
        return None
    return answer if stamp == _stamp(question, answer, sources) else None


def remember(memo: Path, question: str, answer: bytes, sources: list[str], asked: float) -> None:
    """Keep `answer`, unless a source has changed since the time that it was `asked` for."""
    paths = [os.fsencode(source) for source in sources]
    stamp = _stamp(question, answer, paths)
    with suppress(OSError, SpamtuneError):  # without a memo the next run is only slower
        touched = (path for source in paths for path in _files(source) if os.path.exists(path))
        if _is_ours(memo.parent.stat()) and all(os.stat(p).st_ctime <= asked for p in touched):
            write_atomically(memo, pack([stamp, answer, *paths]))


def _is_ours(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _stamp(question: str, answer: bytes, sources: list[bytes]) -> bytes:
    stamp = hashlib.sha256(pack([question.encode(), answer]))
    for source in sources:
        for path in _files(source):
            stamp.update(pack([path, _content(path)]))
    return stamp.digest()


def _files(source: bytes) -> Iterator[bytes]:
    yield source
    with suppress(OSError):
        names = (n for n in os.listdir(source) if n.lower().endswith((b".cf", b".pre", b".pm")))
        yield from (os.path.join(source, name) for name in sorted(names))


def _content(path: bytes) -> bytes:
    try:
        with open(path, "rb") as file:
            return b"+" + file.read()
    except OSError as error:
        return b"%d" % (error.errno or 0)


# --- Check and read a site's configuration with the installed library.
# `edited` maps files to the bytes that SpamAssassin is to read in their place. Answers about
# `config.site_dir` are remembered until a file changes; `fresh` neither uses nor keeps them.

Edits = Mapping[Path, bytes]
NO_EDITS: Edits = MappingProxyType({})
_UNREADABLE = re.compile(r'config: cannot open "(.*)"')  # lint lets this pass
_FIRST_LINE = re.compile(r" in (/.*?) \(line 1\)")
_ANY_LINE = re.compile(r" in (/.*?) \(line \d+\)")
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|(?:[\t-~]\0){3}|(?:\0[\t-~]){3}")


class LintError(SpamtuneError):
    """The configuration fails `spamassassin --lint`."""


def read_rules(
    config: Config, site_dir: Path | None = None, *, edited: Edits = NO_EDITS, fresh: bool = False
) -> RuleSet:
    """Every rule and score in force, those of spamtune's block included."""
    return resolve(config, site_dir, edited=edited, fresh=fresh).rules


def resolve(
    config: Config, site_dir: Path | None = None, *, edited: Edits = NO_EDITS, fresh: bool = False
) -> Resolved:
    return resolved_from(_describe(config, site_dir, edited, fresh))


def lint(
    config: Config,
    site_dir: Path | None = None,
    user: str | None = None,
    *,
    edited: Edits = NO_EDITS,
    fresh: bool = False,
) -> None:
    """Raise LintError unless the configuration passes lint, run as `user` with no preferences."""

    def check() -> bytes:
        for path in sorted((site_dir or config.site_dir).glob("*.[cC][fF]")):
            _require_plain_text(path)
        with start_helper(config, site_dir, edited, user=user, taint=True) as helper:
            problems = int(helper.ask("lint")[0])
            complaints = helper.complaints()
        if problems:
            errors = [line for line in complaints if not _UNREADABLE.search(line)]
            for place in _ANY_LINE.findall("\n".join(errors)):  # an included file, perhaps
                _require_plain_text(Path(place))
            raise LintError(_lint_failure(problems, errors))
        return "\n".join(_UNREADABLE.findall("\n".join(complaints))).encode()

    def ask() -> tuple[bytes, list[str]]:
        return check(), Description(unpack(_describe(config, None, edited, fresh=False))).sources

    unreadable = check() if fresh or site_dir or user else _remembered("lint", config, edited, ask)
    for path in unreadable.decode().splitlines():
        log.warning("%s cannot read %s, and so misses what it sets", user or "spamtune", path)


def wrongly_saved(path: Path, data: bytes) -> str | None:
    """Why SpamAssassin cannot read a config file that looks right in an editor."""
    if _UTF_16.match(data):
        return f"{path} is saved as UTF-16, which SpamAssassin cannot read; save it as plain UTF-8"
    if len(re.findall(rb"\r[^\r\n]", data)) > data.count(b"\n"):
        return (
            f"{path} has CR line ends, so SpamAssassin reads it as one line; "
            "save it with Unix (LF) line ends"
        )
    return None


def _require_plain_text(path: Path) -> None:
    """Lint passes a file with CR line ends if it opens with a comment, and all of it is lost."""
    with suppress(OSError):
        if path.is_file() and (fault := wrongly_saved(path, path.read_bytes())):
            raise LintError(fault)


def _lint_failure(problems: int, complaints: list[str]) -> str:
    first = complaints[0].split("warn: ", 1)[-1] if complaints else "no details"
    if marked := _starts_with_a_mark(first):
        return (
            f"{marked} starts with a byte-order mark, which fails `spamassassin --lint`; "
            "save it as plain UTF-8"
        )
    more = f" (and {counted(problems - 1, 'more problem')})" if problems > 1 else ""
    return (
        f"SpamAssassin's configuration fails lint: {first[:400]}{more}; "
        "mend it, and check with `spamassassin --lint`"
    )


def _starts_with_a_mark(complaint: str) -> str | None:
    """The file, if the complaint is about a first line that only looks right in an editor."""
    if place := _FIRST_LINE.search(complaint):
        with suppress(OSError):
            return place[1] if Path(place[1]).read_bytes().startswith(codecs.BOM_UTF8) else None
    return None


def _describe(config: Config, site_dir: Path | None, edited: Edits, fresh: bool) -> bytes:
    def ask() -> tuple[bytes, list[str]]:
        with start_helper(config, site_dir, edited) as helper:
            fields = helper.ask("load")
        return pack(fields), Description(fields).sources

    return ask()[0] if fresh or site_dir else _remembered("rules", config, edited, ask)


@lru_cache(maxsize=2)
def resolved_from(description: bytes) -> Resolved:
    return Description(unpack(description)).resolve()


def _remembered(
    name: str, config: Config, edited: Edits, ask: Callable[[], tuple[bytes, list[str]]]
) -> bytes:
    memo = config.state_dir / f"{name}{'-edited' if edited else ''}.memo"
    question = digest(find_installation(), rule_directories(config), sorted(edited.items()))
    answer = recall(memo, question)
    if answer is None:
        asked = time.time()
        answer, sources = ask()
        remember(memo, question, answer, [*sources, str(SCRIPT)], asked)
    return answer


def start_helper(
    config: Config,
    site_dir: Path | None,
    edited: Edits,
    *,
    user: str | None = None,
    taint: bool = False,
) -> Helper:
    helper = Helper(rule_directories(config, site_dir) | ISOLATED, user=user, taint=taint)
    for path, text in edited.items():
        helper.ask("edit", str(path), text)
    return helper
