"""The totals that mail would get if a .cf file were loaded last, in place of spamtune's block."""

import codecs
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from spamtune.config.schema import Config
from spamtune.deploy import block
from spamtune.deploy.site import changes_only, read_site
from spamtune.deploy.target import LARGEST_FILE, read_target, target_path
from spamtune.errors import SpamtuneError, UsageError
from spamtune.evidence.columns import Columns, redo_metas
from spamtune.evidence.gather import Gathered, gather
from spamtune.model.evidence import HitMatrix
from spamtune.model.inputs import Inputs
from spamtune.model.rules import BAYES_BIT, RuleSet
from spamtune.model.tuning import Tuning
from spamtune.spamassassin.install import is_installed
from spamtune.spamassassin.site import LintError, lint
from spamtune.verdict.bayes import bands, in_band

_LOADED_LAST = "~evaluate.cf"


@dataclass(frozen=True)
class Scored:
    """All that `verdict.scoring.totals` needs."""

    matrix: HitMatrix
    baseline: RuleSet
    tuning: Tuning


def read_score_file(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE or b"\0" in data:
        raise UsageError(f"{path} is not a .cf file: plain text, at most {LARGEST_FILE >> 20} MB")
    if data.startswith(codecs.BOM_UTF8):
        raise UsageError(
            f"{path} starts with a byte-order mark, which hides its first line from SpamAssassin; "
            "save it without one"
        )
    return data


def under_file(
    database: sqlite3.Connection,
    config: Config,
    inputs: Inputs,
    gathered: Gathered,
    path: Path,
    data: bytes,
) -> Scored:
    baseline, matrix = gathered.site.baseline, next(iter(gathered.matrices.values()))
    if tuning := _as_tuning(data, path, baseline, matrix.score_set):
        return Scored(matrix, baseline, tuning)
    with _site_with(config, data) as site_dir:
        staged = replace(config, site_dir=site_dir)
        _check_lint(config, site_dir, path)
        if gathered.mail:
            again = gather(database, staged, inputs)
            rules, matrix = again.site.baseline, next(iter(again.matrices.values()))
        else:
            rules = read_site(staged).baseline
            matrix = _logs_under(matrix, baseline, rules, path)
    return Scored(matrix, rules, Tuning(rules.required_score))


def _as_tuning(data: bytes, path: Path, baseline: RuleSet, score_set: int) -> Tuning | None:
    """A file such as spamtune writes changes no hits, and so needs no SpamAssassin."""
    try:
        tuning = changes_only(
            block.parse(block.Parts(b"", data), path, baseline.required_score), baseline
        )
    except SpamtuneError:
        return None
    switches_a_rule = any(
        bool(scores[score_set]) != bool(baseline.rules[name].scores[score_set])
        for name, scores in tuning.scores.items()
        if name in baseline.rules
    )
    return None if switches_a_rule else tuning


@contextmanager
def _site_with(config: Config, data: bytes) -> Iterator[Path]:
    target = read_target(target_path(config))
    with tempfile.TemporaryDirectory(prefix="spamtune-") as name:
        site = Path(name)
        for entry in config.site_dir.iterdir():
            if entry.name not in (target.path.name, _LOADED_LAST):
                (site / entry.name).symlink_to(entry)
        (site / target.path.name).write_bytes(target.parts.with_block(b""))
        (site / _LOADED_LAST).write_bytes(data)
        yield site


def _check_lint(config: Config, site_dir: Path, path: Path) -> None:
    """SpamAssassin skips a bad line in silence, and the figures would not be the file's."""
    if not is_installed():
        return
    try:
        lint(config, site_dir)
    except LintError as error:
        raise UsageError(
            f"with {path}, " + str(error).replace(str(site_dir / _LOADED_LAST), str(path))
        ) from error


def _logs_under(matrix: HitMatrix, logged: RuleSet, rules: RuleSet, path: Path) -> HitMatrix:
    """Metas and Bayes bands can be worked out from a log. Other new rules cannot."""
    score_set = matrix.score_set
    before, after = _live_rules(logged, score_set), _live_rules(rules, score_set)
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    new_bands = {name: band for name, band in bands(rules, score_set).items() if name in changed}
    if np.isnan(matrix.bayes).all() and score_set & BAYES_BIT:
        new_bands = {}
    for name in sorted((changed & after.keys()) - new_bands.keys()):
        rule = rules.rules[name]
        is_idle = "learn" in rule.tflags and not score_set & BAYES_BIT
        if not is_idle and (rule.kind != "meta" or matrix.unknown.intersection(rule.depends_on)):
            raise UsageError(
                f"{path} brings in the rule {name}, whose hits these logs cannot tell; "
                "give the mail itself with --ham and --spam"
            )
    columns = Columns(matrix.names, matrix.hits).only(after)
    in_bands = np.array([in_band(band, matrix.bayes) for band in new_bands.values()], np.float32)
    columns = columns.overlaid(
        Columns(tuple(new_bands), csr_array(in_bands.reshape(-1, len(matrix)).T))
    )
    columns = redo_metas(
        columns, rules, score_set, changed, unknown=matrix.unknown, fallback=columns
    )
    return replace(matrix, names=columns.names, hits=columns.counts)


def _live_rules(rules: RuleSet, score_set: int) -> dict[str, tuple[str, str]]:
    return {
        name: (rule.kind, rule.definition)
        for name, rule in rules.rules.items()
        if rule.scores[score_set]
    }
