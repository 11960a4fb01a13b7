"""The HTML report and the answer at its top."""

import base64
import hashlib
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from spamtune.analyse import scores
from spamtune.analyse.messages import Headings, shortened
from spamtune.analyse.rules import RuleStats, rule_stats
from spamtune.analyse.scores import is_live
from spamtune.evidence.gather import Evidence
from spamtune.model import Errors, Outcome, Proposal, SiteRules
from spamtune.output import SET_NAMES, counted, day, percent, plain, points, when
from spamtune.report import charts
from spamtune.scoring.matrix import HeldOut, HitMatrix, Origin
from spamtune.scoring.metrics import by_mailbox, by_week, interval

# --- The report's first lines: what the new scores would do, and what to do about it.


class Standing(StrEnum):
    READY = "ready"
    APPLIED = "applied"
    STALE = "stale"  # the rules have changed since
    REFUSED = "refused"  # the retune gave no proposal
    UNTUNED = "untuned"


@dataclass(frozen=True)
class Answer:
    standing: Standing
    sentence: str
    stock: Errors
    live: Errors  # when the scores were judged
    proposed: Errors | None  # None where no new scores were judged


def answer(
    site: SiteRules,
    outcome: Outcome | None,
    proposal: Proposal | None,
    stock: Errors,
    live: Errors,
    proposed: Errors | None,
) -> Answer:
    """New scores are set against the stock ones, since tuned live ones have seen this mail."""
    standing = _standing(site, outcome, proposal)
    lost = counted(live.false_positives, "good message")
    sentence = f"Your live scores lose {lost} and miss {live.false_negatives:,} spam."
    if proposed and standing is not Standing.REFUSED:
        subject = "The new scores" if live == stock else "Against the stock scores, the new ones"
        sentence = f"{subject} {effect(stock, proposed)}."
    elif proposed and outcome and any(trial.passed for trial in outcome.trials[:1]):
        sentence = f"No change is proposed, though tuning would {effect(stock, proposed)}."
    elif standing is Standing.REFUSED:
        sentence = f"No change is proposed. {sentence}"
    return Answer(standing, sentence, stock, live, proposed)


def effect(before: Errors, after: Errors) -> str:
    """Such as "catch 12 more spam and lose no good mail"."""
    caught = before.false_negatives - after.false_negatives
    lost = after.false_positives - before.false_positives
    spam = f"{'catch' if caught > 0 else 'miss'} {abs(caught):,} more spam"
    if lost:
        noun = f"{'more' if lost > 0 else 'fewer'} good message"
        ham = f"lose {counted(abs(lost), noun)}"
    else:
        ham = "lose no more good mail" if after.false_positives else "lose no good mail"
    joint = "but" if caught * lost > 0 else "and"
    return f"{spam if caught else 'catch as much spam'} {joint} {ham}"


def _standing(site: SiteRules, outcome: Outcome | None, proposal: Proposal | None) -> Standing:
    if proposal is None:
        return Standing.REFUSED if outcome and outcome.reason else Standing.UNTUNED
    if is_live(site, proposal.tuning):
        return Standing.APPLIED
    return (
        Standing.READY if proposal.fingerprint == site.stock_rules.fingerprint else Standing.STALE
    )


# --- The HTML report: one file that needs no server or network.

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
    evidence: Evidence | None = None,
) -> Report:
    """`matrix` is in the site's own score set. `redact` hides senders, subjects and mailboxes."""
    evidence = evidence or Evidence.of_matrix(site, matrix)
    judged = held_out or scores.judged_by(evidence, site.live)
    stock, live, proposed = scores.errors(judged)
    found = answer(site, outcome, proposal, stock, live, proposed if held_out else None)
    # Tuned live scores have seen the held-out mail. The charts then start from the stock scores,
    # and the list of messages compares them with the proposal itself, which has seen it too.
    is_flattered = held_out is not None and live != stock
    if is_flattered:
        judged = replace(judged, live=judged.stock, live_threshold=judged.stock_threshold)
    compared = judged
    if is_flattered and proposal and found.standing is not Standing.APPLIED:
        compared = scores.judged_by(evidence, proposal.tuning, proposal.teach)
    trials = outcome.trials[:1] if outcome else ()
    front = next((trial.front for trial in trials if trial.proposed == found.proposed), ())
    weeks = scores.parts(judged, by_week(judged))[-charts.MOST_WEEKS :]
    marked = [stock, live, proposed, *(point.errors for point in front)]
    rules = _weightiest_first(site, matrix, proposal, ham_cost)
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
        changes=scores.changes(compared, None if redact else headings),
        rules=_without_site_text(site, rules) if redact else rules,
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
