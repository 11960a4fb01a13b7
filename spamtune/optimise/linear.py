"""Linear classifiers whose weights are scores, and SA-Train, which alternates one with Bayes.

SA-Train (Seewald, section 4.1) fits a linear SVM, teaches Bayes its errors, and repeats. Its Bayes
database is a private one in memory, made from the messages' tokens.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array, diags_array, hstack

from spamtune.errors import UsageError
from spamtune.model import SCORE_DECIMALS, RuleSet, Tuning
from spamtune.optimise.problem import Problem
from spamtune.scoring.bayes import after_learning, least_messages, probabilities, with_bayes
from spamtune.scoring.matrix import BayesCounts, Floats, HitMatrix, Ints, Mask
from spamtune.scoring.totals import totals

# --- A perceptron after the one that scored SpamAssassin 3.0, with its settings.
# One logistic unit learns by stochastic gradient descent on the squared error. Its weights become
# scores at the scale that turns its bias into the threshold.

EPOCHS = 15
_LEARNING_RATE = 2.0
_HAM_COPIES_FOR_EACH_HIT = 2  # good mail that hits many rules is the easiest to lose
_SMALLEST_BIAS = 0.01  # a bias of zero has no scores


def perceptron(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    """An evaluation is an epoch, and more than EPOCHS are never used."""
    start = problem.starts[0] if len(problem.starts) else rng.uniform(-0.5, 0.5, len(problem.names))
    unit = _Unit(problem, start)
    lessons = _lessons(problem)
    for _ in range(min(evaluations, EPOCHS)):
        unit.learn(rng.permutation(lessons).tolist())
    return problem.clip(np.array([unit.weights]) / unit.scale)


def _lessons(problem: Problem) -> Ints:
    """An epoch's examples: twice the row, plus one for spam."""
    ham = problem.ham * (1 + _HAM_COPIES_FOR_EACH_HIT * np.diff(problem.hits.indptr))
    copies = np.ceil(np.column_stack([ham, problem.spam])).astype(np.int64).ravel()
    return np.arange(len(copies)).repeat(copies)


class _Unit:
    """Each step depends on the last and touches a few weights, so plain lists beat arrays."""

    def __init__(self, problem: Problem, start: Floats) -> None:
        hits = problem.hits
        entries = list(zip(hits.indices.tolist(), hits.data.tolist(), strict=True))
        self.rows = [entries[a:b] for a, b in zip(hits.indptr, hits.indptr[1:], strict=False)]
        self.shortfalls: list[float] = (problem.threshold - problem.offsets).tolist()
        self.bounds = list(zip(problem.lower.tolist(), problem.upper.tolist(), strict=True))
        self.threshold = problem.threshold
        self.weights: list[float] = problem.clip(start).tolist()
        self.scale = 1.0  # weight for each point: the bias is -scale * threshold

    def learn(self, lessons: list[int]) -> None:
        weights, scale = self.weights, self.scale
        for lesson in lessons:
            row = self.rows[lesson >> 1]
            total = -scale * self.shortfalls[lesson >> 1]
            for column, count in row:
                total += weights[column] * count
            output = (1 + math.tanh(total / 2)) / 2
            error = (lesson & 1) - output
            step = _LEARNING_RATE * error * output * (1 - output) / (len(row) + 1)
            scale = max(scale - step / self.threshold, _SMALLEST_BIAS)
            for column, count in row:
                weight = weights[column] + step * count
                low, high = self.bounds[column]
                if weight < low * scale:
                    weight = low * scale
                elif weight > high * scale:
                    weight = high * scale
                weights[column] = weight
        self.scale = scale


# --- A soft-margin linear support vector machine whose weights are scores within bounds.
# The machine's output is `scale * (total - threshold)`, so its weights are `scale * scores` and the
# bounds on the scores make a cone. The dual problem is then the usual one with the weights
# projected on to that cone.

ITERATIONS = 1000
_C = 1.0  # WEKA's default, which Seewald used
_SMALLEST_SCALE = 1e-9
_MOST_NEWTON_STEPS = 50


def svm(problem: Problem, *, evaluations: int, rng: np.random.Generator) -> Floats:
    """An error on good mail weighs `ham_cost` times as much. Nothing is left to chance."""
    ham, spam = np.flatnonzero(problem.ham), np.flatnonzero(problem.spam)
    features = hstack([problem.hits, csr_array((problem.offsets - problem.threshold)[:, None])])
    sides = np.concatenate([-np.ones(len(ham)), np.ones(len(spam))])
    examples = csr_array(features)[np.concatenate([ham, spam])]
    caps = _C * np.concatenate([problem.ham_cost * problem.ham[ham], problem.spam[spam]])
    # Examples of equal length make the dual much better conditioned.
    lengths = np.sqrt(examples.multiply(examples).sum(axis=1)).clip(min=1)
    examples = csr_array(diags_array(sides / lengths) @ examples)
    transposed = csr_array(examples.T)

    def dual(multipliers: Floats) -> tuple[float, Floats]:
        pull = transposed @ multipliers
        weights = _project(pull, problem.lower, problem.upper)
        value = weights @ (pull - weights / 2) - multipliers @ (1 / lengths)
        return value, examples @ weights - 1 / lengths

    result = minimize(
        dual,
        np.zeros(len(caps)),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(0, caps * lengths),
        options={"maxfun": evaluations, "ftol": 1e-8},
    )
    weights = _project(transposed @ result.x, problem.lower, problem.upper)
    return problem.clip(weights[None, :-1] / weights[-1])


def _project(point: Floats, lower: Floats, upper: Floats) -> Floats:
    """The nearest (weights, scale) with `lower * scale <= weights <= upper * scale`."""
    weights, wanted = point[:-1], point[-1]
    scale = max(wanted, _SMALLEST_SCALE)
    for _ in range(_MOST_NEWTON_STEPS):
        edges = lower * (weights < lower * scale) + upper * (weights > upper * scale)
        previous = scale
        scale = max((wanted + edges @ weights) / (1 + edges @ edges), _SMALLEST_SCALE)
        if scale == previous:
            break
    return np.append(np.clip(weights, lower * scale, upper * scale), scale)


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
