"""Tell the admin's configuration from what spamtune's block adds to it."""

import shutil
from dataclasses import replace
from pathlib import Path

from spamtune.config.schema import Config
from spamtune.deploy import block, sources
from spamtune.deploy.staging import staged
from spamtune.deploy.target import Target, read_target, target_path
from spamtune.model.policy import THRESHOLD
from spamtune.model.rules import RuleSet
from spamtune.model.tuning import SiteRules, Tuning


def read_site(config: Config) -> SiteRules:
    """The rules without the block, and the part of the block that is in force."""
    return resolve(config, read_target(target_path(config)))


def resolve(config: Config, target: Target, *, under: Path | None = None) -> SiteRules:
    parts = target.parts
    held = frozenset(sources.set_later(target.path, parts.after))
    if not parts.block:
        return SiteRules.untuned(replace(rules_in(config, config.site_dir), held=held))
    with staged(target.path, parts.with_block(b""), under=under) as stage:
        baseline = replace(_relocated(rules_in(config, stage), stage, config.site_dir), held=held)
    written = block.parse(parts, target.path, baseline.required_score)
    if held & {THRESHOLD, *written.scores}:
        written = _as_resolved(written, rules_in(config, config.site_dir))
    return SiteRules(baseline, _changes(written, baseline))


def rules_in(config: Config, site_dir: Path) -> RuleSet:
    if config.scan.rules_dir and not shutil.which("spamassassin"):
        from spamtune.engine import config as native

        return native.read_rules(site_dir, config.scan.rules_dir)
    from spamtune.spamassassin.site import read_rules

    return read_rules(config, site_dir)


def _as_resolved(written: Tuning, in_force: RuleSet) -> Tuning:
    scores = {name: in_force.rules[name].scores for name in written.scores.keys() & in_force.rules}
    return Tuning(in_force.required_score, {**written.scores, **scores}, written.generated)


def _changes(tuning: Tuning, baseline: RuleSet) -> Tuning:
    """Leave out the scores that change nothing, such as those of rules that have since gone."""
    generated = {rule.name for rule in tuning.generated}
    scores = {
        name: scores
        for name, scores in tuning.scores.items()
        if name in generated or (name in baseline.rules and baseline.rules[name].scores != scores)
    }
    return replace(tuning, scores=scores)


def _relocated(staged_rules: RuleSet, stage: Path, site_dir: Path) -> RuleSet:
    old, new = str(stage), str(site_dir)
    rules = dict(staged_rules.rules)
    for name, rule in rules.items():
        if old in rule.defined_in or old in rule.scored_in:
            rules[name] = replace(
                rule,
                defined_in=rule.defined_in.replace(old, new),
                scored_in=rule.scored_in.replace(old, new),
            )
    return replace(staged_rules, rules=rules)
