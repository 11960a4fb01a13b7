"""A finished comparison as plain tables, which the terminal, CSV and JSON all show."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from spamtune.model.evidence import HitMatrix
from spamtune.study.breakdown import error_rates
from spamtune.study.significance import differences
from spamtune.study.standings import Standing
from spamtune.text import spreadsheet_cell
from spamtune.verdict.metrics import TCR_HAM_COSTS, by_mailbox, by_week

Row = dict[str, Any]
Tables = dict[str, list[Row]]

_WITH_DEVIATIONS = ("cost", "ham_error", "spam_error", "hypervolume")


def tabulate(schemes: Mapping[str, Sequence[Standing]], matrix: HitMatrix) -> Tables:
    tables: Tables = {
        name: [] for name in ("summary", "runs", "tests", "fronts", "mailboxes", "weeks")
    }
    parts = {("mailboxes", "mailbox"): by_mailbox(matrix), ("weeks", "week"): by_week(matrix)}
    for scheme, standings in schemes.items():
        tests = differences(standings, matrix.duplicates)
        tables["tests"] += [{"scheme": scheme, **asdict(test)} for test in tests]
        for standing in standings:
            whose = {"scheme": scheme, "name": standing.name}
            tables["summary"].append(whose | _summary(standing))
            for number, run in enumerate(standing.runs, 1):
                tables["runs"].append({**whose, "run": number, **run.measures})
                tables["fronts"] += [
                    {**whose, "run": number, "false_positives": lost, "false_negatives": missed}
                    for lost, missed in run.front.astype(int).tolist()
                ]
            for (table, heading), rows in parts.items():
                rates = error_rates(standing, rows)
                tables[table] += [{**whose, heading: part, **rates[part]} for part in rates]
    return tables


def _summary(standing: Standing) -> Row:
    figures = {measure: standing.mean(measure) for measure in standing.runs[0].measures}
    figures |= {f"{measure}_deviation": standing.deviation(measure) for measure in _WITH_DEVIATIONS}
    return {
        "runs": len(standing.runs),
        **{measure: None if math.isnan(value) else value for measure, value in figures.items()},
        **{f"tcr_{cost}": standing.total_cost_ratio(cost) for cost in TCR_HAM_COSTS},
    }


def as_csv(rows: Sequence[Row]) -> bytes:
    """With a byte-order mark, without which Excel misreads UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(spreadsheet_cell, row.values()) for row in rows)
    return text.getvalue().encode("utf-8-sig")
