"""A comparison on the terminal."""

from collections.abc import Sequence

from spamtune.output import counted, figure, print_table, say
from spamtune.study.compare import Comparison
from spamtune.study.plan import TRAINING_SHARE, Request
from spamtune.study.standings import Row

_TITLES = {
    "whole": "Judged on the very mail that they learned from, so these figures flatter them",
    "folds": "Judged on held-out mail, by {folds} folds",
    "time": f"Fitted to the oldest {TRAINING_SHARE:.0%} of each class and judged on the rest",
    "pooled": "Fitted to a balanced sample from each mailbox and judged on the rest",
}
_HEADINGS = ("", "Runs", "FP", "FN", "Cost", "SD", "Errors", "p", "HV", "HV p")
_SMALLEST_P = 0.001


def show_comparison(comparison: Comparison, plan: Request) -> None:
    corpus = comparison.corpus
    for scheme in plan.schemes:
        rows, tests = (
            [row for row in comparison.tables[table] if row["scheme"] == scheme]
            for table in ("summary", "tests")
        )
        ham, spam = round(rows[0]["ham"]), round(rows[0]["spam"])
        title = _TITLES[scheme].format(folds=plan.folds)
        say(f"{title} ({counted(ham, 'good message')}, {counted(spam, 'spam')}):")
        say()
        print_table(_HEADINGS, _lines(rows, tests), "w" + "r" * (len(_HEADINGS) - 1))
        say()
    say(
        f"Means over the runs, in score set {corpus.matrix.score_set}. FP is good mail lost, FN is "
        f"spam missed, and the cost is {corpus.config.ham_cost:g} x FP + FN. HV is the hypervolume "
        "of the trade-off front, 1 at best. A p under 0.05 means that the gap to the lowest cost, "
        "or to the highest HV, is more than luck."
    )
    for note in comparison.notes:
        say()
        say(note)


def _lines(rows: Sequence[Row], tests: Sequence[Row]) -> list[tuple[object, ...]]:
    rows = sorted(rows, key=lambda row: row["cost"])
    widest = max(rows, key=lambda row: row["hypervolume"])
    by_pair = {frozenset((test["first"], test["second"])): test for test in tests}

    def p_value(row: Row, best: Row, column: str) -> str:
        if row is best:
            return "best"
        value = by_pair[frozenset((row["name"], best["name"]))][column]
        return (
            f"<{_SMALLEST_P}" if value is not None and value < _SMALLEST_P else figure(value, ".3f")
        )

    return [
        (
            row["name"],
            row["runs"],
            *(figure(row[name], ".1f") for name in ("false_positives", "false_negatives", "cost")),
            figure(row["cost_deviation"], ".1f"),
            figure(row["error"], ".2%"),
            p_value(row, rows[0], "cost_p"),
            figure(row["hypervolume"], ".4f"),
            p_value(row, widest, "hypervolume_p"),
        )
        for row in rows
    ]
