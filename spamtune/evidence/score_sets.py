"""Turn hits that were found under one set of live rules into those of a given score set.

A rule that scores zero in a set does not run in it, and the metas above it change with it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from spamtune.delivery.recorded import Delivery
from spamtune.model import BAYES_BIT, DYNAMIC_RULES, Rule, RuleSet
from spamtune.scoring.matrix import HitMatrix
from spamtune.scoring.metas import Columns, redo_metas, with_metas_redone
from spamtune.siteconf.policy import is_bayes_band


def from_rescan(rescanned: Columns, stock_rules: RuleSet, score_set: int) -> Columns:
    """A local set's hits, Bayes apart."""
    on = switched_on(stock_rules, score_set)
    return redo_metas(rescanned.only(on), stock_rules, score_set, set(rescanned.names) - on)


def from_deliveries(
    rescanned: Columns, deliveries: Sequence[Delivery], stock_rules: RuleSet, score_set: int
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
    changed = delivered | (set(rescanned.names) - on)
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
    positions = {name: column for column, name in enumerate(names)}
    not_run: dict[frozenset[str], list[int]] = {}
    columns: list[int] = []
    counts: list[float] = []
    ends = [0]
    for delivery in deliveries:
        evaluated = delivery.evaluated
        if evaluated not in not_run:
            not_run[evaluated] = [positions[name] for name in names if name not in evaluated]
        hit = [name for name in delivery.hits if name in positions and name in evaluated]
        columns += not_run[evaluated] + [positions[name] for name in hit]
        counts += [np.nan] * len(not_run[evaluated]) + [delivery.hits[name] for name in hit]
        ends.append(len(columns))
    cells = (np.array(counts, np.float32), np.array(columns, np.int32), np.array(ends, np.int32))
    return Columns(tuple(names), csr_array(cells, shape=(len(deliveries), len(names))))
