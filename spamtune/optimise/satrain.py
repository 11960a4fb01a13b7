"""SA-Train (Seewald, section 4.1): fit a linear SVM, teach Bayes its errors, and repeat.

The Bayes database is a private one in memory, made from the messages' tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spamtune.errors import UsageError
from spamtune.model import SCORE_DECIMALS, RuleSet, Tuning
from spamtune.optimise.linear import ITERATIONS, svm
from spamtune.optimise.problem import Problem
from spamtune.scoring.bayes import after_learning, least_messages, probabilities, with_bayes
from spamtune.scoring.matrix import BayesCounts, HitMatrix, Mask
from spamtune.scoring.totals import totals

ProblemOf = Callable[[HitMatrix], Problem]

_FREE_CYCLES = 3


@dataclass(frozen=True)
class Cycle:
    taught: Mask  # what Bayes had learned when the scores were fitted
    tuning: Tuning  # each score stands for all four sets


def is_finished(errors: Sequence[int]) -> bool:
    """Whether training until no errors should stop, given each cycle's errors so far."""
    return 0 in errors or (len(errors) > _FREE_CYCLES and errors[-1] >= errors[-2])


def mail_to_teach(
    matrix: HitMatrix, stock_rules: RuleSet, problem_of: ProblemOf, rng: np.random.Generator
) -> Mask:
    """The messages that SA-Train leaves in Bayes, when each is judged with its own left out."""
    return last_cycle(matrix, stock_rules, problem_of, rng, as_published=False).taught


def last_cycle(
    matrix: HitMatrix,
    stock_rules: RuleSet,
    problem_of: ProblemOf,
    rng: np.random.Generator,
    *,
    as_published: bool,
) -> Cycle:
    """As published, Bayes judges messages that it has learned, which gives their labels away."""
    counts = tokens_for("satrain", matrix)
    taught = _first_lesson(counts, matrix.is_spam, stock_rules, rng)
    errors: list[int] = []
    while True:
        if as_published:
            database = _never_left_out(replace(counts, learned=taught), matrix.is_spam)
            seen = with_bayes(matrix, stock_rules, probabilities(database, matrix.is_spam))
        else:
            seen = after_learning(matrix, stock_rules, taught)
        tuning = _fitted(problem_of(seen), rng)
        wrong = (totals(seen, stock_rules, tuning) >= tuning.required_score) != matrix.is_spam
        errors.append(int(wrong.sum()))
        lesson = wrong & counts.learned & ~taught
        if is_finished(errors) or not lesson.any():
            return Cycle(taught, tuning)
        taught = taught | lesson


def tokens_for(name: str, matrix: HitMatrix) -> BayesCounts:
    if matrix.bayes_counts is None:
        raise UsageError(
            f"{name} trains Bayes, so it needs the mail itself (--ham and --spam, not logs) "
            "and a score set with Bayes (--score-set 2 or 3)"
        )
    return matrix.bayes_counts


def _first_lesson(
    counts: BayesCounts, is_spam: Mask, stock_rules: RuleSet, rng: np.random.Generator
) -> Mask:
    """What production knows already, and enough more at random to switch Bayes on."""
    if not counts.needs_teaching:
        return counts.learned
    taught = counts.known(is_spam)
    for label, members, others in (
        ("ham", ~is_spam, counts.other_ham_messages),
        ("spam", is_spam, counts.other_spam_messages),
    ):
        lacking = max(
            least_messages(stock_rules, label) - others - int((taught & members).sum()), 0
        )
        taught[rng.permutation(np.flatnonzero(members & counts.learned & ~taught))[:lacking]] = True
    return taught


def _never_left_out(counts: BayesCounts, is_spam: Mask) -> BayesCounts:
    ham, spam = counts.learned & ~is_spam, counts.learned & is_spam
    return replace(
        counts,
        other_ham=counts.other_ham + ham.astype(np.int64) @ counts.tokens,
        other_spam=counts.other_spam + spam.astype(np.int64) @ counts.tokens,
        other_ham_messages=counts.other_ham_messages + int(ham.sum()),
        other_spam_messages=counts.other_spam_messages + int(spam.sum()),
        learned=np.zeros_like(counts.learned),
    )


def _fitted(problem: Problem, rng: np.random.Generator) -> Tuning:
    scores = svm(problem, evaluations=ITERATIONS, rng=rng)[0].round(SCORE_DECIMALS).tolist()
    by_name = {name: (s, s, s, s) for name, s in zip(problem.names, scores, strict=True)}
    return Tuning(problem.threshold, by_name)
