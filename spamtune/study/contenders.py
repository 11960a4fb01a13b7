"""Everything that can be compared, by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spamtune.model.evidence import Floats, HitMatrix
from spamtune.model.tuning import SiteRules, Tuning
from spamtune.optimise import satrain
from spamtune.optimise.algorithms import ALGORITHMS, EVALUATIONS
from spamtune.optimise.policy import build_problem
from spamtune.optimise.problem import Problem
from spamtune.retune.propose import propose
from spamtune.study.result import Result
from spamtune.study.rivals import programs, spambayes
from spamtune.study.round import Round, within

_BAYES_CUTOFF = 0.5
_NO_LIMIT = 100.0  # Seewald's machine is free to choose its weights


@dataclass(frozen=True)
class Contender:
    play: Callable[[Round, np.random.Generator], Result]
    is_random: bool = True  # if not, one run on a split stands for all
    trains_bayes: bool = False
    reads_mail: bool = False
    program: str | None = None  # that it runs


def _optimiser(name: str, round: Round, rng: np.random.Generator) -> Result:
    candidates = ALGORITHMS[name](round.problem, evaluations=EVALUATIONS[name], rng=rng)
    return round.result_of_candidates(candidates)


def _auto(round: Round, rng: np.random.Generator) -> Result:
    """Just as `tune` runs it, guards and all. A refusal leaves the stock scores."""
    corpus = round.corpus
    config = replace(corpus.config, algorithm="auto", seed=int(rng.integers(2**31)))
    matrices = {m.score_set: m.take(round.split.train) for m in corpus.twins}
    matrices = {round.train.score_set: round.train, **matrices}
    result = propose(SiteRules.untuned(corpus.baseline), matrices, config)
    return _stock(round, rng) if result.reason else round.result_of_tuning(result.tuning)


def _satrain(round: Round, rng: np.random.Generator) -> Result:
    """As published: equal costs, free weights, and Bayes hits for mail that Bayes has learned."""
    corpus = round.corpus

    def problem_of(matrix: HitMatrix) -> Problem:
        equal_costs = replace(corpus.config, ham_cost=1)
        return within(build_problem(matrix, corpus.baseline, equal_costs), _NO_LIMIT)

    cycle = satrain.last_cycle(round.train, corpus.baseline, problem_of, rng, as_published=True)
    test = round.test_after_teaching(cycle.taught)
    return round.result_of_tuning(cycle.tuning, test)


def _stock(round: Round, _: np.random.Generator) -> Result:
    return round.result_of_tuning(Tuning(round.corpus.baseline.required_score))


def _bayes(round: Round, _: np.random.Generator) -> Result:
    return round.result_of_margins(_margins_over(round.test.bayes, _BAYES_CUTOFF))


def _spambayes(round: Round, _: np.random.Generator) -> Result:
    corpus, split = round.corpus, round.split
    said = spambayes.judge(corpus.words, corpus.matrix.is_spam, split.train, split.test)
    return round.result_of_margins(_margins_over(said, spambayes.CUTOFF))


def _program(run: programs.Program, round: Round, rng: np.random.Generator) -> Result:
    corpus, split = round.corpus, round.split
    train = rng.permutation(split.train)
    with programs.mail_folder(corpus.messages, corpus.scratch) as folder:
        return round.result_of_margins(run(folder, corpus.matrix.is_spam, train, split.test))


def _outside(name: str, round: Round, _: np.random.Generator) -> Result:
    return round.result_of_margins(round.corpus.outside[name][round.split.test])


def _margins_over(probability: Floats, cutoff: float) -> Floats:
    """Spam is above the cut-off. A filter with nothing to say delivers the message."""
    margins: Floats = np.nan_to_num(probability, nan=cutoff) - np.nextafter(cutoff, 1)
    return margins


CONTENDERS = {
    "auto": Contender(_auto),
    **{
        name: Contender(partial(_optimiser, name), is_random=name not in ("logistic", "svm"))
        for name in ALGORITHMS
    },
    "satrain": Contender(_satrain, trains_bayes=True),
    "stock": Contender(_stock, is_random=False),
    "bayes": Contender(_bayes, is_random=False),
    "spambayes": Contender(_spambayes, is_random=False, reads_mail=True),
    "crm114": Contender(partial(_program, programs.crm114), reads_mail=True, program="crm"),
    "bogofilter": Contender(
        partial(_program, programs.bogofilter),
        is_random=False,
        reads_mail=True,
        program="bogofilter",
    ),
}


def contender(name: str) -> Contender:
    """Any other name is an outside filter's."""
    return CONTENDERS.get(name) or Contender(partial(_outside, name), is_random=False)
