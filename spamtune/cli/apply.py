"""`spamtune apply`."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from spamtune.cli import _changes
from spamtune.cli._options import common_options
from spamtune.errors import UsageError
from spamtune.output import counted, print_json, say

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.deploy.apply import Deployment

_CHANGES_SHOWN = 15


@click.command("apply")
@_changes.yes_option
@click.option("--dry-run", is_flag=True, help="Run the checks and change nothing.")
@_changes.no_reload_option
@click.option("--auto", is_flag=True, help="Unattended: rate-limited, and undoes harm.")
@common_options
def command(
    config: "Config", as_json: bool, yes: bool, dry_run: bool, no_reload: bool, auto: bool
) -> None:
    """Put the proposal live, or leave everything as it was.

    Writes one marked block in local.cf, checks it with SpamAssassin, and reloads the scanner.
    If any step fails, the old file is put back. If the daemon is just working out a proposal,
    apply waits for it.

    \b
    Examples:
      sudo spamtune apply --dry-run
      sudo spamtune apply
      sudo spamtune apply --yes --no-reload
    """
    from spamtune.daemon.status import wait_for_retune

    config = _changes.for_this_site(config)
    if auto and dry_run:
        raise UsageError("give --auto or --dry-run, not both")
    if not auto:
        wait_for_retune(config)
    if auto:
        _unattended(config, as_json, no_reload)
    elif dry_run:
        _rehearse(config, as_json, no_reload)
    else:
        _apply(config, as_json, yes, no_reload)


def _apply(config: "Config", as_json: bool, yes: bool, no_reload: bool) -> None:
    from spamtune.deploy import history, transaction
    from spamtune.deploy.apply import apply_plan
    from spamtune.deploy.plan import make_plan, waiting_proposal

    if not history.directory(config).exists():
        waiting_proposal(config)  # without one, leave no trace in the site directory
    done: Deployment | None = None
    with transaction.exclusive(config, reload=not no_reload):
        plan = make_plan(config, waiting_proposal(config))
        if not (as_json and yes):
            with redirect_stdout(sys.stderr if as_json else sys.stdout):
                _changes.print_plan(plan, _CHANGES_SHOWN)
                _print_gain(config, plan.proposal.created)
        if plan.does_something:
            if not yes:
                write = f"Write these scores to {plan.target.path}?"
                _changes.confirm("Teach Bayes?" if plan.only_teaches else write)
            done = apply_plan(config, plan, reload=not no_reload)
    if as_json:
        print_json(_changes.plan_to_json(plan) | _changes.done_to_json(done))
    elif done and plan.only_teaches:
        say(f"Bayes learned {counted(done.taught, 'new message')}, as change {done.entry.number}.")
        say("No score changed, so nothing needs a reload.")
    elif done:
        if plan.proposal.teach:
            say(f"Bayes learned {counted(done.taught, 'new message')}.")
        say(f"Applied to {plan.target.path} as change {done.entry.number}.")
        _changes.print_reload(done, no_reload)
        say("To undo it: spamtune rollback")


def _print_gain(config: "Config", proposal_created: int) -> None:
    from spamtune.daemon.notices import gain, read_facts

    facts = read_facts(config)
    if facts.waiting and facts.figures and facts.figures.proposal_created == proposal_created:
        say(f"{gain(facts.figures)} `spamtune report` shows the risks.")


def _rehearse(config: "Config", as_json: bool, no_reload: bool) -> None:
    from spamtune.deploy.apply import require_clean_lint
    from spamtune.deploy.plan import make_plan, waiting_proposal
    from spamtune.deploy.services import find_services

    _changes.warn_if_unfinished(config)
    plan = make_plan(config, waiting_proposal(config))
    require_clean_lint(config, plan)
    is_reloading = plan.changes_the_file and not no_reload
    names = [service.name for service in find_services(config)] if is_reloading else []
    if as_json:
        print_json(_changes.plan_to_json(plan) | {"changed": False, "would_reload": names})
        return
    _changes.print_plan(plan, _CHANGES_SHOWN)
    say(f"Lint passes. Would reload {', '.join(names) or 'nothing'}. Nothing was changed.")


def _unattended(config: "Config", as_json: bool, no_reload: bool) -> None:
    from spamtune.deploy.apply import apply_unattended

    result = apply_unattended(config, reload=not no_reload)
    if as_json:
        print_json({"message": result.message} | _changes.done_to_json(result.done))
        return
    say(result.message)
    if result.done:
        _changes.print_reload(result.done, no_reload)
