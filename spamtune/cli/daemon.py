"""`spamtune daemon`"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import common_options, overridden
from spamtune.errors import UsageError

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.model import DaemonState


@click.command("daemon")
@common_options
def command(config: "Config", as_json: bool) -> None:
    """Watch the folders and the rules, and keep a proposal ready.

    It stays in the foreground and changes no score. SIGHUP rereads the config file, and
    SIGTERM stops it. With --json, each change of state is a line of JSON.

    \b
    Examples:
      systemctl enable --now spamtune
      spamtune daemon --config spamtune.yaml
    """
    from spamtune.config_file import load_config
    from spamtune.daemon.loop import Service
    from spamtune.store.state import daemon_lock

    given = click.get_current_context().params
    paths = {name: given[name] and given[name].absolute() for name in ("state_dir", "site_dir")}
    options = {"config": given["config_file"], **paths}
    tune_options = [f"--{name.replace('_', '-')}={path}" for name, path in options.items() if path]

    def reread_config() -> "Config":
        return _with_folders(overridden(load_config(given["config_file"]), **paths))

    def print_state(state: "DaemonState") -> None:
        if as_json:
            print(json.dumps(asdict(state)), flush=True)

    with daemon_lock(_with_folders(config).state_dir):
        Service(config, reread_config, tune_options, print_state).run()


def _with_folders(config: "Config") -> "Config":
    if not config.folders.names_mail:
        raise UsageError(
            "there are no folders to watch; set folders.ham and folders.spam in the config file, "
            "or run `spamtune init`"
        )
    return config
