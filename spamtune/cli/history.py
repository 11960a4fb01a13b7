"""`spamtune history`."""

from typing import TYPE_CHECKING

import click

from spamtune.cli._changes import summary, warn_if_unfinished
from spamtune.cli._options import common_options
from spamtune.output import counted, print_json, print_table, say, when

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.deploy.history import Entry


@click.command("history")
@common_options
def command(config: "Config", as_json: bool) -> None:
    """List every apply and rollback, oldest first.

    \b
    Examples:
      spamtune history
      spamtune history --json | jq '.entries[-1].after.scores'
    """
    from spamtune.deploy import history

    warn_if_unfinished(config)
    entries = history.entries(config)
    standing = history.in_force(entries)
    if as_json:
        listed = [history.entry_to_json(entry) for entry in entries]
        print_json({"in_force": standing and standing.number, "entries": listed})
    elif not entries:
        say(f"Nothing has been applied to {config.site_dir}.")
    else:
        rows = [[e.number, when(e.time), _action(e), _result(e, entries)] for e in entries]
        print_table(["#", "When", "What", "Result"], rows, "rllw")
        say()
        say(f"Change {standing.number} is in force." if standing else "No change is in force.")
        if trouble := history.block_trouble(config, standing):
            say(trouble)


def _result(entry: "Entry", entries: "list[Entry]") -> str:
    if entry.action == "teach":
        return f"Bayes learned {counted(entry.taught, 'new message')}; no score changed"
    if any(each.number == entry.undoes and each.action == "teach" for each in entries):
        return "nothing changed, as Bayes does not unlearn"
    return summary(entry.after)


def _action(entry: "Entry") -> str:
    action = f"rollback of {entry.undoes}" if entry.undoes else entry.action
    return f"{action} (auto)" if entry.automatic else action
