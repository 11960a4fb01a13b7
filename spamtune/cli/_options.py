"""Options that several commands share."""

import functools
import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

Command = Callable[..., None]
Settings = TypeVar("Settings")


class _Path(click.Path):
    """An empty word, as from a shell variable that is not set, would mean the working directory."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("it is empty; name a file or folder.", param, ctx)
        return super().convert(value, param, ctx)


PATH = _Path(path_type=Path, readable=False)
NAME = _Path(readable=False)  # a path, or else an address or key, as it was typed


def _with_options(function: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        function = option(function)
    return function


def overridden(settings: Settings, **given: Any) -> Settings:
    """`settings` with the options that were given on the command line."""
    changes = {key: value for key, value in given.items() if value is not None}
    return replace(settings, **changes)  # type: ignore[type-var]


def common_options(function: Command) -> Command:
    """Add the options that every command has; it receives `config` and `as_json`."""

    @functools.wraps(function)
    def with_config(
        config_file: Path | None, state_dir: Path | None, site_dir: Path | None, **rest: Any
    ) -> None:
        from spamtune.config_file import load_config

        config = overridden(
            load_config(config_file),
            state_dir=state_dir and state_dir.absolute(),
            site_dir=site_dir and site_dir.absolute(),
        )
        click.get_current_context().meta["config_file"] = config_file
        function(config=config, **rest)

    return place_options(with_config)


def place_options(function: Command) -> Command:
    """The same options as they were typed, for a command that reads the config itself."""
    return _with_options(
        function,
        click.option("--config", "config_file", type=PATH, help="The config file."),
        click.option("--state-dir", type=PATH, help="Where spamtune keeps its data."),
        click.option("--site-dir", type=PATH, help="SpamAssassin's site configuration."),
        click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    )


def scan_options(function: Command) -> Command:
    """Add the options that say how rules are run, into `config`. Goes below `common_options`."""

    @functools.wraps(function)
    def with_scan(
        config: Any, engine: str | None, jobs: int | None, rules: Path | None, **rest: Any
    ) -> None:
        scan = overridden(
            config.scan, engine=engine, jobs=jobs, rules_dir=rules and rules.absolute()
        )
        function(config=replace(config, scan=scan), **rest)

    engines = click.Choice(["auto", "spamassassin", "native"])
    return _with_options(
        with_scan,
        click.option("--engine", type=engines, help="What runs the rules (default: auto)."),
        click.option("--jobs", type=click.IntRange(1), metavar="N", help="Worker processes."),
        click.option("--rules", type=PATH, help="Use these rules, not the installed ones."),
    )


def mail_options(function: Command) -> Command:
    """Add `--mailbox`, `--ham` and `--spam`."""
    return _with_options(
        function,
        click.option(
            "--mailbox",
            "mailboxes",
            type=NAME,
            multiple=True,
            metavar="PATH",
            help="A user's whole mailbox, unsorted: Maildir, mbox tree or imaps:// address.",
        ),
        click.option("--ham", type=PATH, multiple=True, help="Good mail: file, folder or mbox."),
        click.option("--spam", type=PATH, multiple=True, help="Spam: file, folder or mbox."),
    )


def input_options(function: Command) -> Command:
    """Add the options that name mail or logs; the command receives `inputs`.

    Goes below `common_options`, since `--fair-sample` goes into `config`.
    """

    @functools.wraps(function)
    def with_inputs(config: Any, fair_sample: bool, **rest: Any) -> None:
        from spamtune.model import Inputs

        inputs = Inputs(*map(rest.pop, ("ham", "spam", "ham_log", "spam_log", "mailboxes")))
        if inputs != Inputs():
            inputs = replace(inputs, fair_sample=fair_sample)
        elif not (fair_sample or config.folders.names_mail):
            fair_sample = _was_fair_sample(config.state_dir)
        if fair_sample:
            config = replace(config, folders=replace(config.folders, fair_sample=True))
        function(config=config, inputs=inputs, **rest)

    return _with_options(
        with_inputs,
        mail_options,
        click.option("--ham-log", type=PATH, multiple=True, help="A mass-check log of good mail."),
        click.option("--spam-log", type=PATH, multiple=True, help="A mass-check log of spam."),
        click.option(
            "--fair-sample",
            is_flag=True,
            help="This mail holds every kind of good mail that the site gets; tune boldly.",
        ),
    )


def _was_fair_sample(state_dir: Path) -> bool:
    from spamtune.mail.filings import last_inputs
    from spamtune.store.database import DATABASE_NAME, open_database

    if not os.path.exists(state_dir / DATABASE_NAME):
        return False
    with open_database(state_dir) as database:
        return last_inputs(database).fair_sample


score_set_option = click.option(
    "--score-set",
    type=click.IntRange(0, 3),
    metavar="N",
    help="0 local tests, 1 with network, 2 with Bayes, 3 with both (default: the site's).",
)


# --- Options that take a number.


class Number(click.FloatRange):
    """A range that also refuses `nan`, which no comparison puts outside it."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


ham_cost_option = click.option(
    "--ham-cost",
    type=Number(0.01, 10_000),
    metavar="N",
    help="How many missed spams one lost good message is worth (default: 9).",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="The same seed gives the same result."
)


# --- The options of the commands that can run on a Dask cluster.


def cluster_options(function: Command) -> Command:
    """Add `--scheduler` and its TLS files, into `config`. Goes below `common_options`."""

    @functools.wraps(function)
    def with_cluster(
        config: Any,
        scheduler: str | None,
        tls_ca_file: Path | None,
        tls_cert: Path | None,
        tls_key: Path | None,
        **rest: Any,
    ) -> None:
        cluster = overridden(
            config.scan.cluster,
            scheduler=scheduler,
            tls_ca_file=tls_ca_file,
            tls_cert=tls_cert,
            tls_key=tls_key,
        )
        function(config=replace(config, scan=replace(config.scan, cluster=cluster)), **rest)

    return _with_options(
        with_cluster,
        click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster."),
        click.option("--tls-ca-file", type=PATH, help="The cluster's certificate authority."),
        click.option("--tls-cert", type=PATH, help="This client's certificate."),
        click.option("--tls-key", type=PATH, help="This client's key."),
    )
