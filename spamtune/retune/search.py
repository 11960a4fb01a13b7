"""Search one score set with the configured algorithm, once for each round."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from spamtune.config.schema import Config
from spamtune.model.evidence import HitMatrix
from spamtune.model.rules import BAYES_BIT
from spamtune.model.tuning import SiteRules
from spamtune.optimise import classic, satrain
from spamtune.optimise.auto import search as auto
from spamtune.optimise.front import Front
from spamtune.optimise.learning import safe_to_learn_by
from spamtune.optimise.policy import build_problem
from spamtune.progress import track
from spamtune.retune.rounds import Round, rounds, sample


@dataclass(frozen=True, eq=False)
class Searched:
    rounds: list[Round]
    fronts: list[Front]  # one for each round; the last has seen all the mail


def search(matrix: HitMatrix, site: SiteRules, config: Config) -> Searched:
    rng = np.random.default_rng([config.seed, matrix.score_set])
    history = rounds(matrix, site.baseline)
    if config.algorithm == "auto":
        replay = (
            auto.Round(
                r.train, r.later.take(sample(np.arange(len(r.later)))), r.suspected_strangers
            )
            for r in history
        )
        fronts = auto.fronts(replay, site.baseline, config, rng)
    else:
        algorithm = config.algorithm
        if algorithm == "satrain":
            algorithm = "svm"
            if matrix.score_set & BAYES_BIT:
                history = [_trained_on_errors(each, config, rng) for each in history]
        fronts = (classic.front(algorithm, each.train, site, config, rng) for each in history)
    fronts = (
        safe_to_learn_by(f, r.train, r.baseline) for f, r in zip(fronts, history, strict=True)
    )
    description = f"Tuning score set {matrix.score_set}"
    return Searched(history, list(track(fronts, description, len(history))))


def _trained_on_errors(each: Round, config: Config, rng: np.random.Generator) -> Round:
    problem_of = partial(build_problem, baseline=each.baseline, config=config)
    train = each.matrix.take(each.train_rows)
    return each.teaching(satrain.mail_to_teach(train, each.baseline, problem_of, rng))
