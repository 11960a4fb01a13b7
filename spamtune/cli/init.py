"""`spamtune init`."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spamtune.cli._changes import confirm, yes_option
from spamtune.cli._options import PATH, mail_options
from spamtune.errors import SpamtuneError
from spamtune.model import Location, is_address
from spamtune.output import plain, print_json, print_table, say

if TYPE_CHECKING:
    from spamtune.setup.init import Action, Setup


# Not `common_options`: here the config file is something to write, perhaps under --root.
@click.command("init")
@yes_option
@click.option("--dry-run", is_flag=True, help="Only show what would be written.")
@click.option("--undo", is_flag=True, help="Remove what init installed; mail and scores stay.")
@click.option("--no-start", is_flag=True, help="Start and reload nothing.")
@click.option("--root", type=PATH, default="/", help="Set up the system in this directory.")
@mail_options
@click.option("--config", "config_file", type=PATH, help="Where the config file goes.")
@click.option("--state-dir", type=PATH, help="Where spamtune keeps its data.")
@click.option("--site-dir", type=PATH, help="SpamAssassin's site configuration.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(
    yes: bool,
    dry_run: bool,
    undo: bool,
    no_start: bool,
    root: Path,
    mailboxes: tuple[Location, ...],
    ham: tuple[Path, ...],
    spam: tuple[Path, ...],
    config_file: Path | None,
    state_dir: Path | None,
    site_dir: Path | None,
    as_json: bool,
) -> None:
    """Detect this site; install config, folders, units and plug-in.

    It shows what it will write and asks first. Run it again after an upgrade or a change of
    paths: it never overwrites a file that you have edited.

    \b
    Examples:
      sudo spamtune init
      sudo spamtune init --ham /srv/ham --spam '/var/vmail/*/*/.Junk'
      spamtune init --root /mnt/image --yes
      sudo spamtune init --undo
    """
    from spamtune.config_file import DEFAULT_PATH
    from spamtune.setup import init
    from spamtune.setup.detect import Tree
    from spamtune.setup.init import plan_undo

    tree = Tree(root.absolute())
    wishes = init.Wishes(
        config_path=tree.own_name(config_file) if config_file else DEFAULT_PATH,
        site_dir=site_dir and tree.own_name(site_dir),
        state_dir=state_dir and tree.own_name(state_dir),
        ham=tuple(map(tree.own_name, ham)),
        spam=tuple(map(tree.own_name, spam)),
        mailboxes=tuple(
            each if is_address(each) else Location(str(tree.own_name(Path(each))))
            for each in mailboxes
        ),
    )
    setup = init.prepare(tree, wishes)
    actions = plan_undo(tree) if undo else setup.actions
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        if not undo:
            _print_findings(setup)
        _print_actions(actions)
    notes: list[str] = []
    if not dry_run and actions:
        if not undo and (obstacle := init.obstacle(setup)):
            raise SpamtuneError(obstacle)
        if not yes and (undo or setup.to_write):
            confirm("Go ahead?")
        if undo:
            notes = init.undo(tree, actions, setup.config, reload=not no_start)
        else:
            notes = init.carry_out(setup, start=not no_start) + _next_steps(setup)
    if as_json:
        files = {str(path): action for path, action in actions.items()}
        scanner = setup.host.scanner and setup.host.scanner.name
        print_json({"scanner": scanner, "files": files, "dry_run": dry_run, "notes": notes})
    else:
        for note in notes:
            say(note)


def _print_findings(setup: "Setup") -> None:
    scanner, site_dir = setup.host.scanner, setup.host.site_dir
    if scanner:
        tests = "local tests only" if scanner.is_local else "network tests"
        user = scanner.user or "each recipient"
        say(f"Found {scanner.name}, scanning as {user} with {tests} and {site_dir}.")
    else:
        say(f"Found no spamd, spampd, amavis, MIMEDefang or MailScanner. Using {site_dir}.")
    if setup.new_config:
        say("The config file will be:")
        print("", *(f"  {plain(line)}" for line in setup.new_config.splitlines()), sep="\n")
    say()


def _print_actions(actions: Mapping[Path, "Action"]) -> None:
    if actions:
        print_table(["Action", "File"], [(action, path) for path, action in actions.items()], "lw")
        say()
    else:
        say("init has installed nothing here.")


def _next_steps(setup: "Setup") -> list[str]:
    folders = setup.config.folders
    ham, spam = (", ".join(map(str, paths)) for paths in (folders.ham, folders.spam))
    return [f"Good mail goes in {ham}, and spam in {spam}.", "Check the set-up: spamtune doctor"]
