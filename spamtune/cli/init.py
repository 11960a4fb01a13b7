"""`spamtune init`."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spamtune.cli._changes import confirm, yes_option
from spamtune.cli._options import PATH, mail_options
from spamtune.errors import SpamtuneError, UsageError
from spamtune.output import counted, plain, print_json, print_table, say

if TYPE_CHECKING:
    from spamtune.model import Location
    from spamtune.setup.detect import Tree
    from spamtune.setup.init import Action, Setup, Wishes


# Not `common_options`: here the config file is something to write, perhaps under --root.
@click.command("init")
@yes_option
@click.option("--dry-run", is_flag=True, help="Only show what would be written.")
@click.option("--no-mailboxes", is_flag=True, help="Find no users' mail, and open none.")
@click.option("--undo", is_flag=True, help="Remove what init installed; mail and scores stay.")
@click.option("--keep-config", is_flag=True, help="With --undo, leave the config file.")
@click.option("--upgrade", is_flag=True, help="Only renew init's own files, without asking.")
@click.option("--renew-access", is_flag=True, help="Only open new mail, where you agreed before.")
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
    no_mailboxes: bool,
    undo: bool,
    keep_config: bool,
    upgrade: bool,
    renew_access: bool,
    no_start: bool,
    root: Path,
    mailboxes: "tuple[Location, ...]",
    ham: tuple[Path, ...],
    spam: tuple[Path, ...],
    config_file: Path | None,
    state_dir: Path | None,
    site_dir: Path | None,
    as_json: bool,
) -> None:
    """Find this site's scanner and mail, and start tuning.

    It shows what it will write and whose mail it will read, and asks first. Run it again after
    an upgrade or a change of paths: it never overwrites a file that you have edited.

    \b
    Examples:
      sudo spamtune init
      sudo spamtune init --ham /srv/ham --spam '/var/vmail/*/*/.Junk'
      spamtune init --root /mnt/image --yes
      sudo spamtune init --undo
    """
    from spamtune.model import Location, is_address
    from spamtune.setup import init
    from spamtune.setup.detect import Tree

    tree = Tree(root.absolute())
    if undo + upgrade + renew_access > 1 or keep_config > undo:
        raise UsageError("give one of --undo [--keep-config], --upgrade and --renew-access")
    if renew_access:
        _finish(as_json, dry_run, [] if dry_run else init.renew_access(tree))
        return
    wishes = init.Wishes(
        config_path=tree.own_name(config_file) if config_file else init.config_in_use(tree),
        site_dir=site_dir and tree.own_name(site_dir),
        state_dir=state_dir and tree.own_name(state_dir),
        ham=tuple(map(tree.own_name, ham)),
        spam=tuple(map(tree.own_name, spam)),
        mailboxes=tuple(
            each if is_address(each) else Location(str(tree.own_name(Path(each))))
            for each in mailboxes
        ),
        opens_mail=not (no_mailboxes or upgrade),
    )
    if undo:
        _undo(tree, wishes, keep_config, yes, dry_run, no_start, as_json)
        return
    if upgrade and not tree.locate(wishes.config_path).exists():
        raise SpamtuneError(
            f"there is no {wishes.config_path} to upgrade from; run `spamtune init`"
        )
    setup = init.prepare(tree, wishes)
    if not upgrade:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            _print_findings(setup)
            _print_actions(setup.actions)
            _print_mail(setup)
    notes: list[str] = []
    if not dry_run:
        if obstacle := init.obstacle(setup):
            raise SpamtuneError(obstacle)
        if not (yes or upgrade) and (setup.to_write or setup.new_access):
            confirm(
                "Go ahead, and let the daemon read that mail?" if setup.new_access else "Go ahead?"
            )
        notes = init.carry_out(setup, start=not no_start, is_upgrade=upgrade)
        notes += [] if upgrade else _next_steps(setup)
    scanner = setup.host.scanner and setup.host.scanner.name
    _finish(as_json, dry_run, notes, setup.actions, scanner=scanner, reads=setup.access)


def _undo(
    tree: "Tree",
    wishes: "Wishes",
    keep_config: bool,
    yes: bool,
    dry_run: bool,
    no_start: bool,
    as_json: bool,
) -> None:
    from spamtune.config import Config
    from spamtune.config_file import load_config
    from spamtune.setup import init
    from spamtune.setup.detect import detect

    host = detect(tree, wishes.site_dir)
    try:
        config = load_config(tree.locate(wishes.config_path))
    except UsageError:  # a lost or damaged config must not stand in the way
        config = Config(site_dir=host.site_dir)
    actions = init.plan_undo(tree)
    if keep_config and wishes.config_path in actions:
        actions[wishes.config_path] = init.Action.KEEP
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        _print_actions(actions)
        if opened := init.read_record(tree).access:
            say(f"The daemon's account loses its access to {', '.join(opened)}.")
    notes: list[str] = []
    if actions and not dry_run:
        if not yes:
            confirm("Go ahead?")
        notes = init.undo(tree, actions, config, reload=not no_start)
    _finish(as_json, dry_run, notes, actions, scanner=host.scanner and host.scanner.name)


def _finish(
    as_json: bool,
    dry_run: bool,
    notes: list[str],
    actions: Mapping[Path, "Action"] | None = None,
    **more: object,
) -> None:
    if as_json:
        files = {str(path): action for path, action in (actions or {}).items()}
        print_json(more | {"files": files, "dry_run": dry_run, "notes": notes})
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


def _print_mail(setup: "Setup") -> None:
    found = setup.found_mail
    if setup.access:
        say("The daemon will read this mail, now and as it arrives, and change none of it:")
        for pattern in setup.access:
            say(
                f"{pattern}  ({counted(len(setup.tree.matches(pattern)), 'match', 'matches')})",
                indent=2,
            )
        say(
            "For that, the account spamtune is added to the access lists of those files and of "
            "the directories above them. `spamtune init --undo` takes it off again."
        )
    if setup.new_config and found.patterns:
        say("To keep it out of your users' mail, answer no and add --no-mailboxes.")
    elif found.patterns:
        say(
            f"Found users' mail in {', '.join(found.patterns)}. To tune on it, list that under "
            "folders.mailboxes in the config, and run init again."
        )
    if found.unreadable_format:
        say(
            f"Dovecot stores mail as {found.unreadable_format}, which only it can read. Give an "
            "imaps:// address with --mailbox, or use Sieve as the manual's page on Dovecot shows."
        )


def _next_steps(setup: "Setup") -> list[str]:
    folders = setup.config.folders
    ham, spam = (", ".join(map(str, paths)) for paths in (folders.ham, folders.spam))
    steps = [] if folders.mailboxes else [f"Good mail goes in {ham}, and spam in {spam}."]
    if recipients := ", ".join(setup.config.notices.to):
        steps.append(f"When a proposal is waiting, {recipients} gets mail.")
    return [*steps, "Next: `spamtune apply` waits for the first result, shows it and asks."]
