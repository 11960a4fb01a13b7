"""The site's configuration, with and without spamtune's block, and what is left of the block after
the stock scores or the admin's policy have changed.

A score line sets all four score sets, so the block repeats the stock scores of the sets that it did
not tune, and hides later changes to them. Relative scores are no way out: they revive a rule that
an update switches off, and fail lint once it loses its score line, which would keep all later
updates from the scanner. So the block notes the stock scores that it was written over.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from spamtune.config import Config
from spamtune.errors import SpamtuneError, UsageError
from spamtune.files import replacing, sync_directory
from spamtune.model import GeneratedRule, OwnConfig, RuleSet, Scores, SiteRules, Tally, Tuning
from spamtune.siteconf import block, policy
from spamtune.siteconf.policy import THRESHOLD, require_pinned_rules

_SETS = range(4)


def tuned_sets(site: SiteRules) -> frozenset[int]:
    """The score sets for which the live block holds fitted scores."""
    live, stock = site.live, site.stock_rules.rules
    generated = {n for rule in live.generated for n in _SETS if live.scores[rule.name][n]}
    lines = [name for name in live.scores if name in stock]
    differing = [sum(live.scores[name][n] != _was(site, name)[n] for name in lines) for n in _SETS]
    # A block from version 0.1 has no notes, and an update may have moved some of its scores.
    least = len(lines) / 2 if generated and not site.written_over else 0
    return frozenset(generated | {n for n in _SETS if differing[n] > least})


def carried_forward(site: SiteRules, pinned: Sequence[str], generate: bool = True) -> Tuning:
    """The fitted scores that today's policy still allows, over today's stock scores."""
    stock_rules, live, tuned = site.stock_rules, site.live, set(tuned_sets(site))
    generated: dict[GeneratedRule, Scores] = {}
    for rule in live.generated:
        scores = live.scores[rule.name]
        usable = _usable(rule, scores, stock_rules, pinned) if generate else None
        if usable:
            generated[usable] = scores
        else:  # the other scores of such a set count on it to let good mail through
            tuned -= {n for n in _SETS if scores[n] < 0}

    def rescored(name: str, score_set: int) -> float:
        fitted = live.scores[name][score_set]
        allowed = policy.allowed_range(stock_rules, name, score_set, pinned)
        is_fitted = score_set in tuned and fitted != _was(site, name)[score_set]
        is_kept = is_fitted and allowed and allowed[0] <= fitted <= allowed[1]
        return fitted if is_kept else stock_rules.rules[name].scores[score_set]

    kept = {
        rule: four
        for rule, scores in generated.items()
        if any(four := _four(scores[n] if n in tuned else 0.0 for n in _SETS))
    }
    rules = live.scores.keys() & stock_rules.rules.keys()
    all_scores = {name: _four(rescored(name, n) for n in _SETS) for name in sorted(rules)}
    all_scores |= {rule.name: four for rule, four in kept.items()}
    is_held = policy.THRESHOLD in stock_rules.held
    threshold = stock_rules.required_score if is_held else live.required_score
    return changes_only(Tuning(threshold, all_scores, tuple(kept)), stock_rules)


def refreshed(
    site: SiteRules, pinned: Sequence[str], generate: bool, threshold_range: Sequence[float]
) -> Tuning | None:
    """The block to propose if no better scores are found; None while the live one is up to date."""
    stock_rules, live = site.stock_rules, site.live
    carried = carried_forward(site, pinned, generate)
    low, high = policy.threshold_range(stock_rules, threshold_range)
    if not low <= carried.required_score <= high:
        carried = Tuning(stock_rules.required_score, carried.scores, carried.generated)
    exempt = stock_rules.exempting if carried != Tuning(stock_rules.required_score) else ()
    has_moved = any(
        _was(site, name) != stock_rules.rules[name].scores
        for name in live.scores
        if name in stock_rules.rules
    )
    is_exemption_stale = (live.exempt or ()) != exempt or (exempt and has_moved)
    return carried if carried != live or is_exemption_stale else None


def _usable(
    rule: GeneratedRule, scores: Scores, stock_rules: RuleSet, pinned: Sequence[str]
) -> GeneratedRule | None:
    """A tally outlives the loss of some of its terms."""
    terms = tuple(t for t in rule.terms if not policy.policy_reason(stock_rules, t, pinned))
    if isinstance(rule, Tally) and terms:
        weights = dict(zip(rule.terms, rule.weights, strict=True))
        rule = Tally(terms, tuple(weights[term] for term in terms), rule.least)
    ranges = (policy.generated_range(stock_rules, rule, n) for n in _SETS)
    is_within = all(low <= score <= high for score, (low, high) in zip(scores, ranges, strict=True))
    return rule if is_within and terms == rule.terms else None


def _four(values: Iterable[float]) -> Scores:
    first, second, third, fourth = values
    return first, second, third, fourth


def _was(site: SiteRules, name: str) -> Scores:
    return site.written_over.get(name, site.stock_rules.rules[name].scores)


# --- The site's config files as text: their order, their includes, and who has the last word.

_INCLUDE = re.compile(rb"^[ \t]*include[ \t]+([^#\n\0]+)", re.MULTILINE | re.IGNORECASE)
_SETS_A_SCORE = re.compile(
    rb"^[ \t]*(?:score[ \t]+(\w+)|required[-_](?:score|hits))[ \t]([^#\n]*)",
    re.MULTILINE | re.IGNORECASE,
)
_BLOCKS_A_RECIPIENT = re.compile(rb"^[ \t]*bl[ao]cklist[-_]to[ \t]", re.MULTILINE | re.IGNORECASE)
_VALUE = re.compile(rb"(\(?)(-?[0-9]+(?:\.[0-9]*)?)")


def config_files(directory: Path, suffix: str = ".cf") -> list[Path]:
    """The files that SpamAssassin loads from a directory, in its order."""
    found = (path for path in directory.iterdir() if path.name.lower().endswith(suffix))
    return sorted((path for path in found if os.path.isfile(path)), key=os.fsencode)


def texts(paths: Iterable[Path], seen: set[str] | None = None) -> Iterator[tuple[Path, bytes]]:
    """Each readable file and all that it includes, once. SpamAssassin skips the others too."""
    seen = set() if seen is None else seen
    for path in paths:
        real = os.path.realpath(path)
        if real not in seen and os.path.isfile(real):
            seen.add(real)
            with suppress(OSError):
                text = path.read_bytes()
                yield path, text
                yield from texts(_included(path, text), seen)


def set_later(path: Path, rest: bytes) -> dict[str, Path]:
    """The scores, and THRESHOLD, that are set in `rest` of `path` or in a file loaded after it.

    Conditions are not evaluated: a line that may come into force counts.
    """
    later = [file for file in config_files(path.parent) if os.fsencode(file) > os.fsencode(path)]
    return {
        match[1].decode() if match[1] else THRESHOLD: file
        for file, text in [(path, rest), *texts([*_included(path, rest), *later])]
        for match in _SETS_A_SCORE.finditer(text)
    }


def set_earlier(path: Path, start: bytes) -> list[tuple[str, str, Path]]:
    """The name, values and file of each such line in `start` of `path` or in an earlier file."""
    earlier = [file for file in config_files(path.parent) if os.fsencode(file) < os.fsencode(path)]
    found = texts([*earlier, *_included(path, start)], {os.path.realpath(path)})
    return [
        (match[1].decode() if match[1] else THRESHOLD, _values(match[2]), file)
        for file, text in [*found, (path, start)]
        for match in _SETS_A_SCORE.finditer(text)
    ]


def _values(text: bytes) -> str:
    """Numbers alone, and the same however they are spelt."""
    found = _VALUE.findall(text)
    return " ".join(f"({float(n):g})" if bracket else f"{float(n):g}" for bracket, n in found)


def _included(path: Path, text: bytes) -> list[Path]:
    return [path.parent / os.fsdecode(match[1].strip()) for match in _INCLUDE.finditer(text)]


# --- The admin's file that holds the block.

LARGEST_FILE = 16 << 20
_NEW_FILE_MODE = 0o644  # the scanning user must be able to read it


@dataclass(frozen=True)
class Target:
    path: Path
    data: bytes | None  # None where there is no such file

    @property
    def parts(self) -> block.Parts:
        return block.split(self.data or b"", self.path)


def target_path(config: Config) -> Path:
    name = config.apply.file
    if "/" in name or not name.endswith(".cf"):
        raise UsageError(
            f"apply.file is {name!r} but must name a .cf file in site_dir, such as zz_spamtune.cf"
        )
    if not config.site_dir.is_dir():
        raise SpamtuneError(
            f"there is no SpamAssassin site directory at {config.site_dir}; "
            "install SpamAssassin, or name the directory with --site-dir"
        )
    return config.site_dir / name


def read_target(path: Path) -> Target:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise SpamtuneError(f"{path} is not a plain file; name another one in apply.file")
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        return Target(path, None)
    except OSError as error:
        raise SpamtuneError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > LARGEST_FILE:
        raise SpamtuneError(
            f"{path} is over {LARGEST_FILE >> 20} MB; give spamtune its own file in apply.file"
        )
    return Target(path, data)


def install(path: Path, data: bytes | None) -> None:
    """Replace or remove the file in one step, keeping its symlink, owner, mode and labels."""
    real = Path(os.path.realpath(path))
    if data is None:
        real.unlink(missing_ok=True)
        sync_directory(real.parent)
    elif not real.exists():
        with replacing(real, mode=_NEW_FILE_MODE) as file:
            file.write(data)
    else:
        old = real.stat()
        owner = (old.st_uid, old.st_gid)
        with replacing(real, mode=stat.S_IMODE(old.st_mode), owner=owner) as file:
            file.write(data)
            _copy_attributes(real, file.fileno())


def _copy_attributes(source: Path, descriptor: int) -> None:
    """SELinux labels and ACLs, on systems and file systems that have them."""
    with suppress(OSError, AttributeError):
        for name in os.listxattr(source):
            with suppress(OSError):
                os.setxattr(descriptor, name, os.getxattr(source, name))


# --- Tell the admin's configuration from what spamtune's block adds to it.


def read_site(config: Config) -> SiteRules:
    """The rules without the block, and the part of the block that is in force."""
    if _has_rules_alone(config) and not config.site_dir.exists():
        site = SiteRules.untuned(_rules(config, {}, fresh=False))
    else:
        site = resolve(config, read_target(target_path(config)), fresh=False)
    require_pinned_rules(site.stock_rules, config.pinned)
    return site


def resolve(config: Config, target: Target, *, fresh: bool) -> SiteRules:
    parts = target.parts
    edited = {target.path: parts.with_block(b"")} if parts.block else {}
    rules = _rules(config, edited, fresh)
    later, own, fresh_edits = set_later(target.path, parts.after), *own_scores(target)
    real = cache(os.path.realpath)
    own_files = {real(path): text for path, text in texts(config_files(config.site_dir))}
    names = own.scores.keys() | later.keys()
    if any(map(_BLOCKS_A_RECIPIENT.search, own_files.values())):
        names |= {"USER_IN_BLOCKLIST_TO", "USER_IN_BLACKLIST_TO"}  # a block list of few points
    scored = [rules.rules[name] for name in names if name in rules.rules]
    own = replace(
        own,
        rules=frozenset(n for n, rule in rules.rules.items() if real(rule.defined_in) in own_files),
        decisive=frozenset(
            r.name for r in scored if max(r.scores) >= rules.required_score and not r.is_subrule
        ),
    )
    stock_rules = replace(rules, held=own.edited.union(later, fresh_edits), own=own)
    written = block.parse(parts, target.path, stock_rules.required_score)
    if parts.block:
        written = _as_resolved(written, _rules(config, {}, fresh))
    notes = block.parse_notes(parts)
    return SiteRules(stock_rules, changes_only(written, stock_rules), notes.stock if notes else {})


def own_scores(target: Target) -> tuple[OwnConfig, frozenset[str]]:
    """The admin's lines above the block, and the names whose lines have changed since the apply."""
    parts = target.parts
    lines = set_earlier(target.path, parts.before)
    scores: dict[str, str] = {}
    for name, values, _ in lines:
        scores[name] = f"{scores[name]}; {values}".strip() if name in scores else values
    near = frozenset(name for name, _, file in lines if file.name in ("local.cf", target.path.name))
    notes = block.parse_notes(parts)
    if notes is None:
        return OwnConfig(scores=scores, in_local_cf=near), frozenset()
    watched = {THRESHOLD, *notes.stock, *notes.yours, *near}
    changed = frozenset(name for name in watched if scores.get(name) != notes.yours.get(name))
    edited = (changed | notes.edited).intersection(scores)
    return OwnConfig(scores=scores, in_local_cf=near, edited=edited), changed


def overridden_edits(target: Target) -> list[str]:
    """What the admin has changed above the block to no effect, as the block sets it again."""
    in_block = _SETS_A_SCORE.findall(target.parts.block)
    names = {name.decode() or THRESHOLD for name, _ in in_block}
    return sorted(own_scores(target)[1] & names - set_later(target.path, target.parts.after).keys())


def changes_only(tuning: Tuning, stock_rules: RuleSet) -> Tuning:
    """Leave out the scores that change nothing, such as those of rules that have since gone."""
    generated = {rule.name for rule in tuning.generated}
    scores = {
        name: scores
        for name, scores in tuning.scores.items()
        if name in generated
        or (name in stock_rules.rules and stock_rules.rules[name].scores != scores)
    }
    return replace(tuning, scores=scores)


def _has_rules_alone(config: Config) -> bool:
    from spamtune.spamassassin.helper import is_installed  # here, so that `status` stays quick

    return config.scan.rules_dir is not None and not is_installed()


def _rules(config: Config, edited: Mapping[Path, bytes], fresh: bool) -> RuleSet:
    from spamtune.spamassassin.site import read_rules

    if config.scan.rules_dir and _has_rules_alone(config):
        from spamtune.engine import config as native

        return native.read_rules(config.site_dir, config.scan.rules_dir, edited=edited)
    return read_rules(config, edited=edited, fresh=fresh)


def _as_resolved(written: Tuning, in_force: RuleSet) -> Tuning:
    """A later line may override the block, and a condition around it may hide it."""
    generated = tuple(rule for rule in written.generated if rule.name in in_force.rules)
    scores = {name: in_force.rules[name].scores for name in written.scores.keys() & in_force.rules}
    return Tuning(in_force.required_score, scores, generated, written.exempt)
