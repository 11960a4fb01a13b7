"""The HTML report: one file that needs no server or network."""

import base64
import hashlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from spamtune.model.evidence import HitMatrix, Origin
from spamtune.model.held_out import HeldOut
from spamtune.model.outcome import Outcome
from spamtune.model.tuning import Proposal, SiteRules
from spamtune.report import charts, figures, verdicts
from spamtune.report.answer import Answer, Standing, answer
from spamtune.report.headings import Headings, shortened
from spamtune.report.rule_stats import RuleStats, rule_stats
from spamtune.text import plain, when
from spamtune.verdict.chance import interval
from spamtune.verdict.metrics import by_mailbox, by_week

REPORT_NAME = "report.html"  # in the state directory
MOST_RULES = 2000
MOST_MAILBOXES = 200
_TEMPLATES = Path(__file__).parent / "templates"


@dataclass(frozen=True)
class Report:
    html: bytes
    answer: Answer


def make_report(
    site: SiteRules,
    matrix: HitMatrix,
    outcome: Outcome | None,
    held_out: HeldOut | None,
    proposal: Proposal | None,
    *,
    ham_cost: float,
    headings: Headings | None = None,
    redact: bool = False,
    is_demo: bool = False,
) -> Report:
    """`matrix` is in the site's own score set. `redact` hides senders, subjects and mailboxes."""
    judged = held_out or verdicts.judged_by(site, matrix, site.live)
    stock, live, proposed = verdicts.errors(judged)
    found = answer(site, outcome, proposal, stock, live, proposed if held_out else None)
    # Tuned live scores have seen the held-out mail. The charts then start from the stock scores,
    # and the list of messages compares them with the proposal itself, which has seen it too.
    is_flattered = held_out is not None and live != stock
    if is_flattered:
        judged = replace(judged, live=judged.stock, live_threshold=judged.stock_threshold)
    compared = judged
    if is_flattered and proposal and found.standing is not Standing.APPLIED:
        compared = verdicts.judged_by(site, matrix, proposal.tuning)
    trials = outcome.trials[:1] if outcome else ()
    front = next((trial.front for trial in trials if trial.proposed == found.proposed), ())
    weeks = verdicts.parts(judged, by_week(judged))[-charts.MOST_WEEKS :]
    marked = [stock, live, proposed, *(point.errors for point in front)]
    page = _render(
        answer=found,
        site=site,
        outcome=outcome,
        proposal=proposal,
        matrix=matrix,
        judged=judged,
        front=front,
        flattered=is_flattered,
        changes_are_held_out=compared is judged,
        ham_cost=ham_cost,
        trade_off=charts.trade_off(judged, marked),
        histograms=charts.histograms(judged),
        weeks=weeks,
        weekly=weeks and charts.weekly(weeks, is_paired=held_out is not None),
        mailboxes=_mailboxes(judged, ham_cost, redact),
        changes=verdicts.changes(compared, None if redact else headings),
        rules=_weightiest_first(site, matrix, proposal, ham_cost),
        redact=redact,
        has_keys=bool(headings) and not redact and Origin.LOG not in matrix.origins,
        is_demo=is_demo,
    )
    return Report(page.encode(), found)


def _weightiest_first(
    site: SiteRules, matrix: HitMatrix, proposal: Proposal | None, ham_cost: float
) -> list[RuleStats]:
    """Large changes to rules that are not rare, and then the rules that hit most."""
    rules = rule_stats(site, matrix, proposal.tuning if proposal else None, ham_cost)
    rules.sort(key=lambda rule: -(rule.ham + rule.spam))
    if proposal:
        rules.sort(key=lambda rule: -abs(rule.change) * (rule.ham + rule.spam) ** 0.25)
    return rules


def _mailboxes(judged: HeldOut, ham_cost: float, redact: bool) -> list[verdicts.Part]:
    """The costliest first. A mailbox's path often names its owner."""
    parts = verdicts.parts(judged, by_mailbox(judged))
    parts.sort(key=lambda part: (-part.proposed.cost(ham_cost), -part.live.cost(ham_cost)))
    if redact:
        return [replace(part, name=f"Mailbox {number}") for number, part in enumerate(parts, 1)]
    shared = os.path.commonpath([os.path.dirname(f"/{part.name}") for part in parts])
    return [replace(part, name=os.path.relpath(f"/{part.name}", shared)) for part in parts]


def _render(**values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: plain(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Callable[..., str]] = {
        "count": "{:,}".format,
        "figure": "{:g}".format,
        "day": figures.day,
        "percent": figures.percent,
        "points": figures.points,
        "short": shortened,
        "when": when,
    }
    environment.filters.update(filters)
    style, script = ((_TEMPLATES / name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment.globals.update(
        values,
        chart=charts,
        interval=interval,
        made=time.time(),
        set_names=figures.SET_NAMES,
        most_rules=MOST_RULES,
        most_mailboxes=MOST_MAILBOXES,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; img-src data:; style-src {_source(style)}; "
        f"script-src {_source(script)}; base-uri 'none'; form-action 'none'",
    )
    return environment.get_template("page.html").render()


def _source(text: str) -> str:
    """Lets a content security policy allow this inline text and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
