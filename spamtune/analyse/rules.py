"""`spamtune rules`: what each rule does in the labelled mail."""

import difflib
import fnmatch
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from spamtune.analyse.scores import BLOCK, RuleScores, ScoreBook, as_last_tuned, hit_counts
from spamtune.config import Config
from spamtune.errors import UsageError
from spamtune.model import SCORE_DECIMALS, Inputs, SiteRules, Tuning
from spamtune.output import counted
from spamtune.scoring.bayes import bands
from spamtune.scoring.matrix import Floats, HitMatrix, Ints
from spamtune.scoring.metrics import indiscriminate, interval
from spamtune.scoring.totals import thresholds, totals
from spamtune.siteconf.site import target_path
from spamtune.store.results import load_proposal

# --- What each rule hits in the labelled mail, and what is amiss with it.

_SAME_MAIL = 0.95  # of the messages that either of two rules hits
_FEWEST_HITS = 10  # to call two rules duplicates
_SMALL_SCORE = 0.1  # below this, a rule only informs
_RULES_AT_ONCE = 512


@dataclass(frozen=True)
class Remark:
    kind: str  # hurts, everything, duplicate or unknown
    text: str


_UNKNOWN = Remark("unknown", "Could not be run on all of this mail, so it may hit more.")


@dataclass(frozen=True)
class RuleStats(RuleScores):
    ham: int  # messages hit
    spam: int
    ham_rate: float  # shares of one
    spam_rate: float
    spam_share: float | None  # of its hits, if there were as much ham as spam
    overlaps: str | None  # the scored rule whose hits are most like its own
    overlap: float | None  # the share of its messages that that one hits too
    remarks: tuple[Remark, ...] = ()

    @property
    def is_amiss(self) -> bool:
        return any(remark is not _UNKNOWN for remark in self.remarks)


def rule_stats(
    site: SiteRules,
    matrix: HitMatrix,
    proposed: Tuning | None,
    ham_cost: float,
    *,
    also: Iterable[str] = (),
    block_file: str = BLOCK,
) -> list[RuleStats]:
    """By name: each scored rule that hits or is tuned, generated ones too, and those of `also`."""
    book = ScoreBook(site, proposed, matrix.score_set, block_file)
    hit = {matrix.names[column] for column in np.unique(matrix.hits.indices)}
    scored = {name for name in hit if book.knows(name) and not name.startswith("__")}
    rules = [book.scores(name) for name in sorted({*scored, *book.tuned, *also})]
    counts = hit_counts(matrix, book, [rule.name for rule in rules])
    hits = (counts > 0).astype(np.int32)
    ham, spam = (rows.astype(np.int32) @ hits for rows in (~matrix.is_spam, matrix.is_spam))
    all_ham, all_spam = int((~matrix.is_spam).sum()), int(matrix.is_spam.sum())
    nearest, shared = _nearest(hits, rules)
    lost, missed = _errors_owed(site, matrix, counts, rules)
    # Bayes bands and generated rules nest on purpose.
    ladder = {*bands(site.stock_rules, matrix.score_set), *book.generated}
    idle = indiscriminate(matrix)
    stats = []
    for at, rule in enumerate(rules):
        size, other = ham[at] + spam[at], nearest[at]
        either = size + ham[other] + spam[other] - shared[at]
        ham_rate, spam_rate = float(ham[at] / max(all_ham, 1)), float(spam[at] / max(all_spam, 1))
        row = RuleStats(
            **vars(rule),
            ham=int(ham[at]),
            spam=int(spam[at]),
            ham_rate=ham_rate,
            spam_rate=spam_rate,
            spam_share=spam_rate / (ham_rate + spam_rate) if size else None,
            overlaps=rules[other].name if shared[at] else None,
            overlap=float(shared[at] / size) if shared[at] else None,
        )
        remarks = (
            *_harm(row, all_ham, all_spam, int(lost[at]), int(missed[at]), ham_cost),
            *(() if rule.name in ladder else _redundancy(row, shared[at], either, idle)),
            *[_UNKNOWN] * (rule.name in matrix.unknown),
        )
        stats.append(replace(row, remarks=remarks))
    return stats


def _nearest(hits: csr_array, rules: Sequence[RuleScores]) -> tuple[Ints, Ints]:
    """Each rule's most similar rule, by Jaccard's index, and how many messages both hit."""
    sizes = hits.sum(axis=0)
    counts_now = np.array([bool(rule.live) for rule in rules], dtype=bool)
    by_rule = hits.T.tocsr()
    nearest, shared = np.zeros((2, len(rules)), dtype=np.int64)
    for start in range(0, len(rules), _RULES_AT_ONCE):
        some = np.arange(start, min(start + _RULES_AT_ONCE, len(rules)))
        both = (by_rule[some] @ hits).toarray() * counts_now
        both[some - start, some] = 0
        nearest[some] = (both / np.maximum(sizes[some, None] + sizes - both, 1)).argmax(axis=1)
        shared[some] = both[some - start, nearest[some]]
    return nearest, shared


def _errors_owed(
    site: SiteRules, matrix: HitMatrix, counts: csr_array, rules: Sequence[RuleScores]
) -> tuple[Floats, Floats]:
    """The good mail lost and the spam missed that each rule's live points add."""
    cells = counts.tocoo()
    total = totals(matrix, site.stock_rules, site.live)[cells.row]
    points = cells.data * np.array([rule.live or 0.0 for rule in rules])[cells.col]
    threshold = thresholds(matrix, site.live.required_score)[cells.row]
    flags = 1.0 * (total >= threshold) - (np.round(total - points, SCORE_DECIMALS) >= threshold)
    is_spam = matrix.is_spam[cells.row]
    lost = np.bincount(cells.col, flags * ~is_spam, len(rules))
    missed = np.bincount(cells.col, -flags * is_spam, len(rules))
    return lost.astype(float), missed.astype(float)


def _harm(
    rule: RuleStats, all_ham: int, all_spam: int, lost: int, missed: int, ham_cost: float
) -> Iterator[Remark]:
    score = rule.live or 0.0
    if abs(score) < _SMALL_SCORE or not (all_ham and all_spam):
        return
    ham_low, ham_high = interval(rule.ham, all_ham)
    spam_low, spam_high = interval(rule.spam, all_spam)
    is_costly = ham_cost * lost + missed > 0
    if is_costly and lost > 1:
        yield Remark(
            "hurts",
            f"Now loses {counted(lost, 'good message')} to catch {-missed:,} more spam.",
        )
    elif score > 0 and ham_low > spam_high:
        yield Remark("hurts", "Adds points, yet hits good mail more often than spam.")
    elif score < 0 and spam_low > ham_high:
        yield Remark("hurts", "Takes points off, yet hits spam more often than good mail.")
    elif is_costly and missed > 1 and rule.spam_rate > rule.ham_rate / 10:
        yield Remark(
            "hurts", f"Now lets {missed:,} spam through to save {counted(-lost, 'good message')}."
        )


def _redundancy(rule: RuleStats, shared: int, either: int, idle: list[str]) -> Iterator[Remark]:
    if rule.name in idle:
        yield Remark("everything", "Hits nearly all mail, so it cannot tell spam from good mail.")
    elif shared >= max(_FEWEST_HITS, _SAME_MAIL * either):
        how = "the same" if shared == either else "nearly the same"
        yield Remark("duplicate", f"Hits {how} mail as {rule.overlaps}.")


# --- Choose and order the rules that `spamtune rules` lists.

# The largest comes first, and ties go by name.
_ORDERS: dict[str, Callable[[RuleStats], float]] = {
    "hits": lambda rule: rule.ham + rule.spam,
    "ham": lambda rule: rule.ham,
    "spam": lambda rule: rule.spam,
    "share": lambda rule: -1 if rule.spam_share is None else rule.spam_share,
    "score": lambda rule: rule.live or 0,
    "change": lambda rule: abs(rule.change),
    "name": lambda rule: 0,
}


@dataclass(frozen=True)
class Listing:
    score_set: int
    ham: int
    spam: int
    has_proposal: bool
    rules: list[RuleStats]


def list_rules(
    database: sqlite3.Connection,
    config: Config,
    inputs: Inputs,
    patterns: Sequence[str],
    order: str,
    only_remarked: bool,
) -> Listing:
    """Without `patterns`, the scored rules that hit or are tuned."""
    gathered = as_last_tuned(database, config, inputs)
    site, matrix = gathered.site, next(iter(gathered.matrices.values()))
    proposal = load_proposal(config.state_dir)
    proposed = proposal.tuning if proposal else None
    generated = (*site.live.generated, *(proposed.generated if proposed else ()))
    known = {*site.stock_rules.rules, *(rule.name for rule in generated)}
    named = {name for pattern in patterns for name in _matching(pattern, known)}
    block_file = str(target_path(config))
    rules = [
        rule
        for rule in rule_stats(
            site, matrix, proposed, config.ham_cost, also=named, block_file=block_file
        )
        if (rule.name in named or not patterns) and (rule.is_amiss or not only_remarked)
    ]
    rules.sort(key=_ORDERS[order], reverse=True)
    spam = int(matrix.is_spam.sum())
    return Listing(matrix.score_set, len(matrix) - spam, spam, proposal is not None, rules)


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    if found := fnmatch.filter(names, pattern) or fnmatch.filter(names, pattern.upper()):
        return found
    hint = "".join(
        f"; did you mean {n}?" for n in difflib.get_close_matches(pattern.upper(), names, 1)
    )
    raise UsageError(f"no rule is named {pattern}{hint}")
