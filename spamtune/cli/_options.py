"""Options that several commands share."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

from spamtune.model.inputs import Inputs

Command = Callable[..., None]
Settings = TypeVar("Settings")

PATH = click.Path(path_type=Path, readable=False)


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
        from spamtune.config.load import load_config

        config = overridden(
            load_config(config_file),
            state_dir=state_dir and state_dir.absolute(),
            site_dir=site_dir and site_dir.absolute(),
        )
        click.get_current_context().meta["config_file"] = config_file
        function(config=config, **rest)

    return _with_options(
        with_config,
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
    """Add `--ham` and `--spam`."""
    return _with_options(
        function,
        click.option("--ham", type=PATH, multiple=True, help="Good mail: file, folder or mbox."),
        click.option("--spam", type=PATH, multiple=True, help="Spam: file, folder or mbox."),
    )


def input_options(function: Command) -> Command:
    """Add the options that name mail or logs; the command receives `inputs`."""

    @functools.wraps(function)
    def with_inputs(ham: Any, spam: Any, ham_log: Any, spam_log: Any, **rest: Any) -> None:
        function(inputs=Inputs(ham, spam, ham_log, spam_log), **rest)

    return _with_options(
        with_inputs,
        mail_options,
        click.option("--ham-log", type=PATH, multiple=True, help="A mass-check log of good mail."),
        click.option("--spam-log", type=PATH, multiple=True, help="A mass-check log of spam."),
    )


score_set_option = click.option(
    "--score-set",
    type=click.IntRange(0, 3),
    metavar="N",
    help="0 local tests, 1 with network, 2 with Bayes, 3 with both (default: the site's).",
)
