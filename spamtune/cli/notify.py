"""`spamtune notify`."""

import time
from pathlib import Path

import click

from spamtune.cli._options import overridden, place_options
from spamtune.errors import UsageError
from spamtune.output import print_json, say


# Not `common_options`: a config that stops the daemon must not stop the notice of it.
@click.command("notify")
@place_options
def command(
    config_file: Path | None, state_dir: Path | None, site_dir: Path | None, as_json: bool
) -> None:
    """Mail the admin any news that has not been sent yet.

    News is a waiting proposal, an automatic apply or rollback, harm from the live scores, and a
    daemon that has failed for an hour. A timer runs this while the service is on.

    \b
    Examples:
      sudo spamtune notify
    """
    from spamtune.config import Config
    from spamtune.config_file import load_config
    from spamtune.daemon.notices import send_news

    try:
        config = overridden(load_config(config_file), state_dir=state_dir, site_dir=site_dir)
    except UsageError:
        send_news(Config(), int(time.time()), is_config_usable=False)
        raise
    subjects = [notice.subject for notice in send_news(config, int(time.time()))]
    if as_json:
        print_json({"sent": subjects})
    else:
        say(f"Sent: {'; '.join(subjects)}." if subjects else "There is no news.")
