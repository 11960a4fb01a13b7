import itertools
import random

import numpy as np
import pytest

from spamtune.model import Rule, RuleSet
from spamtune.scoring import metas
from tests.support.differential import assert_same_hits

LEAVES = "".join(
    f"body __{x.upper()} /{x}/\ntflags __{x.upper()} multiple maxhits=2\n" for x in "abc"
)
COUNTS = list(itertools.product(range(3), repeat=3))
MESSAGES = ["\n" + "a" * a + "b" * b + "c" * c + "\n" for a, b, c in COUNTS]
OPERATORS = ("&&", "||", "+", "-", "*", "<", ">", "<=", ">=", "==", "!=")


def random_expression(rng, names, depth=3):
    if not depth or rng.random() < 0.15:
        return rng.choice([*names, *names, "1", "2", "0.5"])
    left, right, other = (random_expression(rng, names, depth - 1) for _ in range(3))
    plain = f"{left} {rng.choice(OPERATORS)} {right}"
    forms = [f"!({left})", f"({left} ? {right} : {other})", f"({left}) / 2", f"( - ({left}))"]
    return rng.choice([plain, plain, f"({plain})", f"({plain})", f"({plain})", *forms])


def random_metas(seed, number):
    rng, expressions = random.Random(seed), {}
    for index in range(number):
        names = ["__A", "__B", "__C", *rng.sample([*expressions], min(index, 2))]
        expressions[f"M{index}"] = random_expression(rng, names)
    return expressions


def rule_set(expressions, off=()):
    def rule(name, kind, definition="", flags=()):
        needs = tuple(word for word in definition.replace("(", " ").replace(")", " ").split())
        scores = (0.0 if name in off else 1.0,) * 4
        return Rule(name, kind, definition, scores, frozenset(flags), needs)

    leaves = [rule(name, "body", "", ["multiple", "maxhits=2"]) for name in ("__A", "__B", "__C")]
    rules = [*leaves, *(rule(name, "meta", text) for name, text in expressions.items())]
    return RuleSet({one.name: one for one in rules}, 5, "")


def columns_of(rows):
    return dict(zip(("__A", "__B", "__C"), np.array(rows, dtype=float).T, strict=True))


@pytest.mark.needs("spamassassin")
def test_random_metas_agree_with_spamassassin():
    rules = "".join(f"meta {name} {text}\n" for name, text in random_metas(1, 250).items())
    off = "".join(f"score M{index} 0\n" for index in range(7, 250, 25))
    hits = assert_same_hits(LEAVES + rules + off, MESSAGES)
    assert all(30 < len(one) < 220 for one in hits)


@pytest.mark.needs("spamassassin")
def test_the_corners_of_meta_rules():
    rules = """
    meta __VALUE __C || __A
    meta KEEPS_VALUE __VALUE == 2
    meta __NEGATIVE __B - __A
    meta BECOMES_ONE __NEGATIVE == 1
    meta CHAIN 0 < __A < 2
    meta BITS __A ^ __B
    meta UNDEFINED !__NOWHERE
    meta CONSTANT 1
    meta LOCAL local_tests_only
    meta __GLOB rules_matching(__?) >= 4
    meta NO_MATCH rules_matching(NOTHING*) == 0
    meta ONCE __A + __B
    tflags ONCE multiple
    meta RATIO __A / (__B + 1) > 0.6
    meta OFF __A
    score OFF 0
    meta ABOVE_OFF __B && !OFF
    meta FAR_ABOVE_OFF !ABOVE_OFF
    body ZEROED /a/
    score ZEROED 0
    meta ABOVE_ZEROED !ZEROED
    """
    hits = dict(zip(COUNTS, assert_same_hits(LEAVES + rules, MESSAGES), strict=True))
    assert "ABOVE_OFF" in hits[0, 1, 0] and hits[2, 2, 0]["ONCE"] == 1
    assert not {"ABOVE_OFF", "FAR_ABOVE_OFF"} & hits[1, 1, 0].keys()


@pytest.mark.parametrize("seed", range(5))
def test_a_settled_meta_holds_for_every_value_of_the_unknowns(seed):
    expressions = random_metas(seed, 80)
    rules = rule_set(expressions, off={"M5", "M20"})
    exact = metas.evaluate(rules, 0, expressions, columns_of(COUNTS), len(COUNTS))
    rows = list(itertools.product([0, 1, 2, np.nan], repeat=3))
    found = metas.evaluate(rules, 0, expressions, columns_of(rows), len(rows))
    for index, row in enumerate(rows):
        possible = (np.isnan(row) | (np.array(COUNTS) == row)).all(axis=1)
        for name, column in found.items():
            if not np.isnan(column[index]) or possible.sum() == 1:
                assert set(exact[name][possible]) == {column[index]}, (expressions[name], row)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("__A && __C", [0, None]),
        ("__C || __A", [None, 1]),
        ("__A + __B + __C > 2", [0, None]),
        ("__A + __C >= 1", [None, 1]),
        ("!__C", [None, None]),
        ("__C ? 1 : 2", [1, 1]),
        ("1 / (1 - __A)", [1, None]),
    ],
)
def test_an_unknown_spreads_only_where_it_matters(expression, expected):
    columns = columns_of([(0, 0, np.nan), (1, 0, np.nan)])
    column = metas.evaluate(rule_set({"M": expression}), 0, ["M"], columns, 2)["M"]
    assert [None if np.isnan(value) else value for value in column] == expected


def test_a_meta_below_keeps_its_given_column_and_its_value():
    rules = rule_set({"LOW": "__A", "TWO": "LOW == 2", "ANY": "LOW"})
    columns = columns_of([(2, 0, 0), (0, 0, 0), (2, 0, 0)]) | {"LOW": np.array([1.0, 1, 0])}
    found = metas.evaluate(rules, 0, ["TWO", "ANY"], columns, 3)
    assert (list(found["TWO"]), list(found["ANY"])) == ([1, 0, 0], [1, 1, 0])


def test_circles_and_bad_expressions_are_unknown():
    deep = "(" * 5000 + "1" + ")" * 5000
    broken = {"X": "Y", "Y": "X", "BAD": "__A % 2", "CUT": "__A &&", "DEEP": deep}
    rules = rule_set(broken | {"LONG": " + ".join(["1"] * 5000)})
    assert metas.problems(rules).keys() == broken.keys()
    found = metas.evaluate(rules, 0, [*broken, "LONG"], {}, 1)
    assert found.pop("LONG") == 1 and np.isnan([*found.values()]).all()
