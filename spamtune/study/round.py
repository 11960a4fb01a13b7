"""One split of the mail, made ready for the contenders."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spamtune.evidence.score_sets import with_bayes_and_metas
from spamtune.model.evidence import Floats, HitMatrix, Ints, Mask
from spamtune.model.tuning import SCORE_DECIMALS, Tuning
from spamtune.optimise.policy import pose
from spamtune.optimise.problem import Problem
from spamtune.optimise.space import Space, build_space
from spamtune.study.plan import Corpus
from spamtune.study.result import Result
from spamtune.study.schemes import Split
from spamtune.verdict.bayes import probabilities
from spamtune.verdict.metrics import count_errors
from spamtune.verdict.scoring import totals

PAPER_SCORE_LIMIT = 5.0  # Yevseyeva et al., section 4: any score from -5 to 5


@dataclass(frozen=True, eq=False)
class Round:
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

    def result_of_candidates(self, candidates: Floats) -> Result:
        """The candidate that costs least in training gives the verdicts."""
        candidates = candidates.round(SCORE_DECIMALS)
        hits, offsets = self._space.features(self.test)
        total = (hits @ candidates[self.problem.cost(candidates).argmin()] + offsets).round(
            SCORE_DECIMALS
        )
        return Result(
            total - self.problem.threshold,
            self.problem.errors(candidates),
            self._test_problem.errors(candidates),
        )

    def result_of_tuning(self, tuning: Tuning, test: HitMatrix | None = None) -> Result:
        total = totals(test or self.test, self.corpus.baseline, tuning)
        return self.result_of_margins(total - tuning.required_score)

    def result_of_margins(self, margins: Floats) -> Result:
        errors = count_errors(self.corpus.matrix.is_spam[self.split.test], margins >= 0)
        point = np.array([[errors.false_positives, errors.false_negatives]], dtype=float)
        return Result(margins, np.zeros((1, 2)), point)  # one candidate leaves nothing to choose

    @cached_property
    def _matrix(self) -> HitMatrix:
        return self._with_bayes_from(self.split.train)

    def _with_bayes_from(self, rows: Ints) -> HitMatrix:
        """A learned message is judged without itself and its near-duplicates."""
        matrix = self.corpus.matrix
        if matrix.bayes_counts is None:
            return matrix
        learned = np.isin(np.arange(len(matrix)), rows)
        said = probabilities(matrix.bayes_counts, matrix.is_spam, learned, groups=matrix.duplicates)
        return with_bayes_and_metas(matrix, self.corpus.baseline, said)

    @cached_property
    def _space(self) -> Space:
        return build_space(self.train, self.corpus.baseline, self.corpus.config.pinned)

    @cached_property
    def _test_problem(self) -> Problem:
        return pose(self._space, self.test, self.corpus.config.ham_cost)


def within(problem: Problem, limit: float) -> Problem:
    bound = np.full(len(problem.names), limit)
    return replace(problem, lower=-bound, upper=bound)
