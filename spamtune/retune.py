"""One retune, from labelled mail to a saved proposal.

mail -> hits -> HitMatrix (`gather`) -> fits -> guards (`propose`) -> Proposal, for `apply`.
"""

import logging
import sqlite3
import time
from dataclasses import dataclass, replace

import numpy as np

from spamtune.config import Config
from spamtune.delivery.production import uses_bayes
from spamtune.delivery.traffic import recent_traffic
from spamtune.deploy import history
from spamtune.deploy.drift import update_drift
from spamtune.errors import NoProposalError, SpamtuneError
from spamtune.evidence.gather import Evidence, gather
from spamtune.evidence.masscheck import ordinary_ham
from spamtune.model import BAYES_BIT, LOCAL_ONLY, Inputs, Outcome, Proposal, SiteRules, Tuning
from spamtune.saved import save_held_out, search_unless_saved
from spamtune.scoring.matrix import HeldOut, HitMatrix
from spamtune.siteconf.site import read_site, refreshed
from spamtune.store.results import fitted_to, record_fit, save_outcome, save_proposal
from spamtune.store.state import state_lock
from spamtune.tune.propose import Context, Decision, SeenBy, check_algorithm, propose

log = logging.getLogger(__name__)

_LOCK_NAME = "retune.lock"
_UPKEEP = "A proposal is waiting that only brings the live block up to date with the rules."


@dataclass(frozen=True)
class Retune:
    evidence: Evidence
    matrix: HitMatrix  # of the score set that the outcome is about, with its weak labels weighed
    outcome: Outcome
    held_out: HeldOut | None
    tuning: Tuning  # what was found, proposed or not
    proposal: Proposal | None

    @property
    def site(self) -> SiteRules:
        return self.evidence.site


def retune(
    database: sqlite3.Connection, config: Config, inputs: Inputs, options: tuple[str, ...] = ()
) -> Retune:
    """`options` are only kept with the outcome, so that a report can give whole commands."""
    check_algorithm(config)
    busy = f"another retune is running in {config.state_dir}; wait for it to finish"
    with state_lock(config.state_dir / _LOCK_NAME, busy=busy):
        try:
            evidence = gather(database, config, inputs, bayes_is_optional=True)
        except NoProposalError as error:
            now = int(time.time())
            outcome = Outcome(now, config.algorithm, config.ham_cost, 0, 0, (), str(error))
            outcome, upkeep = _with_upkeep(read_site(config), config, outcome)
            _save(config, outcome, None, upkeep)
            if upkeep:
                raise NoProposalError(f"{error}. {_UPKEEP}") from None
            raise
        for note in evidence.notes:
            log.warning("%s", note)
        tunable = _by_hand(evidence, config, inputs)
        site, context = tunable.site, _context(database, config, tunable)
        decision = propose(site, tunable.matrices, config, context, searcher=search_unless_saved)
        result = conclude(tunable, config, decision)
        result = replace(result, outcome=replace(result.outcome, options=options))
        if inputs == Inputs():
            update_drift(config, evidence, decision.matrix)

        latest = read_site(config)
        if latest.stock_rules.fingerprint != site.stock_rules.fingerprint:
            raise SpamtuneError("the rules changed during the retune; run it again")
        if result.proposal:
            record_fit(database, result.tuning, _fitted(evidence, config))
        else:
            outcome, upkeep = _with_upkeep(latest, config, result.outcome)
            if upkeep:
                result = Retune(evidence, result.matrix, outcome, None, upkeep.tuning, upkeep)
        _save(config, result.outcome, result.held_out, result.proposal)
        return result


def _by_hand(evidence: Evidence, config: Config, inputs: Inputs) -> Evidence:
    """An admin who tries `tune` without recorded hits gets set 0, which a rescan proves.

    Teaching Bayes would reach into the other sets.
    """
    is_by_hand = inputs != Inputs() or not config.folders.names_mail
    if evidence.local_only and is_by_hand and config.score_set == "auto":
        return replace(evidence, matrices={0: evidence.matrices[0]}, shares={}, missing=None)
    return evidence


def _context(database: sqlite3.Connection, config: Config, evidence: Evidence) -> Context:
    rules, sets = evidence.site.stock_rules, evidence.matrices
    traffic = {each: recent_traffic(database, rules, each, evidence.production) for each in sets}
    is_automatic = config.score_set == "auto" and bool(evidence.mail) and not evidence.local_only
    bayes_bit = BAYES_BIT * uses_bayes(rules)
    return Context(
        reference=ordinary_ham(rules),
        traffic={each: scans for each, scans in traffic.items() if scans},
        shares=evidence.shares,
        seen_by_live=_seen_by_live(database, config),
        has_every_set=is_automatic and all(each | bayes_bit in sets for each in sets),
    )


def _seen_by_live(database: sqlite3.Connection, config: Config) -> SeenBy | None:
    applied = history.in_force(history.entries(config))
    if not applied or not applied.after:
        return None
    was_fitted, then = fitted_to(database, applied.after), applied.time
    if was_fitted is None:
        return lambda matrix: matrix.received <= then
    if not was_fitted(_aim(config)):
        return None
    return lambda matrix: np.array(list(map(was_fitted, matrix.keys)), bool)


def _fitted(evidence: Evidence, config: Config) -> list[str]:
    """What is recorded of a fit: its messages, and its aim as if that were one more."""
    keys = dict.fromkeys(key for matrix in evidence.matrices.values() for key in matrix.keys)
    return [*keys, _aim(config)]


def _aim(config: Config) -> str:
    """An admin who changes one of these wants other scores, not better ones."""
    wishes = (config.algorithm, config.ham_cost + 0.0, config.max_fp_rate, config.pinned)
    limits = (config.required_score_range, config.outside_thresholds, config.reject_levels)
    return repr((wishes, limits, config.generated_rules, config.folders.fair_sample))


def conclude(evidence: Evidence, config: Config, decision: Decision) -> Retune:
    matrix, reason = decision.matrix, decision.reason
    if evidence.missing and len(matrix):
        missing = f"{evidence.missing[0].upper()}{evidence.missing[1:]}."
        reason = missing if decision.trials else f"{reason} {missing}"
    now, spam = int(time.time()), int(matrix.is_spam.sum())
    outcome = Outcome(
        created=now,
        algorithm=config.algorithm,
        ham_cost=config.ham_cost,
        ham=len(matrix) - spam,
        spam=spam,
        trials=decision.trials,
        reason=reason,
        advice=decision.advice,
    )
    proven = tuple(trial.score_set for trial in decision.trials if trial.passed)
    fingerprint = evidence.site.stock_rules.fingerprint
    proposal = (
        None if reason else Proposal(decision.tuning, fingerprint, proven, now, decision.teach)
    )
    if proposal and evidence.local_only:
        proposal = replace(proposal, is_local_only=True)
        outcome = replace(outcome, advice=(LOCAL_ONLY, *outcome.advice))
    return Retune(evidence, matrix, outcome, decision.held_out, decision.tuning, proposal)


def _with_upkeep(
    site: SiteRules, config: Config, outcome: Outcome
) -> tuple[Outcome, Proposal | None]:
    """Without better scores, the live block must still follow rule updates and the admin."""
    tuning = refreshed(site, config.pinned, config.generated_rules, config.required_score_range)
    if tuning is None:
        return outcome, None
    advice = (_UPKEEP, f"No better scores were found: {outcome.reason}")
    proposal = Proposal(tuning, site.stock_rules.fingerprint, (), outcome.created)
    return replace(outcome, trials=(), reason=None, advice=advice), proposal


def _save(
    config: Config,
    outcome: Outcome,
    held_out: HeldOut | None = None,
    proposal: Proposal | None = None,
) -> None:
    """The proposal goes first and comes last, so a kill never leaves one beside another's proof."""
    save_proposal(config.state_dir, None)
    save_held_out(config.state_dir, held_out)
    save_outcome(config.state_dir, outcome)
    save_proposal(config.state_dir, proposal)
