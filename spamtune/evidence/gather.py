"""The one way from mail or logs to hit matrices."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from spamtune.config import Config
from spamtune.delivery import agreement, lookups
from spamtune.delivery.production import Production, observe, uses_bayes
from spamtune.delivery.recorded import Delivery, Verdict, given_verdicts, recorded_hits
from spamtune.errors import NoProposalError
from spamtune.evidence import score_sets
from spamtune.evidence.bayes import (
    NoBayesError,
    TooLittleLearnedError,
    UnreadableBayesError,
    with_modelled_bayes,
    with_words,
)
from spamtune.evidence.masscheck import read_logs
from spamtune.evidence.rows import Rows, without_unnamed_junk
from spamtune.mail.intake import resolve_inputs, take_in
from spamtune.mail.verdicts import without_unproven_rescues
from spamtune.model import BAYES_BIT, NETWORK_BIT, Basis, Inputs, Mail, SiteRules
from spamtune.output import counted
from spamtune.scan.rescan import ScannedMail, lint_site, scan_mail
from spamtune.scoring.bayes import after_learning, is_on, with_bayes
from spamtune.scoring.matrix import HitMatrix, Mask
from spamtune.siteconf.site import read_site

_NO_NETWORK_HITS = (
    "this site runs network tests, whose hits count only as recorded at delivery, and this mail "
    "has none. {}"
)
# A source of Bayes hits that covers this share of each class is used, and the rest is left out.
_NEARLY_ALL = 0.9
_RULES_NAMED = 3


@dataclass(frozen=True)
class Evidence:
    site: SiteRules
    # The set to tune first. Where only some recipients have Bayes, its set has only their mail.
    matrices: dict[int, HitMatrix]
    mail: list[Mail]  # the first one's rows; empty for logs
    notes: list[str]
    missing: str | None = None  # why no proposal may rest on this
    scanned: int = 0  # messages that the cache alone could not answer for
    failed: Mapping[str, str] = field(default_factory=dict)  # why a scan failed, by path
    local_only: str | None = None  # why these are the local sets, though the site's were wanted
    shares: Mapping[int, float] = field(default_factory=dict)  # of today's traffic, by score set
    production: Production | None = None
    labelled: list[Mail] = field(default_factory=list)  # all that was scanned, in a matrix or not
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # of that mail, by key

    @classmethod
    def of_matrix(cls, site: SiteRules, matrix: HitMatrix) -> "Evidence":
        """Hits that cannot be scanned again, such as those of logs."""
        matrices = {matrix.score_set: matrix}
        if matrix.score_set & BAYES_BIT:
            twin = score_sets.without_bayes(matrix, site.stock_rules)
            matrices[twin.score_set] = twin
        return cls(site, matrices, [], [])

    def as_scanned(self, taught: Collection[str] = ()) -> list[HitMatrix]:
        """Each message once, in the set that production gives it today, or once it is `taught`.

        The largest part is first.
        """
        stock_rules, plain_set = self.site.stock_rules, next(iter(self.matrices)) & ~BAYES_BIT
        plain, matrix = self.matrices[plain_set], self.matrices.get(plain_set | BAYES_BIT)
        if matrix is None:
            return [plain]
        lessons = _among(matrix, taught)
        if not is_on(matrix, stock_rules, lessons):
            return [plain]
        parts = [after_learning(matrix, stock_rules, lessons) if matrix.bayes_counts else matrix]
        if len(matrix) < len(plain):
            parts.append(plain.take(np.flatnonzero(~_among(plain, matrix.keys))))
        return sorted(parts, key=len, reverse=True)

    def on_the_same_mail(self) -> "Evidence":
        """The first matrix, and any twin without Bayes cut down to the same rows."""
        first = next(iter(self.matrices.values()))
        matrices = {first.score_set: first}
        if first.score_set & BAYES_BIT:
            twin = self.matrices[first.score_set & ~BAYES_BIT]
            is_same = len(twin) == len(first)
            rows = () if is_same else np.flatnonzero(_among(twin, first.keys))
            matrices[twin.score_set] = twin if is_same else twin.take(rows)
        return replace(self, matrices=matrices)


def _among(matrix: HitMatrix, keys: Collection[str]) -> Mask:
    wanted = set(keys)
    return np.array([key in wanted for key in matrix.keys], bool)


def gather(
    database: sqlite3.Connection, config: Config, inputs: Inputs, *, bayes_is_optional: bool = False
) -> Evidence:
    """With `bayes_is_optional`, a named set yields to its twin while Bayes would stay off."""
    inputs = resolve_inputs(database, config, inputs)
    if inputs.has_logs:
        return _gather_logs(config, inputs)
    return gather_mail(database, config, inputs, bayes_is_optional=bayes_is_optional)


def _gather_logs(config: Config, inputs: Inputs) -> Evidence:
    site = read_site(config)
    wanted = None if config.score_set == "auto" else config.score_set
    matrix, notes = read_logs(inputs.ham_logs, inputs.spam_logs, site.stock_rules, wanted)
    return replace(Evidence.of_matrix(site, matrix), notes=notes)


def gather_mail(
    database: sqlite3.Connection, config: Config, inputs: Inputs, *, bayes_is_optional: bool = False
) -> Evidence:
    site = read_site(config)
    lint_site(config)
    production = observe(database, config, site)
    wanted, *others = _wanted_sets(production)
    intake = take_in(database, config, inputs)
    notes = [*intake.notes]
    uses_network = any(each & NETWORK_BIT for each in (wanted, *others))
    if uses_network:
        notes += lookups.look_up_fresh(database, config, intake.mail)
    has_weak_labels = any(message.basis is Basis.PLACED for message in intake.mail)
    needs_tokens = bool(wanted & BAYES_BIT) or (has_weak_labels and uses_bayes(site.stock_rules))
    verdicts = given_verdicts(database, production, intake.mail)
    mail = without_unproven_rescues(intake.mail, {k: v.flagged for k, v in verdicts.items()})
    scan = scan_mail(database, config, site, mail, tokens=needs_tokens)
    notes += _failure_notes(scan.failed)
    scan = without_unnamed_junk(scan, notes)

    deliveries = _deliveries(database, config, scan, notes) if uses_network else {}
    local_only = _no_network_hits(config) if wanted & NETWORK_BIT and not deliveries else None
    matrices: dict[int, HitMatrix] = {}
    obstacles = [local_only]
    for each in (wanted, *others):
        rows = Rows(database, production, scan, verdicts, deliveries if each & NETWORK_BIT else {})
        if rows.unjudged and not matrices:
            notes.append(
                f"Cannot judge {', '.join(rows.unjudged)}: spamtune removes other filters' verdict "
                "headers before it scans. Such a rule keeps its score, and totals lack its points."
            )
        if rows.plain_set not in matrices:
            found, obstacle = _twins(rows, each, notes, bool(local_only), bayes_is_optional)
            matrices |= found
            obstacles.append(obstacle)
    if has_weak_labels:
        matrices = with_words(matrices, scan.hits.tokens)

    refusal = agreement.check(production).for_score_set(config.score_set).refusal
    obstacles.append(refusal and f"real scans differ from spamtune's predictions. {refusal[:-1]}")
    by_key = {message.key: message for message in scan.mail}
    stock_rules = scan.site.stock_rules
    if production.overridden:
        stock_rules = replace(stock_rules, held=stock_rules.held | production.overridden)
    return Evidence(
        site=replace(scan.site, stock_rules=stock_rules),
        matrices=matrices,
        mail=[by_key[key] for key in next(iter(matrices.values())).keys],
        notes=notes,
        missing=next(filter(None, obstacles), None),
        scanned=scan.hits.scanned,
        failed=scan.failed,
        local_only=local_only,
        shares=production.shares,
        production=production,
        labelled=scan.mail,
        verdicts=verdicts,
    )


def _no_network_hits(config: Config) -> str:
    if (config.site_dir / "Spamtune.pm").exists():
        return _NO_NETWORK_HITS.format("The plug-in records them now, so wait for new mail")
    return _NO_NETWORK_HITS.format("Run `spamtune init`, which starts recording them")


def _wanted_sets(production: Production) -> list[int]:
    """With Bayes where the site allows it. A second is for hosts that differ in network tests."""
    config, has_bayes = production.config, uses_bayes(production.site.stock_rules)
    if config.score_set == "auto":
        usual = NETWORK_BIT * production.runs_network_tests
        kinds = dict.fromkeys([usual, *(each & NETWORK_BIT for each in production.shares)])
        return [kind | BAYES_BIT * has_bayes for kind in kinds]
    if config.score_set & BAYES_BIT and not has_bayes:
        raise NoProposalError(
            f"score set {config.score_set} needs Bayes, which is switched off in "
            f"{config.site_dir}; use --score-set {config.score_set & ~BAYES_BIT}"
        )
    return [config.score_set]


def _failure_notes(failed: Mapping[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for path, reason in failed.items():
        by_reason.setdefault(reason, []).append(path)
    return [
        f"Left out {counted(len(paths), 'message')} that could not be scanned, such as "
        f"{paths[0]}: {reason}."
        for reason, paths in by_reason.items()
    ]


def _deliveries(
    database: sqlite3.Connection, config: Config, scan: ScannedMail, notes: list[str]
) -> Mapping[str, Delivery]:
    stock_rules = scan.site.stock_rules
    scored, _ = scan.hits.columns.only(
        {name for name, rule in stock_rules.rules.items() if not rule.is_subrule}
    ).settled()
    names = np.array(scored.names, dtype=object)[scored.counts.indices].tolist()
    ends = scored.counts.indptr.tolist()
    rescanned = {m.key: names[ends[row] : ends[row + 1]] for row, m in enumerate(scan.mail)}
    recorded = recorded_hits(database, config, stock_rules, scan.mail, rescanned)
    notes += recorded.notes
    if recorded.deliveries and (lacking := len(scan.mail) - len(recorded.deliveries)):
        notes.append(f"Left out {counted(lacking, 'message')} with no hits recorded at delivery.")
    return recorded.deliveries


def _twins(
    rows: Rows, wanted: int, notes: list[str], is_trial: bool, bayes_is_optional: bool
) -> tuple[dict[int, HitMatrix], str | None]:
    """The matrices with and without Bayes, the one to tune first, and why neither may be.

    `is_trial`: the result only shows what tuning could gain, and will not go live.
    """
    shares, plain_set = rows.production.shares, rows.plain_set
    is_named = rows.production.config.score_set != "auto"
    if names := sorted(name for name in rows.from_records if not name.startswith("__")):
        notes.append(
            f"Took {counted(len(names), 'local rule')} from the plug-in's records, since a rescan "
            f"gives other hits: {', '.join(names[:_RULES_NAMED])}."
        )
    if not wanted & BAYES_BIT:
        return {plain_set: rows.matrix(plain_set)}, None
    try:
        matrix = _with_bayes(rows, notes, is_trial=is_trial)
    except NoBayesError as error:
        may_yield = bayes_is_optional and isinstance(error, TooLittleLearnedError)
        if is_named and not is_trial and not may_yield:
            raise NoProposalError(
                f"score set {wanted} needs Bayes, but {error}; or use --score-set {plain_set}"
            ) from None
        notes.append(f"Did not tune the score sets that use Bayes: {error}.")
        # The plain set may be tuned alone only if mail is still scanned in it.
        is_in_use = plain_set in shares if shares else not isinstance(error, UnreadableBayesError)
        obstacle = f"score set {wanted} needs Bayes, but {error}"
        return {plain_set: rows.matrix(plain_set)}, None if is_in_use else obstacle
    both = [matrix, rows.matrix(plain_set)]
    if len(matrix) < len(rows.mail) and not is_named:
        sizes = shares or {matrix.score_set: len(matrix), plain_set: len(rows.mail) - len(matrix)}
        both.sort(key=lambda each: -sizes.get(each.score_set, 0))
    return {each.score_set: each for each in both}, None


def _with_bayes(rows: Rows, notes: list[str], *, is_trial: bool) -> HitMatrix:
    """As recorded; else from the site's one database; else of the recipients who have Bayes."""
    production, score_set = rows.production, rows.plain_set | BAYES_BIT
    recorded = rows.delivered_with_bayes()
    if not _is_nearly_all(rows, recorded):
        has_recorded = bool(recorded.any()) and score_set in (production.shares or [score_set])
        is_named = production.config.score_set != "auto"
        try:
            return _with_modelled_bayes(rows, notes, is_trial, is_named and not has_recorded)
        except NoBayesError:
            if not has_recorded:
                raise
    elif rows.plain_set not in production.shares:
        _keep(rows, recorded, notes, "delivered with no Bayes result")
        recorded = recorded[recorded]
    matrix = rows.only(recorded).matrix(score_set)
    return with_bayes(matrix, production.site.stock_rules, matrix.bayes)


def _with_modelled_bayes(rows: Rows, notes: list[str], is_trial: bool, is_named: bool) -> HitMatrix:
    tokens = rows.scan.hits.tokens
    tokenized = np.array([message.key in tokens for message in rows.mail], bool)
    if not (tokenized.all() or _is_nearly_all(rows, tokenized)):
        raise NoBayesError("the native engine cannot make Bayes tokens here; use --engine auto")
    some = rows.only(tokenized)
    matrix = with_modelled_bayes(
        some.matrix(rows.plain_set | BAYES_BIT),
        some.delivered_with_bayes(),
        rows.production,
        tokens,
        is_trial=is_trial,
        is_named=is_named,
    )
    _keep(rows, tokenized, notes, "with no Bayes tokens")
    return matrix


def _is_nearly_all(rows: Rows, wanted: Mask) -> bool:
    labels = Counter(message.label for message in rows.mail)
    kept = Counter(message.label for message in compress(rows.mail, wanted))
    return bool(kept) and all(kept[label] >= _NEARLY_ALL * n for label, n in labels.items())


def _keep(rows: Rows, wanted: Mask, notes: list[str], others: str) -> None:
    if lacking := int((~wanted).sum()):
        notes.append(f"Left out {counted(lacking, 'message')} {others}.")
        rows.keep(wanted)
