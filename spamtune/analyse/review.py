"""`spamtune review`: the messages most worth a person's look."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import hstack
from scipy.special import expit

from spamtune.analyse.messages import stored_headings
from spamtune.analyse.scores import ScoreBook, hit_counts, labelled_mail
from spamtune.config import Config
from spamtune.delivery.production import Production, observe
from spamtune.delivery.traffic import recent_traffic
from spamtune.errors import NoProposalError
from spamtune.evidence.gather import Evidence
from spamtune.mail import messages
from spamtune.mail.intake import resolve_inputs
from spamtune.model import SCORE_LIMIT, Inputs, Label, Proposal, RuleSet, SiteRules
from spamtune.optimise import convex
from spamtune.optimise.problem import Problem
from spamtune.scoring.bayes import after_learning
from spamtune.scoring.bayes import bands as stock_bands
from spamtune.scoring.matrix import Floats, HitMatrix, Ints, Mask
from spamtune.scoring.metrics import grouped_folds
from spamtune.scoring.totals import column_scores, generated_hits, thresholds, totals
from spamtune.store.results import load_proposal
from spamtune.tune.generated import finer_bands
from spamtune.tune.parameters import DEFAULTS
from spamtune.tune.propose import weighed

# --- How far each label goes against what the rest of the mail teaches.

_FOLDS = 5
_L2 = 1.0  # the penalty on distance from the stock scores
_BAND_L2 = 0.03
_SURE = 0.9  # a label doubted this much is not learned from in the second round
_SUREST = 0.95  # only a person can be surer


def held_out_totals(matrix: HitMatrix, stock_rules: RuleSet, confirmed: Mask) -> Floats:
    """Each message's total under scores, and a Bayes, that saw neither it nor a near-duplicate.

    Wrong labels blur what is learned, so a second round leaves out those that the first doubts.
    """
    first = _round(matrix, stock_rules, np.ones(len(matrix), dtype=bool))
    is_trusted = confirmed | (doubt(first, matrix.is_spam, stock_rules.required_score) < _SURE)
    return first if is_trusted.all() else _round(matrix, stock_rules, is_trusted)


def doubt(totals: Floats, is_spam: Mask, threshold: float) -> Floats:
    """The fit's chance of the other label."""
    odds = (totals - threshold) * convex.slope(threshold)
    return np.asarray(expit(np.where(is_spam, -odds, odds)))


def chance_wrong(matrix: HitMatrix, totals: Floats, threshold: float) -> Floats:
    """The chance that each label, as the tuner takes it, is wrong.

    A fit is sure of itself even about mail unlike any that it has seen, such as a newsletter. But
    misfiled spam scores as all spam does, so the surest spam shows how much is misfiled, and that
    says how many of the good messages above any score can be blamed on it. Likewise for ham.
    """
    blamed = np.zeros(len(matrix))
    for own, score in ((~matrix.is_spam, totals), (matrix.is_spam, -totals)):
        if own.all() or not own.any():
            continue
        ours, theirs = np.sort(score[own]), np.sort(score[~own])
        surest = np.quantile(theirs, 1 - DEFAULTS.surest_share)
        misfiled = ((ours >= surest).sum() + 0.5) / (theirs >= surest).sum()
        levels = np.minimum(score[own], surest)
        found, possible = (len(each) - each.searchsorted(levels) for each in (ours, theirs))
        blamed[own] = misfiled * possible / (found + 1)
    by_fit = np.minimum(blamed, 1) * doubt(totals, matrix.is_spam, threshold)
    return np.asarray(np.maximum(by_fit, 1 - matrix.beliefs))


def sway(matrix: HitMatrix, wrong: Floats, totals: Floats, threshold: float) -> Floats:
    """How far an answer is expected to move the fit: a correction changes its gradient so much."""
    spam_chance = expit((totals - threshold) * convex.slope(threshold))
    return np.asarray(wrong * (DEFAULTS.ham_weight * spam_chance + 1 - spam_chance))


def cross_fitted(problem: Problem, prior: convex.Prior, groups: Ints, is_spam: Mask) -> Floats:
    """Each row's total under scores that were fitted without its group."""
    folds = grouped_folds(groups, is_spam, _FOLDS, np.random.default_rng(0))
    totals = problem.offsets.copy()
    for fold in np.unique(folds):
        train = folds != fold
        part = replace(problem, ham=problem.ham * train, spam=problem.spam * train)
        totals += ~train * (problem.hits @ convex.fit(part, prior))
    return totals


def _round(matrix: HitMatrix, stock_rules: RuleSet, is_trusted: Mask) -> Floats:
    matrix = after_learning(
        matrix, stock_rules, is_trusted, among=is_trusted, groups=matrix.duplicates
    )
    problem, prior = _problem(matrix, stock_rules)
    problem = replace(problem, ham=problem.ham * is_trusted, spam=problem.spam * is_trusted)
    return cross_fitted(problem, prior, matrix.duplicates, matrix.is_spam)


def _problem(matrix: HitMatrix, stock_rules: RuleSet) -> tuple[Problem, convex.Prior]:
    """These scores never go live, so no policy binds them and sub-rules get their own."""
    bands = finer_bands(matrix, stock_rules)
    stock = np.append(column_scores(matrix, stock_rules), np.zeros(len(bands)))
    ladder = stock_bands(stock_rules, matrix.score_set)
    is_band = np.array([name in ladder for name in matrix.names] + [True] * len(bands))
    limit = np.full(len(stock), SCORE_LIMIT)
    problem = Problem(
        names=(*matrix.names, *(band.name for band in bands)),
        hits=hstack([matrix.hits > 0, generated_hits(matrix, bands)], format="csr", dtype=float),
        offsets=matrix.offsets,
        ham=(~matrix.is_spam).astype(float),
        spam=matrix.is_spam.astype(float),
        lower=np.minimum(stock, -limit),
        upper=np.maximum(stock, limit),
        stock=stock,
        threshold=stock_rules.required_score,
        ham_cost=1,
        starts=np.zeros((0, len(stock))),
    )
    return problem, convex.Prior(stock, np.where(is_band, _BAND_L2, _L2))


# --- The labels most worth a second look, and the live mail most worth labelling.

_RULES_NAMED = 3


@dataclass(frozen=True)
class Suspect:
    key: str
    path: str
    label: Label
    doubt: float  # the chance that the label is wrong
    held_out_score: float
    received: int | None
    sender: str
    subject: str


@dataclass(frozen=True)
class NewlyFlagged:
    """The plug-in records no sender or subject; the time finds the message in the mail log."""

    scanned: int
    live: float
    proposed: float
    raised_by: list[str]


@dataclass(frozen=True)
class Review:
    labelled: int
    decided: int  # set or confirmed before, and so not listed
    doubtful: int  # more likely wrong than right
    suspects: list[Suspect]
    can_decide: bool  # not for logs
    newly_flagged_count: int
    newly_flagged: list[NewlyFlagged]  # the latest


def review(database: sqlite3.Connection, config: Config, inputs: Inputs, limit: int) -> Review:
    gathered = _most_telling(database, config, inputs)
    stock_rules, filed = gathered.site.stock_rules, next(iter(gathered.matrices.values()))
    decisions = messages.decisions(database)
    is_decided = np.array([key in decisions for key in filed.keys], dtype=bool)
    matrix = weighed(gathered.site, gathered.matrices)[filed.score_set]
    scores = held_out_totals(matrix, stock_rules, is_decided)
    wrong = chance_wrong(matrix, scores, stock_rules.required_score)
    doubts = np.minimum(np.where(matrix.is_spam == filed.is_spam, wrong, 1 - wrong), _SUREST)
    order = np.argsort(-sway(matrix, wrong, scores, stock_rules.required_score), kind="stable")
    headings = stored_headings(database)
    suspects = [
        Suspect(
            matrix.keys[row],
            gathered.mail[row].path if gathered.mail else matrix.keys[row],
            Label.SPAM if filed.is_spam[row] else Label.HAM,
            round(float(doubts[row]), 4),
            round(float(scores[row]), 3),
            int(matrix.received[row]) or None,
            *headings(matrix.keys[row]),
        )
        for row in order[~is_decided[order]][:limit]
    ]
    proposal = load_proposal(config.state_dir)
    production = observe(database, config, gathered.site)
    flagged = _newly_flagged(database, production, proposal) if proposal else []
    return Review(
        labelled=len(matrix),
        decided=int(is_decided.sum()),
        doubtful=int((doubts[~is_decided] > 0.5).sum()),
        suspects=suspects,
        can_decide=bool(gathered.mail),
        newly_flagged_count=len(flagged),
        newly_flagged=flagged[:limit],
    )


def _most_telling(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Evidence:
    """A local score set covers all the mail, and Bayes finds the most wrong labels."""
    if resolve_inputs(database, config, inputs).has_logs:
        return labelled_mail(database, config, inputs)
    modelled = replace(config, score_set=2, bayes=replace(config.bayes, teach=True))
    with suppress(NoProposalError):
        return labelled_mail(database, modelled, inputs)
    return labelled_mail(database, replace(config, score_set=0), inputs)


def _newly_flagged(
    database: sqlite3.Connection, production: Production, proposal: Proposal
) -> list[NewlyFlagged]:
    site, found = production.site, []
    for score_set in proposal.score_sets:
        if matrix := recent_traffic(database, site.stock_rules, score_set, production):
            found += _flagged_in(matrix, site, proposal)
    return sorted(found, key=lambda message: -message.scanned)


def _flagged_in(matrix: HitMatrix, site: SiteRules, proposal: Proposal) -> list[NewlyFlagged]:
    tuning = proposal.tuning
    live, proposed = (totals(matrix, site.stock_rules, each) for each in (site.live, tuning))
    now, then = (thresholds(matrix, each.required_score) for each in (site.live, tuning))
    is_new = (live < now) & (proposed >= then)
    rows = np.flatnonzero(is_new & (matrix.keys == ""))
    book = ScoreBook(site, tuning, matrix.score_set)
    names = sorted(book.tuned)
    changes = np.array([book.scores(name).change for name in names])
    rises = hit_counts(matrix.take(rows), book, names).toarray() * changes
    return [
        NewlyFlagged(
            int(matrix.received[row]),
            float(live[row]),
            float(proposed[row]),
            [names[at] for at in np.argsort(-rise)[:_RULES_NAMED] if rise[at] > 0],
        )
        for row, rise in zip(rows, rises, strict=True)
    ]
