"""--mailbox and --fair-sample, as a command receives them."""

import click
from click.testing import CliRunner

from spamtune.cli._options import common_options, input_options
from spamtune.mail.intake import take_in
from spamtune.store.database import open_database
from tests.support.mailboxes import file_in


@click.command()
@common_options
@input_options
def read(config, as_json, inputs):
    with open_database(config.state_dir) as database:
        print(len(take_in(database, config, inputs).mail), config.folders.fair_sample)


def test_fair_sample_goes_with_the_mail_that_it_was_said_of(tmp_path):
    file_in(tmp_path / "ann", "", 0)
    file_in(tmp_path / "bob", ".Junk", 1)
    (tmp_path / "empty.yaml").touch()
    common = ["--config", f"{tmp_path}/empty.yaml", "--state-dir", f"{tmp_path}/state"]
    ann, bob = (["--mailbox", f"{tmp_path}/{user}"] for user in ("ann", "bob"))
    runs = ([*ann, *bob, "--fair-sample"], [], ann, [], ["--fair-sample"])
    printed = [CliRunner().invoke(read, [*common, *options]).stdout.strip() for options in runs]
    assert printed == ["2 True", "2 True", "1 False", "1 False", "1 True"]
