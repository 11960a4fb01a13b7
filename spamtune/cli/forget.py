"""`spamtune forget`."""

import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import common_options
from spamtune.errors import UsageError
from spamtune.output import counted, print_json, say

if TYPE_CHECKING:
    from spamtune.config import Config


@click.command("forget")
@click.argument("messages", nargs=-1, metavar="[MESSAGE]...")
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
@click.option("--yes", is_flag=True, help="Do not ask before erasing more than was named.")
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
    again. Your folders and SpamAssassin's Bayes database are not touched.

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
    from spamtune.mail.messages import allow_again
    from spamtune.store.database import open_database

    day = int(before.replace(tzinfo=UTC).timestamp()) if before else None
    choice = forgetting.Selection(messages, addresses, day, deleted)
    if everything == (choice != forgetting.Selection()):
        raise UsageError("say what to forget: a MESSAGE, --address, --before, --deleted, or --all")
    if undo and choice != forgetting.Selection(messages):
        raise UsageError("--undo takes a MESSAGE or --all: nothing else is known of forgotten mail")
    with open_database(config.state_dir) as database:
        if undo:
            keys = forgetting.chosen_among_forgotten(database, messages)
            if not dry_run:
                allow_again(database, keys)
        else:
            keys = forgetting.chosen(database, choice)
            if keys and not (dry_run or yes or messages):
                _confirm(len(keys))
            if not dry_run:
                forgetting.forget(database, config.state_dir, keys)
    if as_json:
        print_json({"allowed" if undo else "forgotten": len(keys), "dry_run": dry_run})
    elif undo:
        say(f"{counted(len(keys), 'message')} {'would' if dry_run else 'will'} be read again.")
    else:
        say(f"{'Would erase' if dry_run else 'Erased'} {counted(len(keys), 'message')}.")


def _confirm(number: int) -> None:
    if sys.stdin.isatty():
        click.confirm(f"Erase {counted(number, 'message')}?", abort=True, err=True)
