"""Why one message gets its points, under the stock, live and proposed scores."""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from spamtune.analyse.messages import heading_of, named_message
from spamtune.analyse.scores import NOT_RULES, ScoreBook, is_live, is_taught, set_tuned_by_choice
from spamtune.config import Config
from spamtune.evidence.single import Evidence, Single, on_loan, unlabelled
from spamtune.mail import messages
from spamtune.model import Basis, Label, Mail, SiteRules, Tuning
from spamtune.output import counted
from spamtune.saved import load_held_out
from spamtune.scoring.matrix import HeldOut, Origin
from spamtune.scoring.totals import HISTORY, points_by_rule, thresholds, totals
from spamtune.siteconf.site import read_site
from spamtune.store.results import load_proposal

_SOURCES = {
    Origin.PLUGIN: "the plug-in's record of the delivery",
    Origin.HEADER: "the verdict header of the delivery",
}


@dataclass(frozen=True)
class Hit:
    """Points are for all `count` hits, and None where the rule does not hit under those scores."""

    name: str
    description: str
    count: int
    source: str  # scan, delivery, bayes or generated
    points: dict[str, float | None]  # by stock, live and proposed


@dataclass(frozen=True)
class Total:
    points: float
    required_score: float
    is_spam: bool
    score_set: int


@dataclass(frozen=True)
class Explanation:
    key: str
    sender: str
    subject: str
    label: Label | None
    path: str | None
    hits: list[Hit]
    totals: dict[str, Total]
    evidence: list[str]


def explain(database: sqlite3.Connection, config: Config, name: str) -> Explanation:
    message = named_message(database, name)
    site, proposal = read_site(config), load_proposal(config.state_dir)
    score_set: int | None = config.score_set if config.score_set != "auto" else None
    if score_set is None and proposal:
        score_set = set_tuned_by_choice(config)
    held_out = load_held_out(config.state_dir) if proposal else None
    if proposal and is_live(site, proposal.tuning) and is_taught(config, proposal):
        proposal = None
    labelled = {mail.key: mail for mail in messages.current_mail(database)}
    with ExitStack() as stack:
        if isinstance(message, str):
            key, received = message, None
        else:
            key, received = message.key, message.received
            stack.enter_context(on_loan(database, config, message))
        mail = labelled.get(key)
        heading = heading_of(messages.read_bytes(database, key))
        single = Single(database, config, site, mail or unlabelled(key, received), score_set)
        now = single.evidence()
        later = single.evidence(proposal.teach) if proposal and proposal.teach else now
    sides = {"stock": (now, Tuning(site.stock_rules.required_score)), "live": (now, site.live)}
    if proposal:
        sides["proposed"] = (later, proposal.tuning)
    found = {side: _total(site, *scored) for side, scored in sides.items()}
    notes = _sources(site, single, now, later)
    if held_out and key in held_out.keys:
        notes[:0] = _about_the_test(held_out, held_out.keys.index(key), mail, found)
    if proposal and proposal.fingerprint != site.stock_rules.fingerprint:
        notes.append("The rules have changed since the proposal was made; run `spamtune tune`.")
    return Explanation(
        key,
        *heading,
        label=mail.label if mail else None,
        path=mail.path if mail else None,
        hits=_hits(site, sides),
        totals=found,
        evidence=notes,
    )


def _total(site: SiteRules, evidence: Evidence, tuning: Tuning) -> Total:
    points = float(totals(evidence.matrix, site.stock_rules, tuning)[0])
    threshold = float(thresholds(evidence.matrix, tuning.required_score)[0])
    return Total(points, threshold, points >= threshold, evidence.matrix.score_set)


def _about_the_test(
    held_out: HeldOut, row: int, mail: Mail | None, found: dict[str, Total]
) -> Iterator[str]:
    """Why the report may show other totals for a message, or another label."""
    is_spam = bool(held_out.is_spam[row])
    if mail and mail.basis is Basis.PLACED and is_spam != (mail.label is Label.SPAM):
        yield (
            "Nobody confirmed its label, and the report counts it as "
            f"{'spam' if is_spam else 'ham'}, which it looks like."
        )
    before, after = float(held_out.live[row]), float(held_out.proposed[row])
    is_waiting = "proposed" in found
    final = found["proposed" if is_waiting else "live"]
    if after == final.points and (before == found["live"].points or not is_waiting):
        return
    verdict = "flagged" if held_out.margins("proposed")[row] >= 0 else "delivered"
    yield (
        f"In the report's test it went from {before:.3f} to {after:.3f} points, and was "
        f"{verdict}. The test knew only older mail. The totals above differ because the "
        f"{'proposed' if is_waiting else 'live'} scores, and any Bayes, know the newer mail too."
    )


def _hits(site: SiteRules, sides: dict[str, tuple[Evidence, Tuning]]) -> list[Hit]:
    hits: dict[str, Hit] = {}
    for side, (evidence, tuning) in sides.items():
        book = ScoreBook(SiteRules(site.stock_rules, tuning), None, evidence.matrix.score_set)
        (by_rule,) = points_by_rule(evidence.matrix, site.stock_rules, tuning)
        for name, points in by_rule.items():
            if name in NOT_RULES:
                about, count, source = NOT_RULES[name], 1, "delivery" if name == HISTORY else "scan"
            else:
                rule, source = book.scores(name), _source(site, evidence, name)
                about, count = rule.description, round(points / (rule.live or points or 1))
            hit = hits.setdefault(name, Hit(name, about, count, source, dict.fromkeys(sides)))
            hit.points[side] = points
    return sorted(
        hits.values(), key=lambda hit: (-max(abs(p or 0) for p in hit.points.values()), hit.name)
    )


def _source(site: SiteRules, evidence: Evidence, name: str) -> str:
    rule = site.stock_rules.rules.get(name)
    if rule is None:
        return "generated"
    if "learn" in rule.tflags:
        return "bayes"
    is_delivered = evidence.matrix.origins[0] != Origin.RESCAN
    return "delivery" if is_delivered and name in site.stock_rules.network_rules else "scan"


def _sources(site: SiteRules, single: Single, now: Evidence, later: Evidence) -> list[str]:
    lines = ["Local rules: a scan with the rules that are installed now."]
    if single.delivery:
        source = _SOURCES.get(single.delivery.origin, "spamtune's look-ups soon after delivery")
        lines.append(f"Network rules: {source}.")
    elif single.wants_network:
        lines.append(
            "Network rules: none were recorded at delivery, so these totals lack their points."
        )
    if names := sorted(name for name in single.from_records if not name.startswith("__")):
        lines.append(f"As the plug-in recorded them, though a scan differs: {', '.join(names)}.")
    if not math.isnan(own := now.matrix.thresholds[0]):
        lines.append(f"Its recipient's mail is flagged at {own:g}, whatever required_score is.")
    if now.bayes_source:
        lines.append(f"Bayes {now.bayes_source}.")
    if later.bayes_source != now.bayes_source:
        lines.append(f"Under the proposal, Bayes {later.bayes_source}.")
    unknown = now.matrix.unknown - site.stock_rules.network_rules
    if scored := sorted(name for name in unknown if not name.startswith("__")):
        lines.append(f"Could not run {counted(len(scored), 'rule')}, such as {scored[0]}.")
    return [*lines, *single.notes]
