"""What `diff`, `apply`, `rollback` and `history` share."""

import logging
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from spamtune.errors import SpamtuneError
from spamtune.output import counted, print_table, say, when

if TYPE_CHECKING:
    from spamtune.config import Config
    from spamtune.deploy.apply import Deployment
    from spamtune.deploy.plan import ApplyPlan, Change
    from spamtune.model import Tuning

log = logging.getLogger(__name__)

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
no_reload_option = click.option("--no-reload", is_flag=True, help="Leave running scanners alone.")


def for_this_site(config: "Config") -> "Config":
    """The machine's own reload command and probe are not meant for another `--site-dir`."""
    import os

    from spamtune.config_file import DEFAULT_PATH, load_config

    named = click.get_current_context().meta["config_file"] or os.environ.get("SPAMTUNE_CONFIG")
    if named and Path(named).resolve() != DEFAULT_PATH.resolve():
        return config
    if load_config(DEFAULT_PATH if named else None).site_dir.resolve() == config.site_dir.resolve():
        return config
    return replace(config, apply=replace(config.apply, reload_command=None, probe=None))


def confirm(question: str) -> None:
    sys.stdout.flush()  # in a pipe, the question would overtake what it is about
    try:
        is_agreed = click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        raise SpamtuneError("no answer, so nothing changed; --yes skips the question") from None
    if not is_agreed:
        raise SpamtuneError("nothing changed")


def warn_if_unfinished(config: "Config") -> None:
    from spamtune.deploy.history import pending_path

    if pending_path(config).exists():
        log.warning("a change is under way or was cut short; `spamtune rollback` cleans up")


def plan_to_json(plan: "ApplyPlan") -> dict[str, Any]:
    return {
        "file": str(plan.target.path),
        "changes_the_file": plan.changes_the_file,
        "score_sets": list(plan.proposal.score_sets),
        "required_score": {
            "stock": plan.site.stock_rules.required_score,
            "live": plan.site.live.required_score,
            "proposed": plan.proposal.tuning.required_score,
        },
        "changes": [asdict(change) for change in plan.changes],
        "local_only": plan.proposal.is_local_only,
        "messages_to_teach": len(plan.proposal.teach),
        "set_after_the_block": sorted(plan.site.stock_rules.held),
    }


def print_plan(plan: "ApplyPlan", most: int | None = None) -> None:
    from spamtune.model import LOCAL_ONLY

    if plan.only_teaches:
        say(
            f"The proposal of {when(plan.proposal.created)} changes no score. It teaches Bayes "
            f"{counted(len(plan.proposal.teach), 'labelled message')}, which cannot be undone."
        )
        return
    if not plan.changes_the_file:
        say(f"{plan.target.path} already holds the proposed scores.")
        return
    changes = plan.changes
    say(f"The proposal of {when(plan.proposal.created)} changes {counted(len(changes), 'rule')}.")
    if changes:
        say()
        rows = [row for change in changes[:most] for row in _rows(change)]
        print_table(["Rule", "Set", "Live", "New", "Description"], rows, "lrrrw")
        say()
    if most and len(changes) > most:
        say(f"These are the {most} largest changes; `spamtune diff` lists them all.")
    old, new = plan.site.live.required_score, plan.proposal.tuning.required_score
    say(f"required_score {f'stays at {old:g}' if old == new else f'goes from {old:g} to {new:g}'}.")
    if held := sorted(plan.site.stock_rules.held):
        names = ", ".join(held[:5]) + (f" and {len(held) - 5:,} more" if held[5:] else "")
        say(f"Left as you set them after spamtune's block, or after an apply: {names}.")
    if exempting := plan.site.stock_rules.exempting:
        others = f" or {counted(len(exempting) - 1, 'other rule')} of yours" * (len(exempting) > 1)
        say(f"Mail that hits {exempting[0]}{others} keeps the stock scores' verdict.")
    if plan.proposal.is_local_only:
        say(LOCAL_ONLY)
    if plan.proposal.teach:
        say(
            f"Bayes is first taught {counted(len(plan.proposal.teach), 'labelled message')}; "
            "Bayes does not unlearn them after a rollback."
        )


def done_to_json(done: "Deployment | None") -> dict[str, Any]:
    return {
        "changed": done is not None,
        "number": done and done.entry.number,
        "reloaded": list(done.reloaded) if done else [],
        "taught": done.taught if done else 0,
    }


def print_reload(done: "Deployment", no_reload: bool) -> None:
    if done.entry.action == "teach":
        return
    if done.reloaded:
        say(f"Reloaded {', '.join(done.reloaded)}.")
    elif no_reload:
        say("Running scanners keep the earlier scores until you reload them.")
    elif done.entry.before != done.entry.after:
        say(
            "Found no running scanner that uses this site directory. If there is one, reload it "
            "now, and set apply.reload_command in the config."
        )


def summary(tuning: "Tuning | None") -> str:
    if tuning is None:
        return "your own scores, with no spamtune block"
    return f"{counted(len(tuning.scores), 'tuned rule')}, required_score {tuning.required_score:g}"


def _rows(change: "Change") -> list[list[str]]:
    sets: dict[tuple[float, float], list[str]] = {}
    for number, (old, new) in enumerate(zip(change.live, change.proposed, strict=True)):
        if old != new:
            sets.setdefault((old, new), []).append(str(number))
    rows = [["", ",".join(ns), f"{old:.3f}", f"{new:.3f}", ""] for (old, new), ns in sets.items()]
    rows[0][0], rows[0][-1] = change.name, change.description
    return rows
