"""Ask SpamAssassin what it makes of a new file, before and after it is in place."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from spamtune.config.schema import Config
from spamtune.deploy.plan import Plan
from spamtune.errors import SpamtuneError
from spamtune.model.rules import RuleSet
from spamtune.privileges import is_readable_by
from spamtune.spamassassin.site import lint, read_rules


def lint_failure(config: Config, edited: Mapping[Path, bytes]) -> str | None:
    """What lint, run as the scanning user, would object to with these files' new contents."""
    try:
        lint(config, user=config.bayes.user, edited=edited, fresh=True)
    except SpamtuneError as error:
        return str(error)
    return None


def require_clean_lint(config: Config, plan: Plan) -> None:
    failure = lint_failure(config, {plan.target.path: plan.data})
    user, path = config.bayes.user, plan.target.path
    if failure is None:
        if path.exists() and not is_readable_by(user, path):  # which lint lets pass
            raise SpamtuneError(
                f"nothing changed: {user} cannot read {path}, so its scores would never be used; "
                "make it readable, or name another file in apply.file"
            )
        return
    if own_failure := lint_failure(config, {}):
        raise SpamtuneError(f"nothing changed: {own_failure}")
    raise SpamtuneError(f"nothing changed, as the new scores would not load: {failure}")


def require_in_force(config: Config, plan: Plan) -> None:
    """Every score that SpamAssassin now resolves must be the one that was measured."""
    in_force, baseline = read_rules(config, fresh=True), plan.site.baseline
    tuning = plan.proposal.tuning
    if _definitions(in_force, but=[r.name for r in tuning.generated]) != _definitions(baseline):
        raise SpamtuneError("the rules changed during the apply, so run `spamtune tune` again")
    if not _agree([in_force.required_score], [tuning.required_score]):
        raise SpamtuneError(f"something else sets required_score {in_force.required_score:g}")
    expected = {name: rule.scores for name, rule in baseline.rules.items()} | {**tuning.scores}
    for name, scores in expected.items():
        if name not in in_force.rules:
            raise SpamtuneError(f"SpamAssassin does not load {name} from {plan.target.path}")
        if not _agree(in_force.rules[name].scores, scores):
            source = in_force.rules[name].scored_in or "its default"
            raise SpamtuneError(f"the score of {name} is not the proposed one, but from {source}")


def _definitions(rule_set: RuleSet, but: Sequence[str] = ()) -> dict[str, str]:
    return {name: rule.definition for name, rule in rule_set.rules.items() if name not in but}


def _agree(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(math.isclose(a, b, abs_tol=1e-9) for a, b in zip(first, second, strict=True))
