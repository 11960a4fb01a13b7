"""One retune, from labelled mail to a saved proposal."""

import logging
import sqlite3
import time
from dataclasses import dataclass, replace

from spamtune.config.schema import Config
from spamtune.deploy.site import read_site
from spamtune.errors import NoProposalError, SpamtuneError
from spamtune.evidence import drift, live
from spamtune.evidence.gather import Gathered, gather
from spamtune.model.evidence import HitMatrix
from spamtune.model.held_out import HeldOut
from spamtune.model.inputs import Inputs
from spamtune.model.outcome import Outcome
from spamtune.model.tuning import Proposal, SiteRules, Tuning
from spamtune.retune.propose import Result, check_algorithm, propose
from spamtune.retune.saved import search_unless_saved
from spamtune.store.held_out import save_held_out
from spamtune.store.outcome import save_outcome
from spamtune.store.proposal import save_proposal
from spamtune.store.state import state_lock
from spamtune.store.study import record_fit
from spamtune.verdict.coverage import advice

log = logging.getLogger(__name__)

_LOCK_NAME = "retune.lock"


@dataclass(frozen=True)
class Retuned:
    site: SiteRules
    matrix: HitMatrix  # of the site's own score set
    outcome: Outcome
    held_out: HeldOut | None
    tuning: Tuning  # what was found, proposed or not
    proposal: Proposal | None


def retune(database: sqlite3.Connection, config: Config, inputs: Inputs) -> Retuned:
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
        if read_site(config).baseline.fingerprint != site.baseline.fingerprint:
            raise SpamtuneError("the rules changed during the retune; run it again")
        if retuned.proposal:
            record_fit(database, retuned.tuning, matrix.keys)
        _save(config, retuned.outcome, retuned.held_out, retuned.proposal)
        return retuned


def _propose(database: sqlite3.Connection, config: Config, gathered: Gathered) -> Result:
    site, matrices = gathered.site, gathered.matrices
    traffic = {each: live.traffic(database, site.baseline, each) for each in matrices}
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


def conclude(site: SiteRules, matrix: HitMatrix, config: Config, result: Result) -> Retuned:
    now, spam = int(time.time()), int(matrix.is_spam.sum())
    outcome = Outcome(
        created=now,
        algorithm=config.algorithm,
        ham_cost=config.ham_cost,
        ham=len(matrix) - spam,
        spam=spam,
        trials=result.trials,
        reason=result.reason,
        advice=tuple(advice(matrix, site.baseline)) if result.trials else (),
    )
    proven = tuple(trial.score_set for trial in result.trials if trial.passed)
    proposal = Proposal(result.tuning, site.baseline.fingerprint, proven, now, result.teach)
    accepted = None if result.reason else proposal
    return Retuned(site, matrix, outcome, result.held_out, result.tuning, accepted)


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
