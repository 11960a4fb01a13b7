"""`spamtune rollback`."""

from typing import TYPE_CHECKING

import click

from spamtune.cli import _changes
from spamtune.cli._options import common_options
from spamtune.errors import SpamtuneError
from spamtune.output import print_json, say, when

if TYPE_CHECKING:
    from spamtune.config import Config

_BAYES_STAYS = (
    "Bayes keeps what it was taught. Under the earlier scores, it may count against kinds of good "
    "mail that it was never shown."
)


@click.command("rollback")
@_changes.yes_option
@_changes.no_reload_option
@common_options
def command(config: "Config", as_json: bool, yes: bool, no_reload: bool) -> None:
    """Undo the last apply; run it again to go further back.

    The file comes back byte for byte. If you have edited it since, your edits stay and only
    spamtune's block goes back.

    \b
    Examples:
      sudo spamtune rollback
      sudo spamtune rollback --yes --no-reload
    """
    from spamtune.deploy import history, transaction
    from spamtune.deploy.apply import Deployment, roll_back

    config = _changes.for_this_site(config)
    nothing = SpamtuneError(f"there is no apply to undo in {config.site_dir}")
    if not history.directory(config).exists():
        raise nothing
    with transaction.exclusive(config, reload=not no_reload) as unfinished:
        if unfinished and unfinished.action == "apply":  # that is the one the admin means
            if as_json:
                print_json(_changes.done_to_json(Deployment(unfinished, ())) | {"number": None})
            else:
                say("Undid the unfinished apply.")
            return
        applied = next(iter(history.standing(history.entries(config))), None)
        if applied is None:
            raise nothing
        earlier = _changes.summary(applied.before)
        if not yes and applied.action == "apply":
            caution = f"{_BAYES_STAYS} " if applied.teaches else ""
            _changes.confirm(f"{caution}Go back to before {when(applied.time)} ({earlier})?")
        done = roll_back(config, applied, reload=not no_reload)
    if as_json:
        print_json(_changes.done_to_json(done) | {"undoes": applied.number})
        return
    if applied.action == "teach":
        say(
            f"Change {applied.number} only taught Bayes, which cannot be undone, so nothing "
            "changed. Run `spamtune rollback` again to undo the change before it."
        )
        return
    say(f"Undid change {applied.number}. {config.site_dir / applied.file} is back to {earlier}.")
    if applied.teaches and yes:
        say(_BAYES_STAYS)
    _changes.print_reload(done, no_reload)
