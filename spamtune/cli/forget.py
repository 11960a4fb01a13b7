"""`spamtune forget`."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spamtune.cli import _changes, _outputs
from spamtune.cli._options import NAME, common_options
from spamtune.errors import UsageError
from spamtune.output import counted, plain, print_json, say

if TYPE_CHECKING:
    from spamtune.config import Config

log = logging.getLogger(__name__)


@click.command("forget")
@click.argument("messages", nargs=-1, type=NAME, metavar="[MESSAGE]...")
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="A",
    help="Mail from or to this address, or this @domain.",
)
@click.option(
    "--before",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="Mail delivered before this day.",
)
@click.option("--deleted", is_flag=True, help="Mail that is no longer in the folders.")
@click.option("--all", "everything", is_flag=True, help="Every stored message.")
@click.option("--dry-run", is_flag=True, help="Count the messages and erase nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before erasing more than was named.")
@click.option("--undo", is_flag=True, help="Let forgotten mail be read from the folders again.")
@common_options
def command(
    config: "Config",
    as_json: bool,
    messages: tuple[str, ...],
    addresses: tuple[str, ...],
    before: datetime | None,
    deleted: bool,
    everything: bool,
    dry_run: bool,
    yes: bool,
    undo: bool,
) -> None:
    """Erase mail from spamtune's store.

    The copy, its label, its rule hits and its Bayes tokens go, and the message is not taken in
    again. --all also removes the reports and logs that name mail, wherever spamtune wrote them.
    Your folders and SpamAssassin's Bayes database are not touched.

    MESSAGE is a file, a folder, the path that a message had, or its key. Given several kinds of
    selection, a message must match them all.

    \b
    Examples:
      spamtune forget /var/vmail/ann/Maildir
      spamtune forget --address ann@example.org
      spamtune forget --deleted --before 2024-01-01
      spamtune forget --undo --all
    """
    from spamtune.mail import forgetting
    from spamtune.store.database import open_database

    day = int(before.replace(tzinfo=UTC).timestamp()) if before else None
    choice = forgetting.Selection(messages, addresses, day, deleted)
    if everything == (choice != forgetting.Selection()):
        raise UsageError("say what to forget: a MESSAGE, --address, --before, --deleted, or --all")
    if undo and choice != forgetting.Selection(messages):
        raise UsageError("--undo takes a MESSAGE or --all: nothing else is known of forgotten mail")
    if not all(address.strip("@ ") for address in addresses):
        raise UsageError("--address is empty; give an address or an @domain")
    files: list[Path] = []
    with open_database(config.state_dir) as database:
        if undo:
            keys = forgetting.chosen_among_forgotten(database, config.state_dir, messages)
            if not dry_run:
                forgetting.allow_again(database, config.state_dir, keys)
        else:
            keys = forgetting.chosen(database, choice)
            files = _files_to_remove(config.state_dir, everything) if keys or everything else []
            if (keys or files) and not (dry_run or yes or messages):
                also = f" and {', '.join(map(str, files))}" if files else ""
                _changes.confirm(plain(f"Erase {counted(len(keys), 'message')}{also}?"))
            if not dry_run:
                _outputs.remove_outputs(config.state_dir, files, everything)
                forgetting.forget(database, config.state_dir, keys, everything=everything)
    if as_json:
        result = {"allowed": len(keys)} if undo else {"forgotten": len(keys)}
        print_json({**result, "files": list(map(str, files)), "dry_run": dry_run})
    elif undo:
        say(f"{counted(len(keys), 'message')} {'would' if dry_run else 'will'} be read again.")
    else:
        say(f"{'Would erase' if dry_run else 'Erased'} {counted(len(keys), 'message')}.")
        for path in files:
            say(f"{'Would remove' if dry_run else 'Removed'} {path}.")


def _files_to_remove(state_dir: Path, everything: bool) -> list[Path]:
    files = _outputs.outputs_naming_mail(state_dir)
    kept = [] if everything else [path for path in files if path.parent != state_dir.resolve()]
    if kept:
        log.warning("these may name the mail too, and stay: %s", ", ".join(map(str, kept)))
    return [path for path in files if path not in kept]
