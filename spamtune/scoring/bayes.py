"""What SpamAssassin's Bayes would say about mail that it has not learned.

The constants and the chi-square combination are those of its Bayes plug-in.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.special import gammaincc

from spamtune.model import BAYES_BIT, BayesBand, Label, RuleSet
from spamtune.scoring.matrix import BayesCounts, Floats, HitMatrix, Ints, Mask
from spamtune.scoring.metas import with_metas_redone

_MOST_TOKENS = 150
_ROWS_AT_ONCE = 512  # keeps the arrays of a step in the processor's cache
_FEWEST_TOKENS_KEPT = 100_000
_EXPIRY_AGES = 12 * 3600 * 2 ** np.arange(10)
_SMALLEST_EXPIRY = 1000  # tokens
_SPAM_SHIFT = 32  # ham and spam counts share one integer, so one look-up finds both
_CHECK_BAYES = re.compile(r"""eval:check_bayes\(\s*['"]?([\d.]+)['"]?\s*,\s*['"]?([\d.]+|undef)""")


@dataclass(frozen=True)
class BayesMethod:
    """The constants in which filters after Robinson's method differ."""

    prior: float
    prior_strength: float
    weakest_token: float
    from_class_shares: bool  # whether the combination starts from the share of spam


SPAMASSASSIN = BayesMethod(0.538, 0.03, 0.346, from_class_shares=True)


def probabilities(
    counts: BayesCounts,
    is_spam: Mask,
    train: Mask | None = None,
    *,
    groups: Ints | None = None,
    rows: Ints | None = None,
    method: BayesMethod = SPAMASSASSIN,
    expired: Mask | None = None,
) -> Floats:
    """The spam probability of each of `rows` (default: all); NaN where Bayes stays silent.

    The database holds the learned messages among `train`, less the message itself, or less its
    whole group if `groups` are given.
    """
    learned = counts.learned if train is None else counts.learned & train
    weights = np.where(is_spam, 1 << _SPAM_SHIFT, 1) * learned
    token_counts = weights @ counts.tokens + counts.other_ham + (counts.other_spam << _SPAM_SHIFT)
    messages = (
        weights.sum() + counts.other_ham_messages + (counts.other_spam_messages << _SPAM_SHIFT)
    )
    own = _OwnCounts(counts.tokens, weights, groups)
    rows = np.arange(len(is_spam)) if rows is None else rows
    result = np.empty(len(rows))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        tokens = counts.tokens[some]
        seen = token_counts[tokens.indices] - own.tokens(some, tokens)
        if expired is not None:
            seen[expired[tokens.indices]] = 0
        result[start : start + len(some)] = _combine(
            tokens, seen, messages - own.messages[some], method
        )
    return result


class _OwnCounts:
    """What a message, or its group, has put into the database."""

    def __init__(self, tokens: csr_array, weights: Ints, groups: Ints | None) -> None:
        self.weights = self.messages = weights
        self.in_company = np.zeros(len(weights), dtype=bool)
        if groups is None:
            return
        _, self.groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self.in_company = sizes[self.groups] > 1
        members = csr_array((weights, (self.groups, np.arange(len(weights)))))
        self.messages = members.sum(axis=1)[self.groups]
        self.in_company &= self.messages > 0
        members.data *= self.in_company[members.indices]
        members.eliminate_zeros()
        self.by_group = members @ tokens
        self.by_group.sum_duplicates()  # sorted, so that look-ups bisect

    def tokens(self, rows: Ints, tokens: csr_array) -> Ints:
        row_of_entry = np.repeat(rows, np.diff(tokens.indptr))
        own: Ints = self.weights[row_of_entry]
        shared = np.flatnonzero(self.in_company[row_of_entry])
        if len(shared):
            own[shared] = self.by_group[self.groups[row_of_entry[shared]], tokens.indices[shared]]
        return own


def _unpack(packed: Ints) -> tuple[Floats, Floats]:
    return (packed & (1 << _SPAM_SHIFT) - 1).astype(float), (packed >> _SPAM_SHIFT).astype(float)


def _combine(tokens: csr_array, seen: Ints, messages: Ints, method: BayesMethod) -> Floats:
    size = len(messages)
    all_ham, all_spam = _unpack(messages)
    row = np.repeat(np.arange(size), np.diff(tokens.indptr))[seen > 0]
    ham, spam = _unpack(seen[seen > 0])
    with np.errstate(divide="ignore", invalid="ignore"):
        spam_weight = spam * all_ham[row]
        raw = spam_weight / (ham * all_spam[row] + spam_weight)
        strength = method.prior_strength
        token_p = (strength * method.prior + (ham + spam) * raw) / (strength + ham + spam)
        strong = np.flatnonzero(np.abs(token_p - 0.5) >= method.weakest_token)
        row, token_p = _strongest(row[strong], token_p[strong], size)
        used = np.bincount(row, minlength=size)
        not_spam = np.bincount(row, np.log1p(-token_p), size)
        not_ham = np.bincount(row, np.log(token_p), size)
        if method.from_class_shares:
            share = all_spam / (all_ham + all_spam)
            not_spam, not_ham = not_spam + np.log(share), not_ham + np.log1p(-share)
        # In this order, so that conflicting evidence rounds to exactly 0.5 as it does there.
        spammy, hammy = 1 - gammaincc(used, -not_spam), 1 - gammaincc(used, -not_ham)
        combined = (spammy - hammy + 1) / 2
    return np.where(used > 0, combined, np.nan)


def _strongest(row: Ints, token_p: Floats, size: int) -> tuple[Ints, Floats]:
    """Keep each row's strongest tokens. Row, strength and side are packed for one plain sort."""
    scale = float(1 << 52)
    weakness = (np.minimum(token_p, 1 - token_p) * scale).astype(np.int64)
    packed = row << 53 | weakness << 1 | (token_p > 0.5)
    packed.sort()
    starts = np.concatenate([[0], np.cumsum(np.bincount(row, minlength=size))])
    kept = np.arange(len(row)) - starts[row] < _MOST_TOKENS
    packed = packed[kept]
    distance = (packed >> 1 & (1 << 52) - 1) / scale
    return row[kept], np.where(packed & 1, 1 - distance, distance)


def least_messages(stock_rules: RuleSet, label: str) -> int:
    """How much ham, or spam, Bayes must have learned before SpamAssassin uses it."""
    return int(float(stock_rules.settings.get(f"bayes_min_{label}_num", 200)))


def bands(stock_rules: RuleSet, score_set: int) -> dict[str, BayesBand]:
    """The Bayes rules that are switched on in a score set."""
    found = {}
    for name, rule in stock_rules.rules.items():
        if (edges := _CHECK_BAYES.match(rule.definition)) and rule.scores[score_set]:
            found[name] = BayesBand(
                float(edges[1]), 1.0 if edges[2] == "undef" else float(edges[2])
            )
    return found


def in_band(band: BayesBand, probability: Floats) -> Mask:
    return ((probability > band.low) | (band.low == 0)) & (probability <= band.high)


def with_bayes(matrix: HitMatrix, stock_rules: RuleSet, probability: Floats) -> HitMatrix:
    """`matrix` with its Bayes hits, and the metas above them, made from `probability`.

    Hits recorded at delivery stand.
    """
    rules = bands(stock_rules, matrix.score_set)
    counts = matrix.bayes_counts
    recorded = counts.recorded if counts else np.zeros(len(matrix), dtype=bool)
    columns = np.zeros((len(matrix), len(rules)), dtype=matrix.hits.dtype)
    for column, (name, band) in enumerate(rules.items()):
        columns[~recorded, column] = in_band(band, probability[~recorded])
        if name in matrix.columns and recorded.any():
            columns[recorded, column] = matrix.hits[:, [matrix.columns[name]]].toarray()[
                recorded, 0
            ]
    others = [column for column, name in enumerate(matrix.names) if name not in rules]
    matrix = replace(
        matrix,
        names=(*(matrix.names[column] for column in others), *rules),
        hits=hstack([matrix.hits[:, others], csr_array(columns)], format="csr"),
        bayes=np.where(recorded, matrix.bayes, probability),
        unknown=matrix.unknown - set(rules),
    )
    return with_metas_redone(matrix, stock_rules, set(rules))


def after_learning(
    matrix: HitMatrix,
    stock_rules: RuleSet,
    lessons: Mask,
    *,
    among: Mask | None = None,
    groups: Ints | None = None,
    rows: Ints | None = None,
) -> HitMatrix:
    """The hits of `rows` once production's Bayes has also learned `lessons`, by their labels.

    Of the matrix's own messages it knows only those `among`, and it judges each without that
    message or its whole group. Teaching ends with an expiry run, which is made here too.
    """
    counts = matrix.bayes_counts
    rows = np.arange(len(matrix)) if rows is None else rows
    if counts is None or not len(rows):
        return replace(matrix, bayes_counts=None).take(rows)
    database, as_spam = _database(matrix, lessons, among)
    is_news = (lessons & database.learned & ~counts.known(matrix.is_spam)).any()
    expired = _expired(database, matrix.received, stock_rules) if is_news else None
    chances = probabilities(database, as_spam, groups=groups, rows=rows, expired=expired)
    no_tokens = replace(counts, tokens=csr_array((len(matrix), 0)))
    some = replace(matrix, bayes_counts=no_tokens, words=None).take(rows)
    return replace(with_bayes(some, stock_rules, chances), bayes_counts=None)


def is_on(
    matrix: HitMatrix, stock_rules: RuleSet, lessons: Mask | None = None, among: Mask | None = None
) -> bool:
    """Whether Bayes has learned enough for SpamAssassin to use it: today, or after `lessons`."""
    counts = matrix.bayes_counts
    if counts is None or counts.recorded.any():
        return bool(matrix.score_set & BAYES_BIT)
    lessons = np.zeros(len(matrix), bool) if lessons is None else lessons
    have = learned_messages(*_database(matrix, lessons, among))
    return all(have[label] >= least_messages(stock_rules, label) for label in Label)


def as_today(matrices: Mapping[int, HitMatrix], stock_rules: RuleSet) -> HitMatrix:
    """The first of `matrices` as production scores that mail now, before any teaching."""
    matrix = next(iter(matrices.values()))
    if matrix.score_set & BAYES_BIT and not is_on(matrix, stock_rules):
        return matrices[matrix.score_set & ~BAYES_BIT]
    if matrix.bayes_counts is None:
        return matrix
    return after_learning(matrix, stock_rules, np.zeros(len(matrix), bool))


def learned_messages(counts: BayesCounts, is_spam: Mask) -> dict[Label, int]:
    """How much of each kind the database holds with the `learned` messages in it."""
    return {
        Label.HAM: counts.other_ham_messages + int((counts.learned & ~is_spam).sum()),
        Label.SPAM: counts.other_spam_messages + int((counts.learned & is_spam).sum()),
    }


def _database(matrix: HitMatrix, lessons: Mask, among: Mask | None) -> tuple[BayesCounts, Mask]:
    """Which of the messages Bayes holds after `lessons`, and which of those as spam."""
    counts = matrix.bayes_counts
    assert counts is not None
    learned = lessons | counts.known_ham | counts.known_spam
    database = replace(counts, learned=learned if among is None else learned & among)
    return database, np.where(lessons, matrix.is_spam, counts.known_spam)


def _expired(database: BayesCounts, received: Ints, stock_rules: RuleSet) -> Mask | None:
    """The tokens that an expiry run would drop, as sa-learn(1) describes it."""
    settings = stock_rules.settings
    is_off = settings.get("bayes_auto_expire") == "0"
    if database.ages is None or is_off or "Redis" in settings.get("bayes_store_module", ""):
        return None
    # A token that is learned takes its message's date, unless it has a later one.
    rows = np.flatnonzero(database.learned)
    dates = np.where(received > 0, received, received.max(initial=1))[rows]
    tokens = database.tokens[rows]
    last_used = database.ages.of_vocabulary.copy()
    np.maximum.at(last_used, tokens.indices, np.repeat(dates, np.diff(tokens.indptr)))
    held = np.sort(np.concatenate([last_used[last_used > 0], database.ages.of_others]))
    most = int(float(settings.get("bayes_expiry_max_db_size", 150_000)))
    if len(held) <= max(most, _FEWEST_TOKENS_KEPT):
        return None
    surplus = len(held) - max(0.75 * most, _FEWEST_TOKENS_KEPT)
    limits = held[-1] - _EXPIRY_AGES
    dropped = held.searchsorted(limits)
    allowed = np.flatnonzero(dropped <= surplus)
    if not len(allowed) or dropped[allowed[0]] < _SMALLEST_EXPIRY:
        return None
    return np.asarray(last_used < limits[allowed[0]])
