"""Tell the admin's configuration from what spamtune's block adds to it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from spamtune.config.schema import Config
from spamtune.deploy import block, sources
from spamtune.deploy.target import Target, read_target, target_path
from spamtune.model.rules import RuleSet
from spamtune.model.tuning import SiteRules, Tuning
from spamtune.spamassassin.install import is_installed
from spamtune.spamassassin.site import read_rules


def read_site(config: Config) -> SiteRules:
    """The rules without the block, and the part of the block that is in force."""
    if _has_rules_alone(config) and not config.site_dir.exists():
        return SiteRules.untuned(_rules(config, {}, fresh=False))
    return resolve(config, read_target(target_path(config)), fresh=False)


def resolve(config: Config, target: Target, *, fresh: bool) -> SiteRules:
    parts = target.parts
    held = frozenset(sources.set_later(target.path, parts.after))
    edited = {target.path: parts.with_block(b"")} if parts.block else {}
    baseline = replace(_rules(config, edited, fresh), held=held)
    written = block.parse(parts, target.path, baseline.required_score)
    if parts.block:
        written = _as_resolved(written, _rules(config, {}, fresh))
    return SiteRules(baseline, changes_only(written, baseline))


def changes_only(tuning: Tuning, baseline: RuleSet) -> Tuning:
    """Leave out the scores that change nothing, such as those of rules that have since gone."""
    generated = {rule.name for rule in tuning.generated}
    scores = {
        name: scores
        for name, scores in tuning.scores.items()
        if name in generated or (name in baseline.rules and baseline.rules[name].scores != scores)
    }
    return replace(tuning, scores=scores)


def _has_rules_alone(config: Config) -> bool:
    return config.scan.rules_dir is not None and not is_installed()


def _rules(config: Config, edited: Mapping[Path, bytes], fresh: bool) -> RuleSet:
    if config.scan.rules_dir and _has_rules_alone(config):
        from spamtune.engine import config as native

        return native.read_rules(config.site_dir, config.scan.rules_dir, edited=edited)
    return read_rules(config, edited=edited, fresh=fresh)


def _as_resolved(written: Tuning, in_force: RuleSet) -> Tuning:
    """A later line may override the block, and a condition around it may hide it."""
    generated = tuple(rule for rule in written.generated if rule.name in in_force.rules)
    scores = {name: in_force.rules[name].scores for name in written.scores.keys() & in_force.rules}
    return Tuning(in_force.required_score, scores, generated)
