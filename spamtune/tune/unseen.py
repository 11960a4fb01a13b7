"""Kinds of good mail that the labels lack, and how to keep them from harm.

A fit condemns whatever only spam was seen to do. So for each kind that is missing, some messages
stand in: unlabelled mail that the site delivered, a bundled reference of receipts and newsletters,
or the spam of that kind which the stock scores let through. Nobody knows what a newly taught Bayes
would make of such mail, so it is taken to say the worst. The stand-ins count as good mail in every
fit, and no scores are proposed that bring them nearer to the threshold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from spamtune.model import BAYES_BIT, RuleSet, SiteRules, Tuning
from spamtune.optimise.convex import slope
from spamtune.scoring.bayes import bands, with_bayes
from spamtune.scoring.matrix import Floats, HitMatrix, Ints, Mask, in_columns
from spamtune.scoring.metrics import indiscriminate
from spamtune.scoring.totals import margins
from spamtune.tune.labels import ham_emphasis, has_only_corrections
from spamtune.tune.parameters import DEFAULTS, Parameters

_UNDECIDED, _CONDEMNED = 0.5, 1.0  # Bayes probabilities


@dataclass(frozen=True)
class Kind:
    description: str
    rules: tuple[str, ...]
    hits: bool  # whether mail of the kind hits one of the rules, or none

    def members(self, matrix: HitMatrix) -> Mask:
        columns = [matrix.columns[name] for name in self.rules if name in matrix.columns]
        return np.asarray((matrix.hits[:, columns].sum(axis=1) > 0) == self.hits)

    def shortfall(self, matrix: HitMatrix, parameters: Parameters = DEFAULTS) -> int:
        """How many more good messages of the kind the labelled mail needs."""
        is_ham = ~matrix.is_spam
        have = (self.members(matrix) & is_ham).sum()
        return max(0, int(parameters.least_kind_share * is_ham.sum() - have))


HTML_MAIL = Kind("HTML mail, such as newsletters and receipts", ("HTML_MESSAGE",), hits=True)
FIRST_CONTACT = Kind(
    "mail that is neither a reply nor from a mailing list",
    ("__VIA_ML", "__THREADED", "MAILING_LIST_MULTI"),
    hits=False,
)
_LIST_MAIL = Kind(
    "postings to mailing lists from which only spam is labelled",
    ("__VIA_ML", "MAILING_LIST_MULTI"),
    hits=True,
)


@dataclass(frozen=True, eq=False)
class Gap:
    """A kind of good mail that is missing."""

    description: str
    stand_ins: HitMatrix


@dataclass(frozen=True, eq=False)
class Safeguard:
    """A gap's stand-ins as a score set would meet them, and the risk that they may run."""

    description: str
    stand_ins: HitMatrix
    most_risk: float


def find_gaps(
    matrix: HitMatrix,
    stock_rules: RuleSet,
    reference: HitMatrix | None,
    traffic: HitMatrix | None,
    *,
    is_fair_sample: bool,
    parameters: Parameters,
) -> list[Gap]:
    """`matrix` is in a set without Bayes. Ample traffic shows what the site gets, and decides."""
    gaps = list(_gaps_in_traffic(matrix, traffic, parameters)) if traffic else []
    if not is_fair_sample and not (traffic and _is_ample(traffic, parameters)):
        passes = matrix.is_spam & (margins(matrix, stock_rules) < 0)
        for kind in (HTML_MAIL, FIRST_CONTACT):
            if kind.shortfall(matrix, parameters):
                rows = np.flatnonzero(passes & kind.members(matrix))
                gaps.append(Gap(kind.description, matrix.take(rows)))
        # Beside a hook's corrections, good mail weighs so much that such lists lose little.
        if not has_only_corrections(matrix, parameters):
            from_lists = _from_lists_without_ham(matrix, passes, parameters)
            gaps.append(Gap(_LIST_MAIL.description, matrix.take(from_lists)))
        if reference:
            strange = _unfamiliar(reference, matrix, ~matrix.is_spam, parameters)
            gaps.append(Gap("today's receipts and newsletters", reference.take(strange)))
    return [
        replace(gap, stand_ins=gap.stand_ins.take(_spread(len(gap.stand_ins), parameters)))
        for gap in gaps
        if len(gap.stand_ins) >= parameters.fewest_stand_ins
    ]


def _from_lists_without_ham(matrix: HitMatrix, passes: Mask, parameters: Parameters) -> Ints:
    """A list that passes on many different spams has a subscriber here, who wants the rest."""
    has_ham = np.isin(matrix.senders, matrix.senders[~matrix.is_spam])
    rows = np.flatnonzero(passes & _LIST_MAIL.members(matrix) & ~has_ham)
    campaigns = np.unique([matrix.senders[rows], matrix.duplicates[rows]], axis=1)
    lists, counts = np.unique(campaigns[0], return_counts=True)
    return rows[np.isin(matrix.senders[rows], lists[counts >= parameters.fewest_stand_ins])]


def _is_ample(traffic: HitMatrix, parameters: Parameters) -> bool:
    is_long = np.ptp(traffic.received) >= parameters.ample_traffic_seconds
    return bool(is_long and len(traffic) >= parameters.ample_traffic)


def _gaps_in_traffic(
    matrix: HitMatrix, traffic: HitMatrix, parameters: Parameters
) -> Iterator[Gap]:
    delivered = traffic.take(np.flatnonzero(~traffic.is_spam))
    unlabelled = delivered.take(np.flatnonzero(delivered.keys == ""))
    unlabelled = unlabelled.take(_spread(len(unlabelled), parameters, times=4))
    is_explained = np.zeros(len(unlabelled), bool)
    for kind in (HTML_MAIL, FIRST_CONTACT):
        members = kind.members(unlabelled)
        is_common = members.sum() >= parameters.least_kind_share * len(unlabelled)
        if is_common and kind.shortfall(matrix, parameters):
            yield Gap(kind.description, unlabelled.take(np.flatnonzero(members)))
            is_explained |= members
    strange = _unfamiliar(unlabelled, matrix, np.ones(len(matrix), bool), parameters)
    strange = strange[~is_explained[strange]]
    # Even beside a fair sample, the share that defines "familiar" is not.
    if len(strange) > 2 * parameters.familiar_quantile * len(unlabelled):
        yield Gap("mail like some that was delivered lately", unlabelled.take(strange))


def _spread(size: int, parameters: Parameters, times: int = 1) -> Ints:
    return np.linspace(0, size - 1, min(size, times * parameters.most_stand_ins)).astype(np.int64)


def _unfamiliar(mail: HitMatrix, labelled: HitMatrix, known: Mask, parameters: Parameters) -> Ints:
    """The rows of `mail` that are less like any `known` labelled mail than like each other."""
    telling = np.flatnonzero(np.diff(mail.hits.indptr) >= parameters.fewest_hits_to_compare)
    if len(telling) <= parameters.neighbours:
        return telling[:0]
    mail = mail.take(telling)
    among_themselves = _likeness(mail, mail, parameters.neighbours + 1)
    usual = np.quantile(among_themselves, parameters.familiar_quantile)
    known_mail = replace(labelled, bayes_counts=None, words=None).take(np.flatnonzero(known))
    return telling[_likeness(mail, known_mail, parameters.neighbours) < usual]


def _likeness(mail: HitMatrix, others: HitMatrix, senders: int) -> Floats:
    """The overlap (Jaccard's) of each message's hits with its `senders`-th nearest sender's."""
    order = np.argsort(others.senders, kind="stable")
    starts = np.unique(others.senders[order], return_index=True)[1]
    if len(starts) < senders:
        return np.zeros(len(mail))
    # Rules that never hit `mail` may not have been run on it.
    names = [mail.names[column] for column in np.unique(mail.hits.indices)]
    ours, theirs = ((in_columns(m, names) > 0).astype(np.float32) for m in (mail, others))
    shared = theirs[order] @ ours.T.toarray()
    overlap = shared / (theirs.sum(axis=1)[order, None] + ours.sum(axis=1) - shared)
    return np.asarray(np.sort(np.maximum.reduceat(overlap, starts), axis=0)[-senders])


def safeguards(
    gaps: Sequence[Gap],
    site: SiteRules,
    score_set: int,
    *,
    teaches: bool,
    is_bayes_on: bool,
    parameters: Parameters,
) -> list[Safeguard]:
    """The stand-ins may fare as they do today, or as on an untuned site without Bayes."""
    rules, plain = site.stock_rules, score_set & ~BAYES_BIT
    before_and_after: list[tuple[float | None, float | None]] = [(None, None)]
    if teaches:
        before_and_after = [(_UNDECIDED if is_bayes_on else None, _CONDEMNED)]
    elif score_set & BAYES_BIT:
        before_and_after = [(_UNDECIDED, _UNDECIDED), (_CONDEMNED, _CONDEMNED)]

    def met(gap: Gap, bayes: float | None) -> HitMatrix:
        return _in_set(gap.stand_ins, rules, plain if bayes is None else score_set, bayes)

    return [
        Safeguard(
            gap.description,
            met(gap, after),
            parameters.risk_allowance
            + max(
                risk_under(met(gap, None), rules, None, parameters),
                risk_under(met(gap, before), rules, site.live, parameters),
            ),
        )
        for gap in gaps
        for before, after in before_and_after
    ]


def _in_set(mail: HitMatrix, rules: RuleSet, score_set: int, bayes: float | None) -> HitMatrix:
    names = tuple(name for name in mail.names if name not in bands(rules, score_set | BAYES_BIT))
    mail = replace(
        mail,
        score_set=score_set,
        names=names,
        hits=in_columns(mail, names),
        is_spam=np.zeros(len(mail), bool),
        beliefs=np.ones(len(mail)),
        bayes=np.full(len(mail), np.nan),
        bayes_counts=None,
        words=None,
    )
    return mail if bayes is None else with_bayes(mail, rules, np.full(len(mail), bayes))


def risk(margins: Floats, threshold: float, parameters: Parameters) -> Floats:
    """The share of good mail lost, with near misses counted in part. A row is a message."""
    return np.asarray(expit(margins * slope(threshold) / parameters.risk_softness).mean(axis=0))


def risk_under(
    mail: HitMatrix, rules: RuleSet, tuning: Tuning | None, parameters: Parameters
) -> float:
    return float(risk(margins(mail, rules, tuning), rules.required_score, parameters))


def advice(matrix: HitMatrix, stock_rules: RuleSet, parameters: Parameters = DEFAULTS) -> list[str]:
    """What to label next, and what to mend."""
    sentences = [
        f"The good mail holds hardly any {kind.description}. If your users get such mail, "
        f"label at least {missing:,} more, from many senders."
        for kind in (HTML_MAIL, FIRST_CONTACT)
        if (missing := kind.shortfall(matrix, parameters))
    ]
    senders = np.unique(matrix.senders[~matrix.is_spam], return_counts=True)[1]
    if len(senders) and (share := senders.max() / senders.sum()) > parameters.narrow_share:
        sentences.append(
            f"{share:.0%} of the good mail is from one list or sender. Label mail from others too."
        )
    if ham_emphasis(matrix.is_spam) > parameters.lopsided:
        sentences.append("There is far more spam than good mail. Label more good mail.")
    for name in indiscriminate(matrix):
        rule = stock_rules.rules[name]
        if not rule.is_subrule and abs(rule.scores[matrix.score_set]) >= parameters.telling_score:
            sentences.append(
                f"{name} hits nearly all mail, so the new scores do not rely on it. "
                "`spamtune doctor` looks for blocked DNS lists."
            )
    return sentences
