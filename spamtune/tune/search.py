"""From a score set's evidence to its fronts, and from a point on one to a block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from spamtune.model import (
    BAYES_BIT,
    SCORE_DECIMALS,
    SMALLEST_SCORE,
    GeneratedRule,
    RuleSet,
    SiteRules,
    Tuning,
)
from spamtune.optimise import convex, linear
from spamtune.optimise.algorithms import ALGORITHMS, EVALUATIONS
from spamtune.optimise.problem import Front, Space, build_problem
from spamtune.output import track
from spamtune.scoring.matrix import Floats, HitMatrix
from spamtune.scoring.totals import auto_learns, column_scores, counts_towards_learning, ham_below
from spamtune.siteconf.site import carried_forward, changes_only
from spamtune.tune import blend
from spamtune.tune.fit import training
from spamtune.tune.replay import Round, Task, rounds

# --- Keep tuned scores from teaching Bayes that spam is good mail.


def safe_to_learn_by(front: Front, matrix: HitMatrix, task: Task) -> Front:
    """Give back as much of the lowered scores as keeps each spam above the ham-learning level.

    Only the sets without Bayes count towards that level.
    """
    stock_rules = task.site.stock_rules
    if matrix.score_set & BAYES_BIT or not auto_learns(stock_rules):
        return front
    counted = [
        n in stock_rules.rules and counts_towards_learning(stock_rules.rules[n])
        for n in matrix.names
    ]
    stock = column_scores(matrix, stock_rules)
    spam = matrix.hits[matrix.is_spam]
    room = spam @ (stock * counted) - ham_below(stock_rules)
    columns = np.array([matrix.columns[name] for name in front.rules], dtype=np.int64)
    hits = spam[room >= 0][:, columns]
    room = np.maximum(room[room >= 0] - task.parameters.learning_margin, 0)

    scores = front.scores.copy()
    for candidate in scores[:, : len(columns)]:
        change = (candidate - stock[columns]) * np.array(counted, dtype=bool)[columns]
        fall = np.maximum(-change, 0)
        excess = -(hits @ change) - room
        rows = np.flatnonzero(excess > 0)
        short = hits[rows].tocoo()
        given_back = np.zeros(len(columns))
        np.maximum.at(given_back, short.col, (excess[rows] / (short @ fall))[short.row])
        candidate += fall * given_back
    return replace(front, scores=scores)


# --- Search one score set with the configured algorithm, once for each round.


@dataclass(frozen=True, eq=False)
class Fronts:
    rounds: list[Round]
    fronts: list[Front]  # one for each round; the last has seen all the mail


def search(task: Task) -> Fronts:
    algorithm, score_set = task.config.algorithm, task.matrix.score_set
    rng = np.random.default_rng([task.config.seed, score_set])
    history = rounds(task)
    if algorithm == "auto":
        found = blend.fronts(history, rng)
    else:
        if algorithm == "satrain":
            algorithm = "svm"
            if task.lessons.any():
                history = [_trained_on_errors(each, rng) for each in history]
        found = (_front_by(algorithm, each, rng) for each in history)
    fronts = (
        _finished(*space_and_front, r) for space_and_front, r in zip(found, history, strict=True)
    )
    return Fronts(history, list(track(fronts, f"Tuning score set {score_set}", len(history))))


def _front_by(algorithm: str, each: Round, rng: np.random.Generator) -> tuple[Space, Front]:
    """Run one of the papers' optimisers inside the policy, from good starts."""
    site, score_set = each.task.site, each.task.matrix.score_set
    mail = training(each.task, each.train)
    space = mail.space()
    problem = replace(mail.problem(space), ham_cost=each.task.config.ham_cost)
    candidates = space.repair(space.stock[None])
    if space.rules:
        live = [
            site.live.scores.get(name, site.stock_rules.rules[name].scores)[score_set]
            for name in space.rules
        ]
        fitted = convex.logistic(problem, evaluations=1, rng=rng)
        problem = replace(problem, starts=space.repair(np.vstack([fitted, live])))
        search = ALGORITHMS[algorithm]
        candidates = space.repair(search(problem, evaluations=EVALUATIONS[algorithm], rng=rng))
    errors = problem.errors(candidates)
    lost_share = errors[:, 0] / max(problem.ham.sum(), 1)
    return space, Front(space.rules, (), candidates, errors, lost_share, np.zeros(len(errors)))


def _trained_on_errors(each: Round, rng: np.random.Generator) -> Round:
    task, stock_rules = each.task, each.task.site.stock_rules
    problem_of = partial(build_problem, stock_rules=stock_rules, config=task.config)
    train = task.matrix.take(each.train_rows)
    return each.teaching(linear.mail_to_teach(train, stock_rules, problem_of, rng))


def _finished(space: Space, front: Front, each: Round) -> Front:
    """The candidates as they would be written, each with its risk to the missing kinds of mail."""
    front = replace(front, scores=_without_idle_changes(front.scores, space, each))
    front = safe_to_learn_by(front, each.train, each.task)
    return replace(front, excess_risk=blend.risk_meter(each.task, space)(front.scores))


def _without_idle_changes(scores: Floats, space: Space, each: Round) -> Floats:
    """Put back each score whose change is small, or sways hardly a message. Bayes bands stay."""
    parameters, threshold = each.task.parameters, space.stock_rules.required_score
    hits, offsets = space.features(training(each.task, each.train).matrix)
    steepness = convex.slope(threshold)
    flagged = expit((hits @ scores.T + (offsets - threshold)[:, None]) * steepness)
    change = np.abs(scores - space.stock) * steepness
    effect = change * (hits.T @ (flagged * (1 - flagged))).T
    is_idle = (change < parameters.smallest_change) | (effect < parameters.smallest_effect)
    return space.repair(np.where(is_idle & ~space.is_band, space.stock, scores))


# --- Turn the points picked for some score sets into the whole block.

_SETS = range(4)


@dataclass(frozen=True)
class SetScores:
    """The scores of one score set that differ from the stock scores."""

    rules: Mapping[str, float]
    generated: Mapping[GeneratedRule, float]


def choose(
    front: Front, stock_rules: RuleSet, score_set: int, ham_cost: float, max_fp_rate: float | None
) -> SetScores:
    """The front's best point, rounded as it will be written."""
    scores = front.pick(ham_cost, max_fp_rate).round(SCORE_DECIMALS).tolist()
    rules = {
        name: score or (SMALLEST_SCORE if stock > 0 else -SMALLEST_SCORE)
        for name, score in zip(front.rules, scores, strict=False)
        if score != round(stock := stock_rules.rules[name].scores[score_set], SCORE_DECIMALS)
    }
    generated = zip(front.generated, scores[len(front.rules) :], strict=True)
    return SetScores(rules, {rule: score for rule, score in generated if score})


def assemble(
    stock_rules: RuleSet, choices: Mapping[int, SetScores], required_score: float
) -> Tuning:
    """Every score that no choice sets is the stock one."""
    scores: dict[str, list[float]] = {}
    generated: dict[str, GeneratedRule] = {}
    for score_set, choice in choices.items():
        for name, score in choice.rules.items():
            scores.setdefault(name, list(stock_rules.rules[name].scores))[score_set] = score
        for rule, score in choice.generated.items():
            generated[rule.name] = rule
            scores.setdefault(rule.name, [0.0] * len(_SETS))[score_set] = score
    fours = {name: (a, b, c, d) for name, (a, b, c, d) in sorted(scores.items())}
    rules = tuple(generated[name] for name in sorted(generated))
    return changes_only(Tuning(required_score, fours, rules), stock_rules)


def live_choices(site: SiteRules, pinned: Sequence[str], generate: bool) -> dict[int, SetScores]:
    """What is live in each set, as far as the rules and the policy of today still allow it."""
    live, stock = carried_forward(site, pinned, generate), site.stock_rules.rules
    return {
        each: SetScores(
            {
                name: four[each]
                for name, four in live.scores.items()
                if name in stock and four[each] != stock[name].scores[each]
            },
            {rule: score for rule in live.generated if (score := live.scores[rule.name][each])},
        )
        for each in _SETS
    }
