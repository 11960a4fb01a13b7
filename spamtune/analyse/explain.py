"""Why one message gets its points, under the stock, live and proposed scores."""

import math
import sqlite3
from contextlib import ExitStack
from dataclasses import dataclass

from spamtune.analyse.messages import heading_of, named_message
from spamtune.analyse.scores import ScoreBook, hit_counts, is_live, set_tuned_by_choice
from spamtune.config import Config
from spamtune.evidence.single import Evidence, Single, on_loan, unlabelled
from spamtune.mail import messages
from spamtune.model import DYNAMIC_RULES, SCORE_DECIMALS, Label, SiteRules, Tuning
from spamtune.output import counted
from spamtune.scoring.matrix import Origin
from spamtune.scoring.totals import thresholds, totals
from spamtune.siteconf.site import read_site
from spamtune.store.proposal import load_proposal

_ROUNDING = 0.02  # points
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
    if proposal and is_live(site, proposal.tuning):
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
    notes = _sources(site, single, now, later)
    if proposal and proposal.fingerprint != site.stock_rules.fingerprint:
        notes.append("The rules have changed since the proposal was made; run `spamtune tune`.")
    return Explanation(
        key,
        *heading,
        label=mail.label if mail else None,
        path=mail.path if mail else None,
        hits=_hits(site, sides),
        totals={side: _total(site, *scored) for side, scored in sides.items()},
        evidence=notes,
    )


def _total(site: SiteRules, evidence: Evidence, tuning: Tuning) -> Total:
    points = float(totals(evidence.matrix, site.stock_rules, tuning)[0])
    threshold = float(thresholds(evidence.matrix, tuning.required_score)[0])
    return Total(points, threshold, points >= threshold, evidence.matrix.score_set)


def _hits(site: SiteRules, sides: dict[str, tuple[Evidence, Tuning]]) -> list[Hit]:
    hits: dict[str, Hit] = {}

    def note(side: str, name: str, about: str, count: int, source: str, points: float) -> None:
        hit = hits.setdefault(name, Hit(name, about, count, source, dict.fromkeys(sides)))
        hit.points[side] = round(points, SCORE_DECIMALS)

    for side, (evidence, tuning) in sides.items():
        matrix = evidence.matrix
        book = ScoreBook(SiteRules(site.stock_rules, tuning), None, matrix.score_set)
        names = [n for n in (*matrix.names, *book.generated) if book.knows(n)]
        row = hit_counts(matrix, book, names).tocoo()
        for column, count in zip(row.col, row.data.astype(int).tolist(), strict=True):
            rule = book.scores(names[column])
            if rule.live and count and rule.name not in DYNAMIC_RULES:
                source = _source(site, evidence, rule.name)
                note(side, rule.name, rule.description, count, source, count * rule.live)
        if offset := float(matrix.offsets[0]):
            note(side, "AWL, TXREP", "Sender's history, recipient's scores", 1, "delivery", offset)
        listed = sum(hit.points[side] or 0 for hit in hits.values())
        if abs(rest := _total(site, evidence, tuning).points - listed) > _ROUNDING:
            about = "A short circuit, or a rule of yours that keeps the untuned verdict"
            note(side, "Site policy", about, 1, "scan", rest)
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
