"""`spamtune init`: what it installs, and how that is written and taken away."""

import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from spamtune.config import LOG_DIRECTORY, Config
from spamtune.config_file import DEFAULT_PATH, load_config, parse_config
from spamtune.deploy import apply, services
from spamtune.errors import SpamtuneError, UsageError
from spamtune.files import shipped_directory
from spamtune.model import Location, is_address
from spamtune.setup import access
from spamtune.setup.detect import Host, MailStore, Tree, config_text, detect, find_mail
from spamtune.store.codec import decode
from spamtune.store.state import handed_over

# --- The files that `init` installs, fitted to the host and the config.

ACCOUNT = "spamtune"
UNIT_DIRECTORY = Path("/etc/systemd/system")
PACKAGED_UNITS = Path("/lib/systemd/system")
DAEMON_UNIT = "spamtune.service"
SYSUSERS = Path("/etc/sysusers.d/spamtune.conf")
TMPFILES = Path("/etc/tmpfiles.d/spamtune.conf")
PLUGIN_FILES = ("Spamtune.pm", "10_spamtune.cf")  # the code before the file that loads it

_ENABLED_UNITS = ("spamtune-apply.timer", DAEMON_UNIT)  # the daemon brings the others along
_STANDARD_STATE_DIR = Config().state_dir
_SHIPPED_COMMAND = "/usr/bin/env spamtune"
_HOMES = ("/home", "/root", "/run/user")
_NETWORK_LIMITS = re.compile(
    r"^# These three.*\nPrivateNetwork=.*\nIPAddressDeny=.*\n(RestrictAddressFamilies=.*)", re.M
)


def installed_files(host: Host, config: Config, config_path: Path) -> dict[Path, bytes]:
    """Everything but the config file, in the order of installation."""
    command = " ".join(map(_word, own_command()))
    option = "" if config_path == DEFAULT_PATH else f" --config {_word(config_path)}"

    def shipped(name: str) -> str:
        text = (shipped_directory("systemd") / name).read_text()
        text = re.sub(f"{_SHIPPED_COMMAND}(.*)", lambda rest: command + rest[1] + option, text)
        if name.endswith(".path"):  # whose paths are never quoted
            return text.replace(str(_STANDARD_STATE_DIR), str(config.state_dir))
        return re.sub(
            rf"{_STANDARD_STATE_DIR}(/\w+)?",
            lambda path: _word(f"{config.state_dir}{path[1] or ''}"),
            text,
        )

    helpers = sorted(path.name for path in shipped_directory("systemd").glob("spamtune-*"))
    owners = f" {_word(host.log_owner)} {ACCOUNT} "
    texts = {
        SYSUSERS: shipped("spamtune.sysusers"),
        TMPFILES: shipped("spamtune.tmpfiles").replace(f" root {ACCOUNT} ", owners),
        UNIT_DIRECTORY / DAEMON_UNIT: _opened_up(shipped(DAEMON_UNIT), config),
        **{UNIT_DIRECTORY / name: shipped(name) for name in helpers},
    }
    rules = shipped_directory("sa_rules")
    plugin = {config.site_dir / name: (rules / name).read_bytes() for name in PLUGIN_FILES}
    return {path: text.encode() for path, text in texts.items()} | plugin


def own_command() -> list[str]:
    script = Path(sys.executable).with_name("spamtune")
    return [str(script)] if script.is_file() else [sys.executable, "-m", "spamtune"]


def own_code() -> list[Path]:
    """What the daemon's account must be able to read in order to start."""
    return [Path(sys.executable), Path(sys.executable).resolve(), Path(__file__).resolve()]


def _opened_up(unit: str, config: Config) -> str:
    """Relax the sandbox only where this site's paths and settings need it."""
    if config.state_dir != _STANDARD_STATE_DIR:
        writable = f"ReadWritePaths={_word(config.state_dir)}"
        unit = re.sub(r"StateDirectory=.*\nStateDirectoryMode=.*", lambda _: writable, unit)
    read = [*config.folders.patterns, *map(Path, config.live.logs), config.site_dir]
    if _any_under([*read, config.state_dir, *own_code()], _HOMES):
        unit = unit.replace("ProtectHome=yes", "ProtectHome=read-only")
    if _any_under([*read, config.state_dir], ("/tmp", "/var/tmp")):
        unit = unit.replace("PrivateTmp=yes", "ReadWritePaths=/tmp")
    uses_imap = any(map(is_address, config.folders.mailboxes))
    if config.network.enabled or uses_imap:
        unit = _NETWORK_LIMITS.sub(r"\1 AF_INET AF_INET6", unit)
    return unit


def _any_under(paths: Iterable[Path], directories: Sequence[str]) -> bool:
    return any(path.is_relative_to(directory) for path in paths for directory in directories)


def _word(value: str | Path) -> str:
    """One word of a unit, sysusers or tmpfiles line."""
    text = str(value)
    if not text.isprintable() or re.search(r"""[$%"'\\]""", text):
        raise UsageError(f"systemd would misread {text!r}; use a path without $ % \\ or quotes")
    return f'"{text}"' if " " in text else text


# --- Write `init`'s files and take them away again. A file that the admin has edited is left alone.

RECORD = Path("/etc/spamtune/installed.json")


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    REMOVE = "remove"
    UNCHANGED = "unchanged"
    KEEP = "keep yours"
    PACKAGED = "in the package"


@dataclass(frozen=True)
class Record:
    """What `init` made. It is saved before the making, so a run that is cut short can be undone."""

    files: dict[str, list[str]] = field(default_factory=dict)  # digests of what it wrote there
    directories: list[str] = field(default_factory=list)
    access: list[str] = field(default_factory=list)  # the mail that the admin let the daemon read


def read_record(tree: Tree) -> Record:
    try:
        return decode(tree.locate(RECORD).read_bytes(), Record)
    except FileNotFoundError:
        return Record()
    except ValueError as error:
        raise SpamtuneError(
            f"{tree.locate(RECORD)} is damaged; remove it and run `spamtune init` again"
        ) from error


def plan_install(tree: Tree, files: Mapping[Path, bytes]) -> dict[Path, Action]:
    record = read_record(tree)

    def action(path: Path, data: bytes) -> Action:
        present = _digest_of(tree, path)
        is_ours = present in record.files.get(str(path), ())
        if path.parent == UNIT_DIRECTORY and _packaged(tree, path.name) == data:
            return Action.REMOVE if is_ours else Action.KEEP if present else Action.PACKAGED
        if present is None:
            return Action.CREATE
        if present == _digest(data):
            return Action.UNCHANGED
        return Action.UPDATE if is_ours else Action.KEEP

    actions = {path: action(path, data) for path, data in files.items()}
    return {path: action for path, action in actions.items() if action is not Action.PACKAGED}


def _packaged(tree: Tree, unit: str) -> bytes | None:
    path = tree.locate(PACKAGED_UNITS / unit)
    return path.read_bytes() if path.is_file() else None


def config_in_use(tree: Tree) -> Path:
    """The config file that the installed daemon is started with."""
    unit = tree.settings(str(UNIT_DIRECTORY / DAEMON_UNIT))
    named = re.search(r'(?m)^ExecStart=.* --config ("[^"]+"|\S+)', unit)
    return Path(named[1].strip('"')) if named else DEFAULT_PATH


def plan_undo(tree: Tree) -> dict[Path, Action]:
    return {
        Path(path): Action.REMOVE if present in digests else Action.KEEP
        for path, digests in reversed(read_record(tree).files.items())
        if (present := _digest_of(tree, Path(path)))
    }


def install(tree: Tree, files: Mapping[Path, bytes], folders: Iterable[Path]) -> None:
    """Write `files`, and note which of `folders` are about to be made."""
    record = read_record(tree)
    wanted = {*folders, RECORD.parent, *(path.parent for path in files)}
    missing = {d for path in wanted for d in (path, *path.parents) if not tree.locate(d).exists()}
    record.directories.extend(sorted(set(map(str, missing)) - set(record.directories)))
    for path, data in files.items():
        record.files[str(path)] = sorted({*record.files.get(str(path), ()), _digest(data)})
    if record != read_record(tree):
        _save_record(tree, record)
    for path, data in files.items():
        tree.write(path, data)


def _save_record(tree: Tree, record: Record) -> None:
    tree.write(RECORD, json.dumps(vars(record), indent=1).encode())


def forget(tree: Tree) -> list[Path]:
    """Remove the record and the empty directories. Returns those that still hold something."""
    directories = [Path(name) for name in read_record(tree).directories]
    tree.remove([RECORD])
    for directory in sorted(directories, reverse=True):
        with suppress(OSError):
            tree.locate_for_writing(directory).rmdir()
    return [directory for directory in directories if tree.locate(directory).exists()]


def _digest_of(tree: Tree, path: Path) -> str | None:
    located = tree.locate_for_writing(path)
    if located.is_symlink():  # such as a masked unit
        return "link"
    return _digest(located.read_bytes()) if located.exists() else None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


# --- Set a host up, or undo that: decide first, so that the admin can look, and then act.

_RUNNING_SYSTEMD = Path("/run/systemd/system")


@dataclass(frozen=True)
class Wishes:
    """What the command line asks for. An existing config file has the last word."""

    config_path: Path = DEFAULT_PATH
    site_dir: Path | None = None
    state_dir: Path | None = None
    ham: tuple[Path, ...] = ()
    spam: tuple[Path, ...] = ()
    mailboxes: tuple[Location, ...] = ()
    opens_mail: bool = True  # whether to find users' mail, and let the daemon read more than before


@dataclass(frozen=True)
class Setup:
    tree: Tree
    host: Host
    config: Config
    new_config: str | None  # None where there is a config file already
    files: dict[Path, bytes]
    actions: dict[Path, Action]
    found_mail: MailStore
    access: list[str]  # the paths and globs that the daemon is to be let into

    @property
    def new_access(self) -> list[str]:
        return [pattern for pattern in self.access if pattern not in read_record(self.tree).access]

    @property
    def to_write(self) -> dict[Path, bytes]:
        wanted = (Action.CREATE, Action.UPDATE)
        return {path: data for path, data in self.files.items() if self.actions.get(path) in wanted}

    @property
    def folders(self) -> list[Path]:
        state_dir = self.config.state_dir
        return [state_dir, state_dir / "ham", state_dir / "spam", Path(LOG_DIRECTORY)]


def prepare(tree: Tree, wishes: Wishes) -> Setup:
    path = wishes.config_path
    if tree.locate(path).exists():
        config, text = load_config(tree.locate(path)), None
        _refuse_other_wishes(wishes, config)
        host, files = detect(tree, config.site_dir), {}
        is_looking = wishes.opens_mail and not config.folders.mailboxes
        found = find_mail(tree, host) if is_looking else MailStore()
    else:
        host = detect(tree, wishes.site_dir)
        state_dir = wishes.state_dir or Config().state_dir
        is_looking = wishes.opens_mail and not (wishes.ham or wishes.spam or wishes.mailboxes)
        found = find_mail(tree, host) if is_looking else MailStore()
        mailboxes = wishes.mailboxes or found.patterns
        text = config_text(host, state_dir, wishes.ham, wishes.spam, mailboxes)
        files = {path: os.fsencode(text)}
        config = parse_config(files[path], path)
    files |= installed_files(host, config, path)
    outside = [str(p) for p in config.folders.patterns if not p.is_relative_to(config.state_dir)]
    opened = [p for p in outside if wishes.opens_mail or p in read_record(tree).access]
    return Setup(tree, host, config, text, files, plan_install(tree, files), found, opened)


def obstacle(setup: Setup) -> str | None:
    """Why the set-up could not work on this machine."""
    if not setup.tree.is_live:
        return None
    if os.geteuid() != 0:
        return "init writes to /etc, so run it as root"
    if not setup.config.site_dir.is_dir():
        return f"found no {setup.config.site_dir}; install SpamAssassin, or give --site-dir"
    for directory in (parent for path in own_code() for parent in path.parents):
        if not directory.stat().st_mode & stat.S_IXOTH:
            return (
                f"the daemon's account could not run spamtune from inside {directory}; install "
                "it with the system's Python into a directory such as /opt/spamtune"
            )
    return None


def carry_out(setup: Setup, *, start: bool, is_upgrade: bool = False) -> list[str]:
    """Returns what was done besides writing files, and what is left to the admin."""
    tree, files = setup.tree, setup.to_write
    superseded = [path for path, action in setup.actions.items() if action is Action.REMOVE]
    is_opening = bool(setup.new_access)
    tree.remove(superseded)
    plugin = {p: data for p, data in files.items() if p.name in PLUGIN_FILES}
    install(tree, {p: data for p, data in files.items() if p not in plugin}, setup.folders)
    notes = _make_account_and_folders(setup) + _open_mail(setup) + _stale_units(setup)
    install(tree, plugin, ())
    if not tree.is_live:
        return [*notes, "On that system, start the daemon: systemctl enable --now spamtune"]
    if plugin and (failure := apply.lint_failure(setup.config, {})):
        tree.remove(reversed(plugin))
        raise SpamtuneError(f"the plug-in is not installed, as {failure}; then run init again")
    if not start:
        return [*notes, "Reload the scanner, then: systemctl enable --now spamtune"]
    if plugin:
        notes.append(_reload_scanners(setup.config))
    if not _RUNNING_SYSTEMD.exists():
        return [*notes, f"systemd is not running; start `spamtune daemon` as {ACCOUNT}."]
    _run("systemctl", "daemon-reload")
    for unit in _ENABLED_UNITS:
        path = UNIT_DIRECTORY / unit
        has_moved = path in superseded or setup.actions.get(path) is Action.CREATE
        if has_moved and any(UNIT_DIRECTORY.glob(f"*.wants/{unit}")):
            _run("systemctl", "reenable", unit)
    if is_upgrade:  # a daemon that the admin has stopped stays so
        _run("systemctl", "try-restart", DAEMON_UNIT)
        return notes
    _run("systemctl", "enable", DAEMON_UNIT)
    _run("systemctl", "restart" if files or superseded or is_opening else "start", DAEMON_UNIT)
    return [*notes, "The daemon is running."]


def renew_access(tree: Tree) -> list[str]:
    """Only under the paths that the admin agreed to."""
    patterns = read_record(tree).access
    return access.renew(tree, ACCOUNT, patterns) if patterns else []


def _open_mail(setup: Setup) -> list[str]:
    tree, record = setup.tree, read_record(setup.tree)
    if os.geteuid() != 0:
        return []
    dropped = [pattern for pattern in record.access if pattern not in setup.access]
    notes = access.revoke(tree, ACCOUNT, dropped)
    if record.access != setup.access:
        _save_record(tree, replace(record, access=setup.access))
    return notes + access.grant(tree, ACCOUNT, setup.access)


def _stale_units(setup: Setup) -> list[str]:
    return [
        f"Your edited {path} runs another copy of spamtune. Remove it and run init again; "
        f"`systemctl edit {path.name}` keeps changes across upgrades."
        for path, action in setup.actions.items()
        if action is Action.KEEP and path.suffix == ".service"
        if (text := setup.tree.settings(str(path))) and own_command()[0] not in text
    ]


def undo(tree: Tree, actions: dict[Path, Action], config: Config, *, reload: bool) -> list[str]:
    has_systemd = tree.is_live and _RUNNING_SYSTEMD.exists()
    units = [u for u in _ENABLED_UNITS if UNIT_DIRECTORY / u in actions or _packaged(tree, u)]
    if has_systemd and units:
        _run("systemctl", "disable", "--now", *units)
    notes = access.revoke(tree, ACCOUNT, read_record(tree).access)
    # An edited 10_spamtune.cf stays, and so must the code that it loads.
    is_loaded = any(p.suffix == ".cf" and action is Action.KEEP for p, action in actions.items())
    going = [p for p, action in actions.items() if action is Action.REMOVE]
    tree.remove([p for p in going if not (is_loaded and p.suffix == ".pm")])
    kept = forget(tree)
    if has_systemd:
        _run("systemctl", "daemon-reload")
    notes += [_reload_scanners(config)] if tree.is_live and reload else []
    data = [str(path) for path in kept if path in (config.state_dir, Path(LOG_DIRECTORY))]
    return notes + [f"Kept {path}, which holds your data." for path in data]


def _refuse_other_wishes(wishes: Wishes, config: Config) -> None:
    pairs = {
        "site-dir": (wishes.site_dir, config.site_dir),
        "state-dir": (wishes.state_dir, config.state_dir),
        "ham": (wishes.ham, config.folders.ham),
        "spam": (wishes.spam, config.folders.spam),
        "mailbox": (wishes.mailboxes, config.folders.mailboxes),
    }
    for option, (wished, configured) in pairs.items():
        if wished and wished != configured:
            raise UsageError(
                f"--{option} differs from {wishes.config_path}, which init never overwrites; "
                "edit that file and run init again"
            )


def _make_account_and_folders(setup: Setup) -> list[str]:
    tree = setup.tree
    tools = ("systemd-sysusers", "systemd-tmpfiles")
    if os.geteuid() == 0 and tree.locate("/etc/passwd").exists() and all(map(shutil.which, tools)):
        root = [] if tree.is_live else [f"--root={tree.root.resolve()}"]
        _run(tools[0], *root, SYSUSERS.name)
        with handed_over(tree.locate(setup.config.state_dir)):
            _run(tools[1], *root, "--create", TMPFILES.name)
        return []
    for folder in setup.folders:
        tree.make_directory(folder, 0o750)
    return [
        f"The account {ACCOUNT} and the folders' owners are still to be set up: run "
        f"systemd-sysusers and systemd-tmpfiles --create, or follow {TMPFILES} by hand."
    ]


def _reload_scanners(config: Config) -> str:
    found = services.reachable_services(config)
    services.reload(found, config.apply.reload_seconds)
    names = ", ".join(service.name for service in found)
    return f"Reloaded {names}." if found else "Found no running scanner to reload."


def _run(*command: str) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise SpamtuneError(
            f"`{' '.join(command)}` failed ({result.stderr.strip()[-300:]}); "
            "mend that and run init again"
        )
