"""Put a plan live, and take it back. Both run inside `transaction.exclusive`."""

import time
from dataclasses import dataclass
from functools import partial

from spamtune.config.schema import Config
from spamtune.deploy import block, checks, teach, transaction
from spamtune.deploy.history import Entry
from spamtune.deploy.plan import Plan
from spamtune.deploy.services import reachable_services
from spamtune.deploy.target import read_target
from spamtune.errors import SpamtuneError


@dataclass(frozen=True)
class Done:
    entry: Entry
    reloaded: tuple[str, ...]
    taught: int = 0


def apply_plan(config: Config, plan: Plan, *, reload: bool, automatic: bool = False) -> Done:
    checks.require_clean_lint(config, plan)
    # First, because scores that count on Bayes must never be live before it has learned.
    wanted = plan.proposal.teach
    taught = teach.teach(config, partial(teach.still_labelled, wanted)) if wanted else 0
    entry = Entry(
        number=transaction.next_number(config),
        action="apply",
        time=int(time.time()),
        file=plan.target.path.name,
        before=plan.site.live if plan.target.parts.block else None,
        after=plan.proposal.tuning,
        existed=plan.target.data is not None,
        digest=transaction.digest(plan.data),
        proposal_created=plan.proposal.created,
        automatic=automatic,
    )
    to_reload = reachable_services(config) if reload else []
    transaction.change(
        config,
        plan.target,
        plan.data,
        entry,
        verify=lambda: checks.require_in_force(config, plan),
        to_reload=to_reload,
    )
    return Done(entry, tuple(service.name for service in to_reload), taught)


def roll_back(config: Config, applied: Entry, *, reload: bool, automatic: bool = False) -> Done:
    """Bring back the block from before `applied`. What the admin edited since then stays."""
    target = read_target(config.site_dir / applied.file)
    data = transaction.undone(config, applied, target)
    assert applied.after is not None
    threshold = applied.after.required_score
    entry = Entry(
        number=transaction.next_number(config),
        action="rollback",
        time=int(time.time()),
        file=applied.file,
        before=block.parse(target.parts, target.path, threshold) if target.parts.block else None,
        after=applied.before,
        existed=target.data is not None,
        digest=transaction.digest(data),
        undoes=applied.number,
        automatic=automatic,
    )
    failure = checks.lint_failure(config, {target.path: data or b""})
    # A fault that is there either way must not stand between the admin and the old scores.
    if failure and not checks.lint_failure(config, {}):
        raise SpamtuneError(f"nothing changed, as the old scores would not load: {failure}")
    to_reload = reachable_services(config) if reload and data != target.data else []
    transaction.change(config, target, data, entry, verify=lambda: None, to_reload=to_reload)
    return Done(entry, tuple(service.name for service in to_reload))
