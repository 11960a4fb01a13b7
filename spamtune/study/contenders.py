"""The contenders, and the split that each is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from spamtune.evidence.masscheck import ordinary_ham
from spamtune.model import SCORE_DECIMALS, SiteRules, Tuning
from spamtune.optimise import linear
from spamtune.optimise.algorithms import ALGORITHMS, EVALUATIONS
from spamtune.optimise.problem import Problem, Space, build_problem, build_space, pose
from spamtune.scoring.bayes import after_learning
from spamtune.scoring.matrix import Floats, HitMatrix, Ints, Mask
from spamtune.scoring.metrics import count_errors
from spamtune.scoring.totals import totals
from spamtune.study import rivals
from spamtune.study.plan import Corpus, Performance, Split
from spamtune.tune.propose import Context, propose

# --- One split of the mail, made ready for the contenders.

PAPER_SCORE_LIMIT = 5.0  # Yevseyeva et al., section 4: any score from -5 to 5


@dataclass(frozen=True, eq=False)
class Arena:
    corpus: Corpus
    split: Split

    @cached_property
    def train(self) -> HitMatrix:
        return self._matrix.take(self.split.train)

    @cached_property
    def test(self) -> HitMatrix:
        return self._matrix.take(self.split.test)

    @cached_property
    def problem(self) -> Problem:
        """The first paper's problem: no signs to keep, and a random start."""
        problem = pose(self._space, self.train, self.corpus.config.ham_cost)
        return within(problem, PAPER_SCORE_LIMIT)

    def test_after_teaching(self, taught: Mask) -> HitMatrix:
        """The test mail's hits if Bayes has learned only `taught` of the training mail."""
        return self._with_bayes_from(self.split.train[taught]).take(self.split.test)

    def result_of_candidates(self, candidates: Floats) -> Performance:
        """The candidate that costs least in training gives the verdicts."""
        candidates = candidates.round(SCORE_DECIMALS)
        hits, offsets = self._space.features(self.test)
        total = (hits @ candidates[self.problem.cost(candidates).argmin()] + offsets).round(
            SCORE_DECIMALS
        )
        return Performance(
            total - self.problem.threshold,
            self.problem.errors(candidates),
            self._test_problem.errors(candidates),
        )

    def result_of_tuning(self, tuning: Tuning, test: HitMatrix | None = None) -> Performance:
        total = totals(test or self.test, self.corpus.stock_rules, tuning)
        return self.result_of_margins(total - tuning.required_score)

    def result_of_margins(self, margins: Floats) -> Performance:
        errors = count_errors(self.corpus.matrix.is_spam[self.split.test], margins >= 0)
        point = np.array([[errors.false_positives, errors.false_negatives]], dtype=float)
        return Performance(
            margins, np.zeros((1, 2)), point
        )  # one candidate leaves nothing to choose

    @cached_property
    def _matrix(self) -> HitMatrix:
        return self._with_bayes_from(self.split.train)

    def _with_bayes_from(self, rows: Ints) -> HitMatrix:
        """A learned message is judged without itself and its near-duplicates."""
        matrix = self.corpus.matrix
        if matrix.bayes_counts is None:
            return matrix
        among = np.isin(np.arange(len(matrix)), rows)
        counts, rules = matrix.bayes_counts, self.corpus.stock_rules
        taught = after_learning(
            matrix, rules, counts.learned, among=among, groups=matrix.duplicates
        )
        return replace(taught, bayes_counts=counts)

    @cached_property
    def _space(self) -> Space:
        return build_space(self.train, self.corpus.stock_rules, self.corpus.config.pinned)

    @cached_property
    def _test_problem(self) -> Problem:
        return pose(self._space, self.test, self.corpus.config.ham_cost)


def within(problem: Problem, limit: float) -> Problem:
    bound = np.full(len(problem.names), limit)
    return replace(problem, lower=-bound, upper=bound)


# --- Everything that can be compared, by name.

_BAYES_CUTOFF = 0.5
_NO_LIMIT = 100.0  # Seewald's machine is free to choose its weights


@dataclass(frozen=True)
class Contender:
    play: Callable[[Arena, np.random.Generator], Performance]
    is_random: bool = True  # if not, one run on a split stands for all
    trains_bayes: bool = False
    reads_mail: bool = False
    program: str | None = None  # that it runs


def _optimiser(name: str, round: Arena, rng: np.random.Generator) -> Performance:
    candidates = ALGORITHMS[name](round.problem, evaluations=EVALUATIONS[name], rng=rng)
    return round.result_of_candidates(candidates)


def _auto(round: Arena, rng: np.random.Generator) -> Performance:
    """Just as `tune` runs it, guards and all. A refusal leaves the stock scores."""
    corpus = round.corpus
    config = replace(corpus.config, algorithm="auto", seed=int(rng.integers(2**31)))
    matrices = {m.score_set: m.take(round.split.train) for m in corpus.twins}
    matrices = {round.train.score_set: round.train, **matrices}
    context = Context(reference=ordinary_ham(corpus.stock_rules))
    result = propose(SiteRules.untuned(corpus.stock_rules), matrices, config, context)
    return _stock(round, rng) if result.reason else round.result_of_tuning(result.tuning)


def _satrain(round: Arena, rng: np.random.Generator) -> Performance:
    """As published: equal costs, free weights, and Bayes hits for mail that Bayes has learned."""
    corpus = round.corpus

    def problem_of(matrix: HitMatrix) -> Problem:
        equal_costs = replace(corpus.config, ham_cost=1)
        return within(build_problem(matrix, corpus.stock_rules, equal_costs), _NO_LIMIT)

    cycle = linear.last_cycle(round.train, corpus.stock_rules, problem_of, rng, as_published=True)
    test = round.test_after_teaching(cycle.taught)
    return round.result_of_tuning(cycle.tuning, test)


def _stock(round: Arena, _: np.random.Generator) -> Performance:
    return round.result_of_tuning(Tuning(round.corpus.stock_rules.required_score))


def _bayes(round: Arena, _: np.random.Generator) -> Performance:
    return round.result_of_margins(_margins_over(round.test.bayes, _BAYES_CUTOFF))


def _spambayes(round: Arena, _: np.random.Generator) -> Performance:
    corpus, split = round.corpus, round.split
    said = rivals.judge(corpus.words, corpus.matrix.is_spam, split.train, split.test)
    return round.result_of_margins(_margins_over(said, rivals.CUTOFF))


def _program(run: rivals.Program, round: Arena, rng: np.random.Generator) -> Performance:
    corpus, split = round.corpus, round.split
    train = rng.permutation(split.train)
    with rivals.mail_folder(corpus.messages, corpus.scratch) as folder:
        return round.result_of_margins(run(folder, corpus.matrix.is_spam, train, split.test))


def _outside(name: str, round: Arena, _: np.random.Generator) -> Performance:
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
    "crm114": Contender(partial(_program, rivals.crm114), reads_mail=True, program="crm"),
    "bogofilter": Contender(
        partial(_program, rivals.bogofilter),
        is_random=False,
        reads_mail=True,
        program="bogofilter",
    ),
}


def contender(name: str) -> Contender:
    """Any other name is an outside filter's."""
    return CONTENDERS.get(name) or Contender(partial(_outside, name), is_random=False)
