"""A contender's errors in each mailbox or week, as means over its runs."""

from collections.abc import Mapping

from spamtune.model.evidence import Ints
from spamtune.study.standings import Standing
from spamtune.verdict.metrics import Measures


def error_rates(standing: Standing, parts: Mapping[str, Ints]) -> dict[str, Measures]:
    """The parts in which any mail was judged."""
    judged, wrong = standing.share_judged, standing.share_wrong
    rates: dict[str, Measures] = {}
    for name, rows in parts.items():
        classes = {"ham": rows[~standing.is_spam[rows]], "spam": rows[standing.is_spam[rows]]}
        for label, own in classes.items() if judged[rows].any() else ():
            count = float(judged[own].sum())
            rate = float(wrong[own].sum()) / count if count else None
            rates.setdefault(name, {}).update({label: count, f"{label}_error": rate})
    return rates
