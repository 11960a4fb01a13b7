"""A retune's results, made up from the small study site, with hostile text in every place."""

from dataclasses import replace

import numpy as np

from spamtune.analyse.messages import heading_of
from spamtune.evidence.gather import Evidence
from spamtune.model import (
    Guard,
    OperatingPoint,
    Outcome,
    Proposal,
    SiteRules,
    SubruleMeta,
    Tally,
    Trial,
    Tuning,
)
from spamtune.report.answer import Findings
from spamtune.report.page import make_report
from spamtune.scoring.matrix import HeldOut
from spamtune.scoring.metrics import count_errors
from spamtune.scoring.totals import points_by_rule, totals
from tests.support import study
from tests.support.mail import message

HOSTILE = "=1+1 </td></script><img src=x onerror=alert(1)> \x1b]0;title\x07\x1b[31m [bold]{{7*7}}"
SHOWN = "=1+1 </td></script><img src=x onerror=alert(1)>"
META = SubruleMeta(("WINNER",))
SIGNS = Tally(("MINUTES", "TABLE"), (2, 1), 3)
TUNING = Tuning(
    5.0,
    {"PILLS": (4.0,) * 4, "TABLE": (0.5,) * 4, META.name: (3.5,) * 4, SIGNS.name: (-1.0,) * 4},
    (META, SIGNS),
)


def hostile_headings(key):
    return heading_of(message(subject=HOSTILE, author="secret.sender@example.org"))


def retune_results(ham=60, spam=60):
    """What `report_on` takes."""
    stock_rules, matrix = study.stock_rules(), study.matrix()
    rng = np.random.default_rng(0)
    rows = [
        np.resize(np.flatnonzero(matrix.is_spam == kind), n) for kind, n in enumerate((ham, spam))
    ]
    matrix = matrix.take(rng.permutation(np.concatenate(rows)))
    rules = {name: replace(rule, description=HOSTILE) for name, rule in stock_rules.rules.items()}
    stock_rules = replace(stock_rules, rules=rules)
    stock, proposed = totals(matrix, stock_rules), totals(matrix, stock_rules, TUNING)
    held_out = HeldOut(
        *(list(matrix.keys), list(matrix.mailboxes), matrix.is_spam, matrix.received),
        *(stock, stock, proposed, 5.0, 5.0, 5.0),
    )
    sides = (points_by_rule(matrix, stock_rules, tuning) for tuning in (Tuning(5.0), TUNING))
    held_out = replace(held_out, points={k: p for k, *p in zip(matrix.keys, *sides, strict=True)})
    before, after = (count_errors(matrix.is_spam, each >= 5) for each in (stock, proposed))
    guards = (Guard("enough mail", True, HOSTILE),)
    trial = Trial(2, before, before, after, (OperatingPoint(9, after),), guards)
    return {
        "site": SiteRules.untuned(stock_rules),
        "matrix": matrix,
        "outcome": Outcome(1_700_000_000, "auto", 9, ham, spam, (trial,), None, (HOSTILE,)),
        "held_out": held_out,
        "proposal": Proposal(TUNING, stock_rules.fingerprint, (2,), 1_700_000_000),
    }


def report_on(*, site, matrix, evidence=None, redact=False, **found):
    findings = Findings(evidence or Evidence.of_matrix(site, matrix), matrix, **found)
    return make_report(findings, ham_cost=9, headings=hostile_headings, redact=redact)


def refused(outcome):
    """The changes to `retune_results` if a check fails."""
    failed = replace(outcome.trials[0], guards=(Guard("gain", False, "Too small."),))
    reason = "The gain is too small."
    return {"proposal": None, "outcome": replace(outcome, trials=(failed,), reason=reason)}


UNTUNED = dict.fromkeys(("proposal", "outcome", "held_out"))
