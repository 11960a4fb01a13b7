"""`spamtune learn`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from spamtune.cli._options import common_options, mail_options
from spamtune.errors import SpamtuneError
from spamtune.output import counted, print_json, say

if TYPE_CHECKING:
    from sqlite3 import Connection

    from spamtune.config import Config
    from spamtune.model import Location


@click.command("learn")
@mail_options
@common_options
@click.option("--backup", is_flag=True, help="Only print the database, as sa-learn --backup does.")
def command(
    config: "Config",
    as_json: bool,
    backup: bool,
    mailboxes: "tuple[Location, ...]",
    ham: tuple[Path, ...],
    spam: tuple[Path, ...],
) -> None:
    """Teach the scanner's Bayes database the labelled mail.

    It learns as the account in bayes.user, with other filters' markup taken out. Messages that
    it already knows are skipped, and relabelled ones are relearned. Of whole mailboxes it learns
    only what a person moved, answered or confirmed.

    \b
    Examples:
      sudo spamtune learn
      spamtune learn --ham ~/Maildir --spam ~/Maildir/.Junk
    """
    from spamtune.model import Basis, Inputs, Label

    if backup:
        from spamtune.spamassassin.learning import backup_text

        if as_json or ham or spam or mailboxes:
            raise click.UsageError("--backup takes no mail and prints no JSON")
        click.echo(backup_text(config), nl=False)
        return

    import logging

    from spamtune.deploy.apply import Labels, teach
    from spamtune.mail.intake import take_in

    def labelled(database: "Connection") -> Labels:
        intake = take_in(database, config, Inputs(ham, spam, mailboxes=mailboxes))
        for note in intake.notes:
            logging.getLogger(__name__).info("%s", note)
        if not intake.mail:
            raise SpamtuneError("there is no labelled mail to learn; give --ham and --spam")
        return {
            mail.key: mail.label
            for mail in intake.mail
            if mail.basis is not Basis.PLACED or mail.flagged == (mail.label is Label.HAM)
        }

    learned = teach(config, labelled)
    if as_json:
        print_json({"learned": learned, "user": config.bayes.user})
    else:
        whose = f"The Bayes database of {config.bayes.user}" if config.bayes.user else "Bayes"
        say(f"{whose} learned {counted(learned, 'new message')}.")
