"""The HTML report: one file that needs no server or network."""

import base64
import hashlib
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from spamtune.analyse import scores
from spamtune.analyse.messages import Headings, shortened
from spamtune.analyse.rules import RuleStats, rule_stats
from spamtune.model import Errors, Proposal, SiteRules
from spamtune.output import SET_NAMES, counted, day, percent, plain, points, when
from spamtune.report import charts
from spamtune.report.answer import Answer, Findings, Standing
from spamtune.scoring.matrix import HeldOut, HitMatrix, Origin
from spamtune.scoring.metrics import by_mailbox, by_week, interval

REPORT_NAME = "report.html"  # in the state directory
MOST_RULES = 2000
MOST_MAILBOXES = 200
_STOCK_FILE = re.compile(r"(?:/share/spamassassin|/updates_spamassassin_org)/[^/]+$")
_PERSONAL = re.compile(r"\S@\S")  # a site can describe a stock rule anew
_TEMPLATES = Path(__file__).parent / "templates"


@dataclass(frozen=True)
class Report:
    html: bytes
    answer: Answer


def make_report(
    findings: Findings,
    *,
    ham_cost: float,
    headings: Headings | None = None,
    redact: bool = False,
    is_demo: bool = False,
) -> Report:
    """`redact` hides senders, subjects, paths and the site's own words about its rules."""
    site, matrix, proposal = findings.site, findings.matrix, findings.proposal
    answer, judged = findings.answer, findings.judged
    if findings.is_flattered:
        judged = replace(judged, live=judged.stock, live_threshold=judged.stock_threshold)
    front = findings.trial.front if findings.trial else ()
    weeks = scores.parts(judged, by_week(judged))
    latest_weeks = weeks[-charts.MOST_WEEKS :]
    whole = scores.parts(judged, {"All": np.arange(len(judged.keys))})[0]
    mailboxes = _mailboxes(judged, ham_cost, redact)
    rules = _weightiest_first(site, matrix, proposal, ham_cost)
    rules = _without_site_text(site, rules) if redact else rules
    names = _names(findings)
    is_paired = answer.proposed is not None
    page = _render(
        answer=answer,
        **names,
        paired=is_paired,
        findings=findings,
        site=site,
        outcome=findings.outcome,
        proposal=proposal,
        matrix=matrix,
        judged=judged,
        front=front,
        flattered=findings.is_flattered,
        ham_cost=ham_cost,
        tune_command="spamtune demo" if is_demo else _tune_command(findings, redact),
        trade_off=charts.trade_off(judged, _marks(findings, names)),
        histograms=charts.histograms(judged),
        whole=whole,
        weeks=latest_weeks,
        earlier_weeks=scores.summed("Earlier weeks", weeks[: -charts.MOST_WEEKS]),
        undated=scores.summed("No date", [whole], less=weeks),
        weekly=weeks and charts.weekly(latest_weeks, is_paired=is_paired),
        mailboxes=mailboxes[:MOST_MAILBOXES],
        other_mailboxes=scores.summed("Other mailboxes", mailboxes[MOST_MAILBOXES:]),
        changes=_changes(findings, None if redact else headings),
        changes_are_tested=findings.lists_the_test,
        rules=rules,
        descriptions=scores.descriptions(rules),
        redact=redact,
        has_keys=bool(headings) and not redact and Origin.LOG not in matrix.origins,
        is_demo=is_demo,
    )
    return Report(page.encode(), answer)


def _names(findings: Findings) -> dict[str, str]:
    """What the page calls the scores that it compares."""
    standing = findings.standing
    live = "Before" if standing is Standing.APPLIED else "Live"
    new = {Standing.APPLIED: "Now", Standing.REFUSED: "Best try"}.get(standing, "Proposed")
    old = "Stock" if findings.is_flattered else live
    return {"live_name": live, "old_name": old, "new_name": new}


def _marks(findings: Findings, names: dict[str, str]) -> list[tuple[str, str, Errors]]:
    """The dots of the trade-off chart. Ham costs that give the same result share one."""
    answer = findings.answer
    marks = [("live", names["old_name"], answer.stock if findings.is_flattered else answer.live)]
    if answer.proposed:
        marks.append(("proposed", names["new_name"], answer.proposed))
    if findings.is_flattered:
        marks.append(("faint", names["live_name"], answer.live))
    costs: dict[Errors, list[str]] = {}
    for point in findings.trial.front if findings.trial else ():
        costs.setdefault(point.errors, []).append(f"{point.ham_cost:g}")
    return marks + [("choice", ", ".join(each), errors) for errors, each in costs.items()]


def _changes(findings: Findings, headings: Headings | None) -> list[scores.Changes]:
    proposal, final = findings.proposal, None
    if proposal and findings.lists_the_test:
        final = scores.judged_by(findings.evidence, proposal.tuning, proposal.teach)
    return scores.changes(findings.listed, headings, findings.label_notes, final)


def _tune_command(findings: Findings, redact: bool) -> str:
    options = findings.outcome.options if findings.outcome else ()
    shown = (f"{each.split()[0]} PATH" if redact and "/" in each else each for each in options)
    return " ".join(["spamtune tune", *dict.fromkeys(shown)])


def _weightiest_first(
    site: SiteRules, matrix: HitMatrix, proposal: Proposal | None, ham_cost: float
) -> list[RuleStats]:
    """Large changes to rules that are not rare, and then the rules that hit most."""
    rules = rule_stats(site, matrix, proposal.tuning if proposal else None, ham_cost)
    rules.sort(key=lambda rule: -(rule.ham + rule.spam))
    if proposal:
        rules.sort(key=lambda rule: -abs(rule.change) * (rule.ham + rule.spam) ** 0.25)
    return rules


def _without_site_text(site: SiteRules, rules: list[RuleStats]) -> list[RuleStats]:
    """An admin names people in a rule's description, and in the name of its file."""
    known = site.stock_rules.rules

    def description(rule: RuleStats) -> str:
        is_stock = rule.name in known and _STOCK_FILE.search(known[rule.name].defined_in)
        return rule.description if is_stock and not _PERSONAL.search(rule.description) else ""

    return [replace(rule, description=description(rule), file="") for rule in rules]


def _mailboxes(judged: HeldOut, ham_cost: float, redact: bool) -> list[scores.Slice]:
    """The costliest first. A mailbox's path often names its owner."""
    parts = scores.parts(judged, by_mailbox(judged))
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
        "counted": counted,
        "day": day,
        "percent": percent,
        "points": points,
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
        set_names=SET_NAMES,
        most_rules=MOST_RULES,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; img-src data:; style-src {_source(style)}; "
        f"script-src {_source(script)}; base-uri 'none'; form-action 'none'",
    )
    return environment.get_template("page.html").render()


def _source(text: str) -> str:
    """Lets a content security policy allow this inline text and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
