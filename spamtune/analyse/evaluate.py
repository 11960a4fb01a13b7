"""`spamtune evaluate`: measure scores, or a file of them, on labelled mail."""

import codecs
import sqlite3
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from spamtune.analyse.scores import judged_by
from spamtune.config import Config
from spamtune.errors import NoProposalError, SpamtuneError, UsageError
from spamtune.evidence.gather import Evidence, gather
from spamtune.model import BAYES_BIT, Inputs, Proposal, RuleSet, Tuning
from spamtune.output import counted
from spamtune.scoring.bayes import bands, in_band
from spamtune.scoring.matrix import HitMatrix, Ints
from spamtune.scoring.metas import Columns, redo_metas
from spamtune.scoring.metrics import Measures, Weights, by_mailbox, by_week, measures
from spamtune.siteconf import block
from spamtune.siteconf.site import LARGEST_FILE, changes_only, read_site, read_target, target_path
from spamtune.spamassassin.helper import is_installed
from spamtune.spamassassin.site import LintError, lint, wrongly_saved
from spamtune.store.results import count_fitted, load_proposal

# --- Words and figures that `compare` and `evaluate` share.


def evidence_notes(gathered: Evidence) -> list[str]:
    if gathered.local_only:
        return [*gathered.notes, f"Only the local rules count here: {gathered.local_only}."]
    doubt = [f"These figures may be off: {gathered.missing}."] if gathered.missing else []
    return [*gathered.notes, *doubt]


# --- The totals that mail would get if a .cf file were loaded last, in place of spamtune's block.

_LOADED_LAST = "~evaluate.cf"


@dataclass(frozen=True)
class Scoring:
    """All that `totals` needs."""

    evidence: Evidence
    tuning: Tuning
    taught: Collection[str] = ()  # what Bayes learns with these scores

    @property
    def matrix(self) -> HitMatrix:
        return next(iter(self.evidence.matrices.values()))

    @property
    def stock_rules(self) -> RuleSet:
        return self.evidence.site.stock_rules


def read_score_file(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if fault := wrongly_saved(path, data):
        raise UsageError(fault)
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
    gathered: Evidence,
    path: Path,
    data: bytes,
) -> Scoring:
    stock_rules = gathered.site.stock_rules
    if tuning := _as_tuning(data, path, stock_rules, gathered.matrices.keys()):
        return Scoring(gathered, tuning)
    with _site_with(config, data) as site_dir:
        staged = replace(config, site_dir=site_dir)
        _check_lint(config, site_dir, path)
        if gathered.mail:
            again = gather(database, staged, inputs)
        else:
            site, (score_set, matrix) = read_site(staged), next(iter(gathered.matrices.items()))
            matrix = _logs_under(matrix, stock_rules, site.stock_rules, path)
            again = replace(gathered, site=site, matrices=gathered.matrices | {score_set: matrix})
    return Scoring(again, Tuning(again.site.stock_rules.required_score))


def _as_tuning(
    data: bytes, path: Path, stock_rules: RuleSet, score_sets: Collection[int]
) -> Tuning | None:
    """A file such as spamtune writes changes no hits, and so needs no SpamAssassin."""
    try:
        tuning = changes_only(
            block.parse(block.Parts(b"", data), path, stock_rules.required_score), stock_rules
        )
    except SpamtuneError:
        return None
    switches_a_rule = any(
        bool(scores[score_set]) != bool(stock_rules.rules[name].scores[score_set])
        for name, scores in tuning.scores.items()
        if name in stock_rules.rules
        for score_set in score_sets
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


# --- Measure sets of scores on labelled mail.

_WORDS = ("live", "stock", "proposal")


@dataclass(frozen=True)
class Measurement:
    name: str
    required_score: float
    fitted_messages: int | None  # that the scores were fitted to; None if that is not known
    overall: Measures
    mailboxes: dict[str, Measures]
    weeks: dict[str, Measures]


@dataclass(frozen=True)
class Evaluation:
    score_set: int
    weights: Weights
    scores: list[Measurement]
    notes: list[str]


def evaluate(
    database: sqlite3.Connection,
    config: Config,
    inputs: Inputs,
    names: Sequence[str],
    weights: Weights,
) -> Evaluation:
    """`names` are files or the words live, stock and proposal; none means live and any proposal."""
    files = {name: read_score_file(Path(name)) for name in names if name not in _WORDS}
    proposal = _proposal(config, names)
    gathered = gather(database, config, inputs)
    stock_rules, matrix = gathered.site.stock_rules, next(iter(gathered.matrices.values()))
    if not len(matrix):
        raise UsageError("there is no labelled mail to evaluate on; give --ham and --spam, or logs")
    notes = evidence_notes(gathered)
    tunings = {"live": gathered.site.live, "stock": Tuning(stock_rules.required_score)}
    if proposal:
        tunings["proposal"] = proposal.tuning
        if proposal.fingerprint != stock_rules.fingerprint:
            notes.append("The rules have changed since the proposal was made; run `spamtune tune`.")
    results = []
    for name in dict.fromkeys(names or [word for word in tunings if word != "stock"]):
        if name in files:
            scored = under_file(database, config, inputs, gathered, Path(name), files[name])
        else:
            taught = proposal.teach if proposal and name == "proposal" else ()
            scored = Scoring(gathered, tunings[name], taught)
        parts = scored.evidence.as_scanned(scored.taught)
        keys = [key for part in parts for key in part.keys]
        is_stock = scored.stock_rules is stock_rules and not scored.tuning.scores
        fitted = 0 if is_stock else count_fitted(database, scored.tuning, keys)
        results.append(_measure(name, scored, fitted, weights))
        notes += _scanning_notes(name, parts, matrix.score_set)
        if fitted != 0:
            notes.append(_fitted_note(name, fitted, len(keys)))
    return Evaluation(matrix.score_set, weights, results, notes)


def _proposal(config: Config, names: Sequence[str]) -> Proposal | None:
    if names and "proposal" not in names:
        return None
    proposal = load_proposal(config.state_dir)
    if names and not proposal:
        raise NoProposalError("there is no proposal to evaluate; make one with `spamtune tune`")
    return proposal


def _measure(name: str, scored: Scoring, fitted: int | None, weights: Weights) -> Measurement:
    judged = judged_by(scored.evidence, scored.tuning, scored.taught)
    margins = judged.margins("proposed")

    def each(slices: dict[str, Ints]) -> dict[str, Measures]:
        return {
            p: measures(judged.is_spam[rows], margins[rows], weights) for p, rows in slices.items()
        }

    overall = measures(judged.is_spam, margins, weights)
    threshold = judged.usual_threshold("proposed")
    return Measurement(
        name, threshold, fitted, overall, each(by_mailbox(judged)), each(by_week(judged))
    )


def _scanning_notes(name: str, parts: Sequence[HitMatrix], score_set: int) -> Iterator[str]:
    if len(parts) > 1:
        sizes = (f"{len(part):,} in score set {part.score_set}" for part in parts)
        yield f"{name}: measured as each recipient's mail is scanned: {' and '.join(sizes)}."
    elif parts[0].score_set != score_set:
        yield f"{name}: measured in score set {parts[0].score_set}; Bayes has learned too little."
    levels = {level for part in parts for level in part.thresholds[~np.isnan(part.thresholds)]}
    if levels:
        span = " to ".join(f"{level:g}" for level in sorted({min(levels), max(levels)}))
        yield f"{name}: the host's and recipients' own thresholds ({span}) are used."


def _fitted_note(name: str, fitted: int | None, messages: int) -> str:
    flattered = "these figures are better than new mail will give"
    if fitted is None:
        return f"{name}: if these scores were fitted to this mail, {flattered}."
    return (
        f"{name}: these scores were fitted to {fitted:,} of the {counted(messages, 'message')}, so "
        f"{flattered}. `spamtune tune` and `spamtune compare` judge on held-out mail."
    )
