"""Mass-check logs as a source of hits."""

import gzip
import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spamtune.errors import NoProposalError, UsageError
from spamtune.evidence.log_lines import LogLine, format_line, read_lines
from spamtune.files import replacing
from spamtune.model import BAYES_BIT, NETWORK_BIT, RuleSet
from spamtune.output import counted, track
from spamtune.scoring.matrix import Floats, HitMatrix, Ints, Mask, Origin
from spamtune.scoring.totals import totals
from spamtune.siteconf.policy import is_bayes_band

# --- Hold the lines of mass-check logs compactly, with their rule names matched to today's rules.

NO_SET = -1
_HIT = re.compile(rb"(\w+)(?:\((\d{1,9})\))?")
_RENAMED = (("WHITELIST", "WELCOMELIST"), ("BLACKLIST", "BLOCKLIST"))
_LINES_AT_ONCE = 10_000
_MOST_HITS = np.iinfo(np.int16).max


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]  # every rule of the stock rules
    hits: csr_array
    paths: NDArray[np.object_]
    mailboxes: NDArray[np.object_]
    times: Ints
    score_sets: NDArray[np.int8]  # as logged, or NO_SET
    bayes: Floats
    digests: Ints  # of the hit list


class TableBuilder:
    def __init__(self, stock_rules: RuleSet) -> None:
        self.unknown_names: set[str] = set()
        self.cut_short = 0
        self._stock_rules = stock_rules
        self._columns = {name: column for column, name in enumerate(sorted(stock_rules.rules))}
        self._ceilings = np.full(len(self._columns), _MOST_HITS)
        self._indices, self._counts, self._lengths = array("i"), array("h"), array("q", [0])
        self._times, self._sets, self._bayes = array("q"), array("b"), array("d")
        self._digests = array("q")
        self._paths: list[str] = []
        self._mailboxes: list[str] = []
        self._meanings: dict[bytes, list[tuple[int, int]]] = {b"": []}

    def __len__(self) -> int:
        return len(self._paths)

    def add(self, lines: Iterable[LogLine]) -> None:
        lines = iter(lines)
        while batch := list(islice(lines, _LINES_AT_ONCE)):
            whole = [line for line in batch if not _was_cut_short(line.hits)]
            self.cut_short += len(batch) - len(whole)
            self._add_hits([line.hits for line in whole])
            for line in whole:
                self._paths.append(line.path)
                self._mailboxes.append(sys.intern(line.mailbox))
                self._times.append(line.time)
                self._sets.append(NO_SET if line.score_set is None else line.score_set)
                self._bayes.append(line.bayes)
                self._digests.append(len(line.hits) << 32 | crc32(line.hits))

    def table(self) -> Table:
        ends = np.cumsum(self._lengths).astype(np.int32)
        arrays = (np.asarray(self._counts), np.asarray(self._indices), ends)
        return Table(
            tuple(self._columns),
            csr_array(arrays, shape=(len(self), len(self._columns))),
            np.array(self._paths, dtype=object),
            np.array(self._mailboxes, dtype=object),
            np.asarray(self._times),
            np.asarray(self._sets),
            np.asarray(self._bayes),
            np.asarray(self._digests),
        )

    def _add_hits(self, hit_lists: Sequence[bytes]) -> None:
        """Lines x distinct words, times words x rules: so each word is parsed only once."""
        numbers: dict[bytes, int] = defaultdict(count().__next__)
        used, ends = array("i"), [0]
        for hit_list in hit_lists:
            used.extend(map(numbers.__getitem__, hit_list.split(b",")))
            ends.append(len(used))
        shape = (len(hit_lists), len(numbers))
        words = csr_array((np.ones(len(used), np.int64), np.asarray(used), ends), shape=shape)
        hits = words @ self._translation(list(numbers))
        hits.sort_indices()
        counts = np.minimum(hits.data, self._ceilings[hits.indices])
        self._counts.frombytes(counts.astype(np.int16).tobytes())
        self._indices.frombytes(hits.indices.astype(np.int32).tobytes())
        self._lengths.extend(np.diff(hits.indptr).tolist())

    def _translation(self, words: Sequence[bytes]) -> csr_array:
        self._meanings |= {w: self._meaning(w) for w in words if w not in self._meanings}
        cells = [(row, *cell) for row, word in enumerate(words) for cell in self._meanings[word]]
        rows, columns, counts = np.array(cells, np.int64).reshape(-1, 3).T
        return csr_array((counts, (rows, columns)), shape=(len(words), len(self._columns)))

    def _meaning(self, word: bytes) -> list[tuple[int, int]]:
        """The columns and counts that `NAME` or `NAME(3)` stands for."""
        hit = _HIT.fullmatch(word)
        name = (hit[1] if hit else word).decode()
        names = _names_today(name, self._stock_rules)
        columns = [self._columns[known] for known in names]
        if not (hit and columns):
            self.unknown_names.add(name)
            return []
        if names != [name]:
            self._ceilings[columns] = 1  # a log may list both names of the one hit
        return [(column, int(hit[2] or 1)) for column in columns]


def _was_cut_short(hits: bytes) -> bool:
    return b"SHORTCIRCUIT" in hits or b"TIME_LIMIT_EXCEEDED" in hits


def _names_today(name: str, stock_rules: RuleSet) -> list[str]:
    """SpamAssassin 4 renamed its lists, and may keep the old name as a meta over the new."""
    old = new = name
    for before, after in _RENAMED:
        old, new = old.replace(after, before), new.replace(before, after)
    defined = [each for each in dict.fromkeys((old, new)) if each in stock_rules.rules]
    are_unrelated = len(defined) == 2 and stock_rules.rules[old].depends_on != (new,)
    return [name] if are_unrelated and name in defined else defined


# --- Mass-check logs into a HitMatrix, and back.

# Unrelated messages often share a short hit list. One this long is as good as a text's digest.
_HITS_THAT_IDENTIFY = 25
_CAMPAIGN_SECONDS = 7 * 86_400
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class _Scans:
    """How each line was scanned."""

    is_spam: Mask
    score_sets: Ints
    has_subrules: Mask

    def share_with(self, bit: int) -> float:
        """The share of lines that were scanned so, in the class where it is least."""
        classes = (self.is_spam, ~self.is_spam)
        return min(float(np.mean(self.score_sets[c] & bit > 0)) for c in classes if c.any())


def read_logs(
    ham_logs: Sequence[Path],
    spam_logs: Sequence[Path],
    stock_rules: RuleSet,
    score_set: int | None = None,
) -> tuple[HitMatrix, list[str]]:
    """The logs' evidence for a score set, by default the one that most of them were made in."""
    notes: list[str] = []
    table, sizes = _read_table([*ham_logs, *spam_logs], stock_rules, notes)
    scans = _how_scanned(table, sizes, len(ham_logs), stock_rules)
    score_set = _chosen_set(scans, score_set)
    usable = scans.score_sets & score_set == score_set
    if left_out := int((~usable).sum()):
        notes.append(
            f"Left out {counted(left_out, 'log line')} scanned without the network tests or "
            f"Bayes that score set {score_set} needs."
        )
    rows = _without_repeats(table, scans.is_spam, np.flatnonzero(usable), notes)
    if undated := int((table.times[rows] == 0).sum()):
        notes.append(f"The logs give no time for {counted(undated, 'message')}.")
    return _matrix(table, scans, rows, stock_rules, score_set), notes


def _read_table(logs: Sequence[Path], stock_rules: RuleSet, notes: list[str]) -> tuple[Table, Ints]:
    builder = TableBuilder(stock_rules)
    ends = [0]
    for log in logs:
        builder.add(track(read_lines(log, notes), f"Reading {log.name}"))
        ends.append(len(builder))
    if not len(builder):
        raise UsageError(f"no complete scan is logged in {', '.join(map(str, logs))}")
    if builder.cut_short:
        notes.append(
            f"Left out {counted(builder.cut_short, 'log line')} of scans that were "
            "short-circuited or timed out."
        )
    if names := sorted(builder.unknown_names):
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        notes.append(
            f"Ignored {counted(len(names), 'unknown rule name')} in the logs: "
            f"{', '.join(name[:60] for name in names[:_NAMES_SHOWN])}{more}."
        )
    return builder.table(), np.diff(ends)


def _how_scanned(table: Table, sizes: Ints, ham_logs: int, stock_rules: RuleSet) -> _Scans:
    """What a line does not say is judged by what hit anywhere in its log."""
    rules = [stock_rules.rules[name] for name in table.names]
    is_network = np.array(["net" in rule.tflags and not rule.scores[0] for rule in rules], bool)
    is_bayes = np.array([is_bayes_band(rule) for rule in rules], bool)
    is_subrule = np.array([rule.is_subrule for rule in rules], bool)
    score_sets = table.score_sets.astype(np.int64)
    has_subrules = np.zeros(len(score_sets), bool)
    for end, size in zip(np.cumsum(sizes), sizes, strict=True):
        hit = _columns_hit(table, end - size, end)
        sets = score_sets[end - size : end]
        sets[sets == NO_SET] = NETWORK_BIT * hit[is_network].any()
        # A line has the Bayes bit only if Bayes had something to say about that message.
        sets |= BAYES_BIT * bool(hit[is_bayes].any() or (sets & BAYES_BIT).any())
        has_subrules[end - size : end] = hit[is_subrule].any()
    is_spam = np.repeat(np.arange(len(sizes)) >= ham_logs, sizes)
    return _Scans(is_spam, score_sets, has_subrules)


def _columns_hit(table: Table, start: int, end: int) -> Mask:
    hit = np.zeros(len(table.names), bool)
    hit[table.hits.indices[table.hits.indptr[start] : table.hits.indptr[end]]] = True
    return hit


def _chosen_set(scans: _Scans, wanted: int | None) -> int:
    if wanted is None:
        return sum(bit for bit in (NETWORK_BIT, BAYES_BIT) if scans.share_with(bit) > 0.5)
    for bit, what, how in (
        (NETWORK_BIT, "network", "run mass-check with --reuse"),
        (BAYES_BIT, "Bayes", "give the mail itself with --ham and --spam"),
    ):
        if wanted & bit and not scans.share_with(bit):
            raise NoProposalError(
                f"score set {wanted} needs {what} hits for both ham and spam, which these logs "
                f"lack; {how}, or use --score-set {_chosen_set(scans, None)}"
            )
    return wanted


def _without_repeats(table: Table, is_spam: Mask, rows: Ints, notes: list[str]) -> Ints:
    """One line for each message. The same id alone is not enough: hosts number mail alike."""
    ids = np.fromiter(map(hash, table.paths[rows]), np.int64, len(rows))
    same = _numbered(ids, table.times[rows], table.digests[rows])
    first = np.unique(same, return_index=True)[1]
    lines, spam_lines = np.bincount(same), np.bincount(same, is_spam[rows])
    in_both = (spam_lines > 0) & (spam_lines < lines)
    if in_both.any():
        notes.append(
            f"Left out {counted(int(in_both.sum()), 'message')} logged as both ham and spam, such "
            f"as {table.paths[rows[first[in_both].min()]]}."
        )
    if repeats := int((lines[~in_both] - 1).sum()):
        notes.append(f"Left out {counted(repeats, 'repeated log line')}.")
    return rows[np.sort(first[~in_both])]


def _numbered(*columns: Ints) -> Ints:
    """Equal numbers, from 0 up, for the rows that are equal in every column."""
    order = np.lexsort(columns)
    differs = np.any([np.diff(column[order], prepend=column[order[:1]]) for column in columns], 0)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(differs)
    return numbers


def _matrix(
    table: Table, scans: _Scans, rows: Ints, stock_rules: RuleSet, score_set: int
) -> HitMatrix:
    logged_sets = np.unique(scans.score_sets[rows]).tolist()
    rules = stock_rules.rules.values()
    active = {rule.name for rule in rules if rule.scores[score_set]}
    # Kept for some lines only, these would tell which log a message is from.
    unrecorded = {
        rule.name
        for rule in rules
        if not all(rule.scores[logged] for logged in logged_sets)
        or (rule.is_subrule and not scans.has_subrules[rows].all())
    }
    unknown = unrecorded & active
    if any(logged & ~score_set & NETWORK_BIT for logged in logged_sets):
        unknown |= stock_rules.network_rules & active
    hit = _columns_hit(table, 0, len(table.paths))
    kept = active - unrecorded
    columns = [column for column, name in enumerate(table.names) if hit[column] and name in kept]
    hits = table.hits if len(rows) == len(table.paths) else table.hits[rows]
    duplicates = _duplicates(table, rows)
    return HitMatrix(
        score_set=score_set,
        names=tuple(table.names[column] for column in columns),
        hits=hits[:, columns],
        is_spam=scans.is_spam[rows],
        received=table.times[rows],
        keys=table.paths[rows],
        mailboxes=table.mailboxes[rows],
        origins=np.full(len(rows), Origin.LOG, np.int8),
        duplicates=duplicates,
        senders=duplicates,
        offsets=np.zeros(len(rows)),
        bayes=table.bayes[rows] if score_set & BAYES_BIT else np.full(len(rows), np.nan),
        unknown=frozenset(unknown),
    )


def _duplicates(table: Table, rows: Ints) -> Ints:
    """A log has no text, so near-duplicates are lines of one week with the same long hit list."""
    is_telling = np.diff(table.hits.indptr)[rows] >= _HITS_THAT_IDENTIFY
    alone = np.where(is_telling, -1, rows)
    return _numbered(table.digests[rows], table.times[rows] // _CAMPAIGN_SECONDS, alone)


def write_log(path: Path, matrix: HitMatrix, stock_rules: RuleSet, paths: Sequence[str]) -> None:
    """Write a line for each row, named by `paths`; gzipped if the name ends in `.gz`."""
    with ExitStack() as stack:
        is_stream = path.exists() and not path.is_file()
        file = stack.enter_context(path.open("wb") if is_stream else replacing(path.resolve()))
        lines = _lines(matrix, stock_rules, paths)
        if path.suffix == ".gz":
            stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)).writelines(lines)
        else:
            file.writelines(lines)


def _lines(matrix: HitMatrix, stock_rules: RuleSet, paths: Sequence[str]) -> Iterator[bytes]:
    names = [name.encode() for name in matrix.names]
    hits = matrix.hits
    for row, (path, total) in enumerate(zip(paths, totals(matrix, stock_rules), strict=True)):
        cells = slice(*hits.indptr[row : row + 2])
        counts = zip(hits.indices[cells].tolist(), hits.data[cells].tolist(), strict=True)
        words = sorted(names[c] if n == 1 else b"%b(%d)" % (names[c], n) for c, n in counts if n)
        line = LogLine(
            path,
            b",".join(words),
            int(matrix.received[row]),
            matrix.score_set,
            float(matrix.bayes[row]),
            in_mbox=path.rpartition(".")[0] == matrix.mailboxes[row],
        )
        yield format_line(line, total, total >= stock_rules.required_score)


def ordinary_ham(stock_rules: RuleSet) -> HitMatrix:
    """The bundled hits of receipts and newsletters from 2025 and 2026; NOTICE has the credit."""
    return read_logs([Path(__file__).with_name("ordinary-ham.log.gz")], [], stock_rules, 0)[0]
