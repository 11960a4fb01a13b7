"""Hold the lines of mass-check logs compactly, with their rule names matched to today's rules."""

import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count, islice
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spamtune.mail.log_lines import LogLine
from spamtune.model.evidence import Floats, Ints
from spamtune.model.rules import RuleSet

NO_SET = -1
_HIT = re.compile(rb"(\w+)(?:\((\d{1,9})\))?")
_RENAMED = (("WHITELIST", "WELCOMELIST"), ("BLACKLIST", "BLOCKLIST"))
_LINES_AT_ONCE = 10_000
_MOST_HITS = np.iinfo(np.int16).max


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]  # every rule of the baseline
    hits: csr_array
    paths: NDArray[np.object_]
    mailboxes: NDArray[np.object_]
    times: Ints
    score_sets: NDArray[np.int8]  # as logged, or NO_SET
    bayes: Floats
    digests: Ints  # of the hit list


class TableBuilder:
    def __init__(self, baseline: RuleSet) -> None:
        self.unknown_names: set[str] = set()
        self.cut_short = 0
        self._baseline = baseline
        self._columns = {name: column for column, name in enumerate(sorted(baseline.rules))}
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
        names = _names_today(name, self._baseline)
        columns = [self._columns[known] for known in names]
        if not (hit and columns):
            self.unknown_names.add(name)
            return []
        if names != [name]:
            self._ceilings[columns] = 1  # a log may list both names of the one hit
        return [(column, int(hit[2] or 1)) for column in columns]


def _was_cut_short(hits: bytes) -> bool:
    return b"SHORTCIRCUIT" in hits or b"TIME_LIMIT_EXCEEDED" in hits


def _names_today(name: str, baseline: RuleSet) -> list[str]:
    """SpamAssassin 4 renamed its lists, and may keep the old name as a meta over the new."""
    old = new = name
    for before, after in _RENAMED:
        old, new = old.replace(after, before), new.replace(before, after)
    defined = [each for each in dict.fromkeys((old, new)) if each in baseline.rules]
    are_unrelated = len(defined) == 2 and baseline.rules[old].depends_on != (new,)
    return [name] if are_unrelated and name in defined else defined
