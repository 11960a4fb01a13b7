"""Set a host up, or undo that: decide first, so that the admin can look, and then act."""

import os
import shutil
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from spamtune.config.live import LOG_DIRECTORY
from spamtune.config.load import DEFAULT_PATH, load_config, parse_config
from spamtune.config.schema import Config
from spamtune.deploy import checks, services
from spamtune.errors import SpamtuneError, UsageError
from spamtune.setup import contents, install
from spamtune.setup.detect import Host, detect
from spamtune.setup.install import Action
from spamtune.setup.tree import Tree
from spamtune.store.state import handed_over

_RUNNING_SYSTEMD = Path("/run/systemd/system")


@dataclass(frozen=True)
class Wishes:
    """What the command line asks for. An existing config file has the last word."""

    config_path: Path = DEFAULT_PATH
    site_dir: Path | None = None
    state_dir: Path | None = None
    ham: tuple[Path, ...] = ()
    spam: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Setup:
    tree: Tree
    host: Host
    config: Config
    new_config: str | None  # None where there is a config file already
    files: dict[Path, bytes]
    actions: dict[Path, Action]

    @property
    def to_write(self) -> dict[Path, bytes]:
        wanted = (Action.CREATE, Action.UPDATE)
        return {path: data for path, data in self.files.items() if self.actions[path] in wanted}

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
    else:
        host = detect(tree, wishes.site_dir)
        state_dir = wishes.state_dir or Config().state_dir
        text = contents.config_text(host, state_dir, wishes.ham, wishes.spam)
        files = {path: os.fsencode(text)}
        config = parse_config(files[path], path)
    files |= contents.installed_files(host, config, path)
    return Setup(tree, host, config, text, files, install.plan_install(tree, files))


def obstacle(setup: Setup) -> str | None:
    """Why the set-up could not work on this machine."""
    if not setup.tree.is_live:
        return None
    if os.geteuid() != 0:
        return "init writes to /etc, so run it as root"
    if not setup.config.site_dir.is_dir():
        return f"found no {setup.config.site_dir}; install SpamAssassin, or give --site-dir"
    for directory in (parent for path in contents.own_code() for parent in path.parents):
        if not directory.stat().st_mode & stat.S_IXOTH:
            return (
                f"the daemon's account could not run spamtune from inside {directory}; install "
                "it with the system's Python into a directory such as /opt/spamtune"
            )
    return None


def carry_out(setup: Setup, *, start: bool) -> list[str]:
    """Returns what was done besides writing files, and what is left to the admin."""
    tree, files = setup.tree, setup.to_write
    plugin = {p: data for p, data in files.items() if p.name in contents.PLUGIN_FILES}
    install.install(tree, {p: data for p, data in files.items() if p not in plugin}, setup.folders)
    notes = _make_account_and_folders(setup)
    install.install(tree, plugin, ())
    if not tree.is_live:
        return [*notes, "On that system, start the daemon: systemctl enable --now spamtune"]
    if plugin and (failure := checks.lint_failure(setup.config, {})):
        install.remove(tree, reversed(plugin))
        raise SpamtuneError(f"the plug-in is not installed, as {failure}; then run init again")
    if not start:
        return [*notes, "Reload the scanner, then: systemctl enable --now spamtune"]
    if plugin:
        notes.append(_reload_scanners(setup.config))
    if not _RUNNING_SYSTEMD.exists():
        return [*notes, f"systemd is not running; start `spamtune daemon` as {contents.ACCOUNT}."]
    _run("systemctl", "daemon-reload")
    _run("systemctl", "enable", "spamtune.service")
    _run("systemctl", "restart" if files else "start", "spamtune.service")
    return [*notes, "The daemon is running."]


def undo(tree: Tree, actions: dict[Path, Action], config: Config, *, reload: bool) -> list[str]:
    has_systemd = tree.is_live and _RUNNING_SYSTEMD.exists()
    units = [
        path.name for path in actions if path.name in ("spamtune.service", "spamtune-apply.timer")
    ]
    if has_systemd and units:
        _run("systemctl", "disable", "--now", *units)
    # An edited 10_spamtune.cf stays, and so must the code that it loads.
    is_loaded = any(p.suffix == ".cf" and action is Action.KEEP for p, action in actions.items())
    going = [p for p, action in actions.items() if action is Action.REMOVE]
    install.remove(tree, [p for p in going if not (is_loaded and p.suffix == ".pm")])
    kept = install.forget(tree)
    if has_systemd:
        _run("systemctl", "daemon-reload")
    notes = [_reload_scanners(config)] if tree.is_live and reload else []
    data = [str(path) for path in kept if path in (config.state_dir, Path(LOG_DIRECTORY))]
    return notes + [f"Kept {path}, which holds your data." for path in data]


def _refuse_other_wishes(wishes: Wishes, config: Config) -> None:
    pairs = {
        "site-dir": (wishes.site_dir, config.site_dir),
        "state-dir": (wishes.state_dir, config.state_dir),
        "ham": (wishes.ham, config.folders.ham),
        "spam": (wishes.spam, config.folders.spam),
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
        _run(tools[0], *root, contents.SYSUSERS.name)
        with handed_over(tree.locate(setup.config.state_dir)):
            _run(tools[1], *root, "--create", contents.TMPFILES.name)
        return []
    for folder in setup.folders:
        install.make_directory(tree, folder, 0o750)
    return [
        f"The account {contents.ACCOUNT} and the folders' owners are still to be set up: run "
        f"systemd-sysusers and systemd-tmpfiles --create, or follow {contents.TMPFILES} by hand."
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
