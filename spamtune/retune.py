"""One retune, from labelled mail to a saved proposal."""

import logging
import sqlite3
import time
from dataclasses import dataclass, replace

from spamtune.config import Config
from spamtune.delivery.traffic import recent_traffic
from spamtune.deploy import drift
from spamtune.errors import NoProposalError, SpamtuneError
from spamtune.evidence.gather import Evidence, gather
from spamtune.model import Inputs, Outcome, Proposal, SiteRules, Tuning
from spamtune.saved import save_held_out, search_unless_saved
from spamtune.scoring.matrix import HeldOut, HitMatrix
from spamtune.siteconf.site import read_site
from spamtune.store.proposal import save_proposal
from spamtune.store.results import record_fit, save_outcome
from spamtune.store.state import state_lock
from spamtune.tune.labels import advice
from spamtune.tune.propose import Decision, check_algorithm, propose

log = logging.getLogger(__name__)

_LOCK_NAME = "retune.lock"


@dataclass(frozen=True)
class Retune:
    site: SiteRules
    matrix: HitMatrix  # of the site's own score set
    outcome: Outcome
    held_out: HeldOut | None
    tuning: Tuning  # what was found, proposed or not
    proposal: Proposal | None


def retune(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Retune:
    check_algorithm(config)
    busy = f"another retune is running in {config.state_dir}; wait for it to finish"
    with state_lock(config.state_dir / _LOCK_NAME, busy=busy):
        try:
            gathered = gather(database, config, inputs)
        except NoProposalError as error:
            now = int(time.time())
            _save(config, Outcome(now, config.algorithm, config.ham_cost, 0, 0, (), str(error)))
            raise
        for note in gathered.notes:
            log.warning("%s", note)
        site, matrix = gathered.site, next(iter(gathered.matrices.values()))
        if inputs == Inputs():
            drift.update(config, site, matrix, gathered.mail)

        retuned = conclude(site, matrix, config, _propose(database, config, gathered))
        if read_site(config).stock_rules.fingerprint != site.stock_rules.fingerprint:
            raise SpamtuneError("the rules changed during the retune; run it again")
        if retuned.proposal:
            record_fit(database, retuned.tuning, matrix.keys)
        _save(config, retuned.outcome, retuned.held_out, retuned.proposal)
        return retuned


def _propose(database: sqlite3.Connection, config: Config, gathered: Evidence) -> Decision:
    site, matrices = gathered.site, gathered.matrices
    traffic = {each: recent_traffic(database, site.stock_rules, each) for each in matrices}
    result = propose(
        site,
        matrices,
        config,
        traffic={each: scans for each, scans in traffic.items() if scans},
        has_every_set_in_use=config.score_set == "auto" and bool(gathered.mail),
        searcher=search_unless_saved,
    )
    if gathered.missing and (result.trials or len(next(iter(matrices.values())))):
        missing = f"{gathered.missing[0].upper()}{gathered.missing[1:]}."
        return replace(result, reason=missing if result.trials else f"{result.reason} {missing}")
    return result


def conclude(site: SiteRules, matrix: HitMatrix, config: Config, result: Decision) -> Retune:
    now, spam = int(time.time()), int(matrix.is_spam.sum())
    outcome = Outcome(
        created=now,
        algorithm=config.algorithm,
        ham_cost=config.ham_cost,
        ham=len(matrix) - spam,
        spam=spam,
        trials=result.trials,
        reason=result.reason,
        advice=tuple(advice(matrix, site.stock_rules)) if result.trials else (),
    )
    proven = tuple(trial.score_set for trial in result.trials if trial.passed)
    proposal = Proposal(result.tuning, site.stock_rules.fingerprint, proven, now, result.teach)
    accepted = None if result.reason else proposal
    return Retune(site, matrix, outcome, result.held_out, result.tuning, accepted)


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
