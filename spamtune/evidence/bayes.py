"""Bayes as a source of hits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from spamtune.config import Config
from spamtune.delivery.production import Production, other_bayes, scans_without
from spamtune.errors import NoProposalError
from spamtune.model import TOKEN_BYTES, BayesTokens, Label, RuleSet
from spamtune.scoring.bayes import learned_messages, least_messages, probabilities, with_bayes
from spamtune.scoring.matrix import BayesCounts, HitMatrix, Ints, Mask, TokenAges
from spamtune.spamassassin import learning
from spamtune.spamassassin.helper import is_installed
from spamtune.spamassassin.learning import Backup

# --- Token counts from which to say what production's Bayes makes of mail that it has not seen.

_ROW_BITS = 64 - 8 * TOKEN_BYTES

Hashes = NDArray[np.uint64]


def bayes_counts(
    messages: Sequence[BayesTokens], is_spam: Mask, recorded: Mask, production: Backup, teach: bool
) -> BayesCounts:
    """`production` is empty for a stand-in. With `teach`, it is yet to learn this mail."""
    vocabulary, tokens = _token_matrix([b"" if m.ignored else m.hashes for m in messages])
    is_first = _first_of_each_id(messages, is_spam)
    filed_as = [
        production.seen.get(message.learned_as) or production.seen.get(message.message_id)
        for message in messages
    ]
    as_ham, as_spam = (
        is_first & np.array([label is wanted for label in filed_as], bool)
        for wanted in (Label.HAM, Label.SPAM)
    )
    ham, spam, ages = _token_counts(production, vocabulary)
    known = np.where(is_spam, as_spam, as_ham)
    learned = is_first if teach else known
    # Expiry may have dropped tokens that a learned message had, so counts stop at zero.
    return BayesCounts(
        tokens=tokens,
        other_ham=(ham - _sum_of_rows(tokens, as_ham)).clip(0),
        other_spam=(spam - _sum_of_rows(tokens, as_spam)).clip(0),
        other_ham_messages=max(0, production.ham_messages - int(as_ham.sum())),
        other_spam_messages=max(0, production.spam_messages - int(as_spam.sum())),
        learned=learned,
        known_ham=as_ham,
        known_spam=as_spam,
        ages=ages,
        recorded=recorded,
        needs_teaching=bool((learned & ~known).any()),
    )


def _token_matrix(hashes: Sequence[bytes]) -> tuple[Hashes, csr_array]:
    """The sorted vocabulary, and who has which token. One sort of (token, row) gives both."""
    cells = _numbers(b"".join(hashes))
    cells <<= _ROW_BITS
    sizes = np.array([len(some) // TOKEN_BYTES for some in hashes], np.int64)
    cells |= np.repeat(np.arange(len(hashes), dtype=np.uint32), sizes)
    cells.sort()
    rows = cells.astype(np.int32)
    rows &= (1 << _ROW_BITS) - 1
    cells >>= _ROW_BITS
    is_new = np.ones(len(cells), bool)
    is_new[1:] = cells[1:] != cells[:-1]
    starts = np.flatnonzero(is_new)
    vocabulary = cells[starts]
    del cells
    by_token = (np.ones(len(rows), np.int8), rows, np.append(starts, len(rows)).astype(np.int32))
    return vocabulary, csc_array(by_token, shape=(len(hashes), len(vocabulary))).tocsr()


def _numbers(hashes: bytes) -> Hashes:
    padded = np.zeros((len(hashes) // TOKEN_BYTES, 8), np.uint8)
    padded[:, :TOKEN_BYTES] = np.frombuffer(hashes, np.uint8).reshape(-1, TOKEN_BYTES)
    return padded.view("<u8").ravel()


def _first_of_each_id(messages: Sequence[BayesTokens], is_spam: Mask) -> Mask:
    """The messages that get learned: one for each id, and spam if it is taught as both."""
    chosen: dict[bytes, int] = {}
    for row in np.argsort(~is_spam, kind="stable").tolist():
        if not messages[row].ignored:
            chosen.setdefault(messages[row].learned_as, row)
    is_first = np.zeros(len(messages), bool)
    is_first[list(chosen.values())] = True
    return is_first


def _token_counts(production: Backup, vocabulary: Hashes) -> tuple[Ints, Ints, TokenAges]:
    ham, spam, last_used = np.zeros((3, len(vocabulary)), np.int64)
    hashes, times = _numbers(production.hashes), np.asarray(production.last_used, np.int64)
    _, ours, theirs = np.intersect1d(vocabulary, hashes, return_indices=True)
    ham[ours] = np.asarray(production.ham_counts)[theirs]
    spam[ours] = np.asarray(production.spam_counts)[theirs]
    last_used[ours] = times[theirs]
    return ham, spam, TokenAges(last_used, np.delete(times, theirs))


def _sum_of_rows(tokens: csr_array, rows: Mask) -> Ints:
    return np.bincount(tokens[np.flatnonzero(rows)].indices, minlength=tokens.shape[1])


# --- Give a matrix the Bayes hits that production would give mail that it has not learned.
# The best source is the probability recorded at delivery, then production's own counts less each
# message's tokens, then a stand-in made of the labelled mail, which production must learn.


class NoBayesError(NoProposalError):
    """There is no honest way to say what Bayes makes of this mail."""


class UnreadableBayesError(NoBayesError):
    pass


class TooLittleLearnedError(NoBayesError):
    pass


def with_modelled_bayes(
    matrix: HitMatrix,
    recorded: Mask,
    production: Production,
    tokens: Mapping[str, BayesTokens],
    *,
    is_trial: bool,
    is_named: bool,
) -> HitMatrix:
    """The `recorded` rows keep their `bayes`.

    A stand-in may take the place of any database in a trial, and of an unknown one in a score set
    that the admin has named.
    """
    config, stock_rules = production.config, production.site.stock_rules
    try:
        backup = site_database(production)
    except NoBayesError:
        if not is_trial:
            raise
        backup = None
    if backup is None and not (config.bayes.teach and (is_trial or is_named)):
        raise NoBayesError(_neither_read_nor_taught(config))
    messages = [tokens[key] for key in matrix.keys]
    counts = bayes_counts(
        messages, matrix.is_spam, recorded, backup or Backup(), config.bayes.teach
    )
    _require_enough(counts, matrix, stock_rules, config)
    probability = np.where(recorded, matrix.bayes, probabilities(counts, matrix.is_spam))
    matrix = with_bayes(matrix, stock_rules, probability)
    return replace(matrix, bayes_counts=counts)


def site_database(production: Production, only: Sequence[BayesTokens] = ()) -> Backup | None:
    """The one database that scans the site's mail; None if the settings name none."""
    config, stock_rules = production.config, production.site.stock_rules
    if not is_installed() or not (database := learning.find_database(config, stock_rules)):
        return None
    if reason := other_bayes(config, stock_rules, production.recent):
        raise NoBayesError(reason)
    if (backup := learning.read_backup(config, only)) is None:
        raise UnreadableBayesError(
            "this account cannot read the scanner's Bayes database; run `sudo spamtune doctor`"
        )
    learned = {Label.HAM: backup.ham_messages, Label.SPAM: backup.spam_messages}
    is_on = all(count >= least_messages(stock_rules, label) for label, count in learned.items())
    if is_on and (reason := scans_without(database, production.recent)):
        raise NoBayesError(reason)
    return backup


def with_words(
    matrices: Mapping[int, HitMatrix], tokens: Mapping[str, BayesTokens]
) -> dict[int, HitMatrix]:
    """Give each matrix its messages' tokens, in one vocabulary."""
    keys = list(dict.fromkeys(key for matrix in matrices.values() for key in matrix.keys))
    _, words = _token_matrix([tokens[key].hashes if key in tokens else b"" for key in keys])
    row_of = {key: row for row, key in enumerate(keys)}

    def words_of(matrix: HitMatrix) -> csr_array:
        rows = [row_of[key] for key in matrix.keys]
        return words if rows == list(range(len(keys))) else words[rows]

    return {each: replace(matrix, words=words_of(matrix)) for each, matrix in matrices.items()}


def _require_enough(
    counts: BayesCounts, matrix: HitMatrix, stock_rules: RuleSet, config: Config
) -> None:
    short = []
    for label, have in learned_messages(counts, matrix.is_spam).items():
        least = least_messages(stock_rules, label)
        if have < least:
            short.append(f"{least - have:,} more {label} (it needs {least:,})")
    if short:
        untaught = "" if config.bayes.teach else ", and bayes.teach forbids teaching it"
        raise TooLittleLearnedError(
            f"Bayes stays off until it has learned {' and '.join(short)}{untaught}"
        )


def _neither_read_nor_taught(config: Config) -> str:
    if not config.bayes.teach:
        return (
            "no labelled message was recorded with a Bayes result, and bayes.teach forbids "
            "teaching a database"
        )
    return (
        "cannot tell which Bayes database the scanner uses; set bayes.user to the account that "
        "scans mail"
    )
