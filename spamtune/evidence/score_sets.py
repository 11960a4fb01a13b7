"""Turn hits that were found under one set of live rules into those of a given score set.

A rule that scores zero in a set does not run in it, and the metas above it change with it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from spamtune.delivery.production import Production
from spamtune.delivery.recorded import Delivery
from spamtune.delivery.records import Record
from spamtune.model import BAYES_BIT, DYNAMIC_RULES, Rule, RuleSet
from spamtune.scoring.matrix import HitMatrix
from spamtune.scoring.metas import Columns, redo_metas, with_metas_redone
from spamtune.siteconf.policy import is_bayes_band

_RECORDS_COMPARED = 2000


def as_recorded(
    rescanned: Columns,
    records: Sequence[Record | None],
    in_force: Callable[[str, int], frozenset[str]],
    production: Production,
) -> tuple[Columns, frozenset[str]]:
    """Put recorded hits in place for the local rules that a rescan gets wrong, and name those.

    Scans under today's rules show which they are. A milter's own Received line, a recipient's
    welcome list and a body that amavis cut short are not in the stored message.
    """
    rules = production.site.stock_rules.rules
    local = {
        name
        for name in rescanned.positions.keys() & rules.keys() - DYNAMIC_RULES
        if rules[name].kind != "meta"
        and not (_needs_network(rules[name]) or is_bayes_band(rules[name]))
    }
    differing: set[str] = set()
    of_today = [
        (row, record)
        for row, record in enumerate(records)
        if record and record.loaded is not None and record.loaded >= production.rules_since
    ]
    for row, record in of_today[-_RECORDS_COMPARED:]:
        ran = in_force(record.rules, record.score_set)
        changes = _row(rescanned, row).items() ^ record.hits.items()
        differing.update(name for name, _ in changes if name in local and name in ran)
    if not differing:
        return rescanned, frozenset()
    old = rescanned.only(differing)
    cells = []
    for row, each in enumerate(records):
        counts = _row(old, row)
        if each:
            ran = in_force(each.rules, each.score_set)
            counts = {name: count for name, count in counts.items() if name not in ran}
            counts |= {name: each.hits[name] for name in differing & each.hits.keys()}
        cells.append(counts)
    return rescanned.overlaid(_columns(old.names, cells)), frozenset(differing)


def from_rescan(
    rescanned: Columns, stock_rules: RuleSet, score_set: int, replaced: Set[str] = frozenset()
) -> Columns:
    """A local set's hits, Bayes apart. The metas above the `replaced` rules are out of date."""
    on = switched_on(stock_rules, score_set)
    changed = {*replaced, *(set(rescanned.names) - on)}
    return redo_metas(rescanned.only(on), stock_rules, score_set, changed)


def from_deliveries(
    rescanned: Columns,
    deliveries: Sequence[Delivery],
    stock_rules: RuleSet,
    score_set: int,
    replaced: Set[str] = frozenset(),
) -> Columns:
    """A network set's hits, Bayes apart: local rules as they are today, the rest as delivered."""
    on = switched_on(stock_rules, score_set)
    rules = [stock_rules.rules[name] for name in on - DYNAMIC_RULES]
    delivered = {
        rule.name
        for rule in rules
        if (_needs_network(rule) or rule.name not in rescanned.positions)
        and not is_bayes_band(rule)
    }
    changed = delivered | replaced | (set(rescanned.names) - on)
    recorded = _recorded(
        deliveries, sorted(stock_rules.with_dependents(changed) & on - DYNAMIC_RULES)
    )
    columns = rescanned.only(on).overlaid(recorded.only(delivered))
    return redo_metas(columns, stock_rules, score_set, changed, fallback=recorded)


def without_bayes(matrix: HitMatrix, stock_rules: RuleSet) -> HitMatrix:
    """The twin of a matrix that cannot be scanned again, such as one from logs."""
    twin = matrix.score_set & ~BAYES_BIT
    before = switched_on(stock_rules, matrix.score_set)
    on = {
        name
        for name in switched_on(stock_rules, twin)
        if not is_bayes_band(stock_rules.rules[name])
    }
    kept = Columns(matrix.names, matrix.hits).only(on)
    matrix = replace(
        matrix,
        score_set=twin,
        names=kept.names,
        hits=kept.counts,
        bayes=np.full(len(matrix), np.nan),
        bayes_counts=None,
        unknown=(matrix.unknown | (on - before)) & on,
    )
    return with_metas_redone(matrix, stock_rules, before ^ on)


def switched_on(stock_rules: RuleSet, score_set: int) -> set[str]:
    return {name for name, rule in stock_rules.rules.items() if rule.scores[score_set]}


def _needs_network(rule: Rule) -> bool:
    # Some DKIM rules carry no `net` flag, and yet are always false in a local scan.
    return "net" in rule.tflags or rule.definition.startswith("eval:check_dkim_")


def _recorded(deliveries: Sequence[Delivery], names: Sequence[str]) -> Columns:
    wanted = set(names)

    @cache
    def not_run(evaluated: frozenset[str]) -> dict[str, float]:
        return dict.fromkeys(wanted - evaluated, np.nan)

    return _columns(
        names,
        (
            {n: c for n, c in d.hits.items() if n in wanted} | not_run(d.evaluated)
            for d in deliveries
        ),
    )


def _row(columns: Columns, row: int) -> dict[str, float]:
    counts = columns.counts
    cells = slice(counts.indptr[row], counts.indptr[row + 1])
    pairs = zip(counts.indices[cells].tolist(), counts.data[cells].tolist(), strict=True)
    return {columns.names[column]: count for column, count in pairs if count}


def _columns(names: Sequence[str], rows: Iterable[Mapping[str, float]]) -> Columns:
    positions = {name: column for column, name in enumerate(names)}
    columns: list[int] = []
    counts: list[float] = []
    ends = [0]
    for row in rows:
        columns += map(positions.__getitem__, row)
        counts += row.values()
        ends.append(len(columns))
    cells = (np.array(counts, np.float32), np.array(columns, np.int32), np.array(ends, np.int32))
    return Columns(tuple(names), csr_array(cells, shape=(len(ends) - 1, len(names))))
