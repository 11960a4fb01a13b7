"""The files that `init` installs, fitted to the host and the config."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from spamtune.config.load import DEFAULT_PATH
from spamtune.config.schema import Config
from spamtune.errors import UsageError
from spamtune.files import shipped_directory
from spamtune.setup.detect import Host

ACCOUNT = "spamtune"
UNIT_DIRECTORY = Path("/etc/systemd/system")
SYSUSERS = Path("/etc/sysusers.d/spamtune.conf")
TMPFILES = Path("/etc/tmpfiles.d/spamtune.conf")
PLUGIN_FILES = ("Spamtune.pm", "10_spamtune.cf")  # the code before the file that loads it

_STANDARD_STATE_DIR = Config().state_dir
_SHIPPED_COMMAND = "/usr/bin/env spamtune"
_HOMES = ("/home", "/root", "/run/user")
_NETWORK_LIMITS = re.compile(
    r"^# These three.*\nPrivateNetwork=.*\nIPAddressDeny=.*\n(RestrictAddressFamilies=.*)", re.M
)


def config_text(host: Host, state_dir: Path, ham: Sequence[Path], spam: Sequence[Path]) -> str:
    lines = [
        "# spamtune's settings. After a change: systemctl reload spamtune",
        "folders:  # directories, Maildirs or mailboxes; globs too",
        f"  ham: {_yaml(ham or [state_dir / 'ham'])}",
        f"  spam: {_yaml(spam or [state_dir / 'spam'])}",
        f"site_dir: {_yaml(host.site_dir)}",
        f"state_dir: {_yaml(state_dir)}",
        "ham_cost: 9  # losing a good message is nine times worse than missing a spam",
    ]
    if host.scanner and host.scanner.is_local:
        score_set = 2 if host.uses_bayes else 0
        lines.append(f"score_set: {score_set}  # {host.scanner.name} runs no network tests")
    if host.thresholds:
        lines.append(f"outside_thresholds: {_yaml(host.thresholds)}  # mail is flagged at these")
    if host.reject_levels:
        lines.append(f"reject_levels: {_yaml(host.reject_levels)}  # and refused at these")
    if host.bayes_user or not host.has_one_bayes_database:
        lines.append("bayes:")
    if host.bayes_user:
        lines.append(f"  user: {_yaml(host.bayes_user)}")
    if not host.has_one_bayes_database:
        lines.append("  teach: false  # found no single Bayes database for all recipients")
    lines += ["live:  # verdict headers are believed only from these hosts"]
    lines += [f"  trusted_hosts: {_yaml(host.names)}"]
    return "\n".join([*lines, ""])


def installed_files(host: Host, config: Config, config_path: Path) -> dict[Path, bytes]:
    """Everything but the config file, in the order of installation."""
    command = " ".join(map(_word, own_command()))
    option = "" if config_path == DEFAULT_PATH else f" --config {_word(config_path)}"

    def shipped(name: str) -> str:
        text = (shipped_directory("systemd") / name).read_text()
        text = re.sub(f"{_SHIPPED_COMMAND}(.*)", lambda rest: command + rest[1] + option, text)
        return re.sub(
            rf"{_STANDARD_STATE_DIR}(/\w+)?",
            lambda path: _word(f"{config.state_dir}{path[1] or ''}"),
            text,
        )

    owners = f" {_word(host.log_owner)} {ACCOUNT} "
    texts = {
        SYSUSERS: shipped("spamtune.sysusers"),
        TMPFILES: shipped("spamtune.tmpfiles").replace(f" root {ACCOUNT} ", owners),
        UNIT_DIRECTORY / "spamtune.service": _opened_up(shipped("spamtune.service"), host, config),
        UNIT_DIRECTORY / "spamtune-apply.service": shipped("spamtune-apply.service"),
        UNIT_DIRECTORY / "spamtune-apply.timer": shipped("spamtune-apply.timer"),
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


def _opened_up(unit: str, host: Host, config: Config) -> str:
    """Relax the sandbox only where this site's paths and settings need it."""
    if config.state_dir != _STANDARD_STATE_DIR:
        writable = f"ReadWritePaths={_word(config.state_dir)}"
        unit = re.sub(r"StateDirectory=.*\nStateDirectoryMode=.*", lambda _: writable, unit)
    read = [*config.folders.patterns, *map(Path, config.live.logs), config.site_dir]
    if _any_under([*read, config.state_dir, *own_code()], _HOMES):
        unit = unit.replace("ProtectHome=yes", "ProtectHome=read-only")
    if _any_under([*read, config.state_dir], ("/tmp", "/var/tmp")):
        unit = unit.replace("PrivateTmp=yes", "ReadWritePaths=/tmp")
    if config.network.enabled or host.bayes_is_remote:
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


def _yaml(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)
