"""`spamtune review`."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import (
    common_options,
    input_options,
    overridden,
    scan_options,
    score_set_option,
)
from spamtune.errors import UsageError
from spamtune.output import print_json, say

if TYPE_CHECKING:
    from sqlite3 import Connection

    from spamtune.config import Config
    from spamtune.model import Inputs, Label


@click.command("review")
@click.option("--interactive", "-i", is_flag=True, help="Ask about each message in turn.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help="How many to list (default: 100).",
    default=100,
)
@click.option("--mark-ham", multiple=True, metavar="MESSAGE", help="Decide that this is good mail.")
@click.option("--mark-spam", multiple=True, metavar="MESSAGE", help="Decide that this is spam.")
@click.option("--undo", multiple=True, metavar="MESSAGE", help="Let its folder decide again.")
@common_options
@scan_options
@input_options
@score_set_option
def command(
    config: "Config",
    as_json: bool,
    inputs: "Inputs",
    interactive: bool,
    limit: int,
    mark_ham: tuple[str, ...],
    mark_spam: tuple[str, ...],
    undo: tuple[str, ...],
    score_set: int | None,
) -> None:
    """Find and mend the labels that are most likely wrong.

    Each message is judged by what the other mail teaches. A decision is kept in
    spamtune's store, so your folders are not touched, and it stands until the
    message is moved to the other kind of folder. MESSAGE is a key from the
    list, or a file.

    Also lists unlabelled live mail that the proposal would newly flag.

    \b
    Examples:
      spamtune review --limit 10
      spamtune review --interactive
      spamtune review --mark-ham 72dd41f99fef --mark-spam 2554cd62843e
    """
    from spamtune.model import Label
    from spamtune.store.database import open_database

    marks = {Label.HAM: mark_ham, Label.SPAM: mark_spam, None: undo}
    if interactive and (as_json or any(marks.values())):
        raise UsageError("--interactive goes with neither --json nor a named message")
    with open_database(config.state_dir) as database:
        if any(marks.values()):
            _print_decisions(_mark(database, marks), as_json)
            return
        from spamtune.analyse.review import review
        from spamtune.report.terminal import ask_about, show_review

        found = review(database, overridden(config, score_set=score_set), inputs, limit)
        if as_json:
            print_json(asdict(found))
        elif not interactive:
            show_review(found)
        elif found.can_decide:
            _print_decisions({**ask_about(database, found.suspects)}, as_json)
        else:
            raise UsageError("labels in logs cannot be changed here; move a line to the other log")


def _mark(
    database: "Connection", marks: "dict[Label | None, tuple[str, ...]]"
) -> "dict[str, Label | None]":
    from spamtune.analyse.messages import labelled_key
    from spamtune.mail import messages
    from spamtune.model import Label

    decided: dict[str, Label | None] = {}
    for label, names in marks.items():
        for name in names:
            if decided.setdefault(labelled_key(database, name), label) is not label:
                raise UsageError(f"{name} is given two different decisions; nothing changed")
    for key, label in decided.items():
        if label:
            messages.relabel(database, key, label)
        else:
            with database:
                messages.drop_decisions(database, [key])
    return decided


def _print_decisions(decided: "dict[str, Label | None]", as_json: bool) -> None:
    if as_json:
        print_json({"decided": decided})
    elif decided:
        counts = Counter(decided.values())
        done = ", ".join(
            f"{n:,} {f'as {label}' if label else 'undone'}" for label, n in counts.items()
        )
        say(f"Saved your decisions ({done}). The next `spamtune tune` uses them.")
    else:
        say("Nothing changed.")
