"""The running programs that scan with SpamAssassin."""

import argparse
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# --- Ask systemd about units.

_SECONDS_FOR_SYSTEMCTL = 30


@dataclass(frozen=True)
class Unit:
    name: str
    pid: int
    command: tuple[str, ...]  # as configured, with variables unexpanded


def active_units(names: Sequence[str]) -> list[Unit]:
    """The running ones, each once under its own name. None on a machine without systemd."""
    if not shutil.which("systemctl"):
        return []
    line = ["systemctl", "show", "--property=Id,ActiveState,MainPID,ExecStart", *names]
    try:
        shown = subprocess.run(
            line, capture_output=True, text=True, errors="replace", timeout=_SECONDS_FOR_SYSTEMCTL
        ).stdout
    except subprocess.TimeoutExpired:
        return []
    units = {}
    for paragraph in shown.split("\n\n"):
        facts = dict(row.partition("=")[::2] for row in paragraph.splitlines())
        if facts.get("ActiveState") in ("active", "reloading"):
            command = facts.get("ExecStart", "").partition("argv[]=")[2].partition(" ;")[0]
            pid = int(facts.get("MainPID", 0))
            units[facts["Id"]] = Unit(facts["Id"], pid, tuple(command.split()))
    return list(units.values())


# --- Running spamd processes: which site each serves, where it listens, and whether it answers.

STANDARD_SITE_DIRS = (
    Path("/etc/spamassassin"),
    Path("/etc/mail/spamassassin"),
    Path("/usr/local/etc/mail/spamassassin"),
)
_PROC = Path("/proc")
_STANDARD_PORT = "783"
_SECONDS_TO_ANSWER = 10
_LISTEN = re.compile(r"(?:\[(?P<v6>.*)\]|(?P<host>[^:]*))(?::(?P<port>\w+))?")

Address = str | tuple[str, str]  # a socket's path, or a host and port


@dataclass(frozen=True)
class Options:
    site_dir: Path | None = None  # None: the standard one
    address: Address | None = None  # None: TLS only
    user: str | None = None
    is_local: bool = False
    has_virtual_users: bool = False
    has_user_config: bool = True

    def bayes_follows_recipient(self, *, is_sql: bool) -> bool:
        """Unless the site names one database. Only -u with -x keeps to one account's files."""
        return is_sql or not self.user or self.has_user_config or self.has_virtual_users


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    uid: int
    words: tuple[str, ...]


def parse_options(words: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--siteconfigpath", "--siteconfig", type=Path)
    parser.add_argument("--listen", "--listen-ip", "--ip-address", "-i", nargs="?", action="append")
    for names in ("--port -p", "--username -u", "--socketpath", "--virtual-config-dir", "-m", "-H"):
        parser.add_argument(*names.split(), nargs="?")
    parser.add_argument("--nouser-config", "-x", action="store_true")
    for names in ("--local -L", "--ssl", "-c", "-d", "-q", "-Q", "-l", "-v", "-P"):
        parser.add_argument(*names.split(), action="store_true")
    given = argparse.Namespace()
    with suppress(argparse.ArgumentError):
        parser.parse_known_args(words, given)
    listen = [spec or "*" for spec in given.listen or ()] + [given.socketpath]
    specs = [spec for spec in listen if spec] or ["localhost"]
    plain = [spec for spec in specs if not given.ssl and not spec.startswith("ssl:")]
    return Options(
        site_dir=given.siteconfigpath,
        address=parse_address(plain[0], given.port or _STANDARD_PORT) if plain else None,
        user=given.username,
        is_local=given.local,
        has_virtual_users=bool(given.virtual_config_dir),
        has_user_config=not given.nouser_config,
    )


def parse_address(spec: str, port: str = _STANDARD_PORT) -> Address:
    if spec.startswith("/"):
        return spec
    match = _LISTEN.fullmatch(spec)
    host = (match["v6"] or match["host"]) if match else spec
    everywhere = {"": "localhost", "*": "localhost", "0.0.0.0": "127.0.0.1", "::": "::1"}
    return everywhere.get(host, host), (match and match["port"]) or port


def answers(address: Address) -> bool:
    """A child answers PING only once the rules are loaded, and it teaches or records nothing."""
    try:
        if isinstance(address, str):
            connection = socket.socket(socket.AF_UNIX)
        else:
            connection = socket.create_connection(address, _SECONDS_TO_ANSWER)
        with connection:
            connection.settimeout(_SECONDS_TO_ANSWER)
            if isinstance(address, str):
                connection.connect(address)
            connection.sendall(b"PING SPAMC/1.5\r\n\r\n")
            return b" 0 PONG" in connection.makefile("rb").readline(100)
    except (OSError, UnicodeError):
        return False


def read_process(pid: int) -> Process | None:
    """None once it has ended."""
    try:
        status = (_PROC / f"{pid}/status").read_bytes()
        words = os.fsdecode((_PROC / f"{pid}/cmdline").read_bytes()).split("\0")
    except OSError:
        return None
    state, parent, uid = (
        status.partition(b"\n%s:" % key)[2].split()[0] for key in (b"State", b"PPid", b"Uid")
    )
    return None if state in b"ZX" else Process(pid, int(parent), int(uid), tuple(words))


def processes() -> Iterator[Process]:
    for entry in _PROC.glob("[0-9]*"):
        if process := read_process(int(entry.name)):
            yield process


def options_of(process: Process) -> Options | None:
    """None for another program, and for a spamd that hides its options, as it does with -d."""
    if Path(process.words[0]).name.startswith("perl"):
        for index, word in enumerate(process.words):
            if word.rpartition("/")[2] == "spamd":
                return parse_options(process.words[index + 1 :])
    return None


def serves(pid: int, options: Options, site_dir: Path) -> bool:
    """Whether the process reads this very directory, and not a namesake in a container."""
    paths = [options.site_dir] if options.site_dir else STANDARD_SITE_DIRS
    for path in paths:
        seen = _PROC / (f"{pid}/root{path}" if path.is_absolute() else f"{pid}/cwd/{path}")
        if not os.path.exists(_PROC / f"{pid}/root") and path.is_absolute():
            seen = path  # we may not look into the process
        with suppress(OSError):
            return seen.samefile(site_dir)
    return False
