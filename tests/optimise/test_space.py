import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamtune.model import BayesBand, SubruleMeta, Tally
from spamtune.optimise.problem import build_space
from spamtune.tune.generated import usable_subrules
from tests.support.evidence import mail, rule, site, with_recorded_bayes

STOCK_RULES = site().stock_rules
MATRIX = with_recorded_bayes(mail(), STOCK_RULES)
GENERATED = [
    (BayesBand(0.5, 0.6), 0),
    (SubruleMeta(("__HURRY",)), 1),
    (Tally(("__QUOTED", "__SIGNED"), (1, 1), 1), -1),
    (Tally(("__QUOTED", "__SIGNED"), (1, 1), 2), -1),
]


@pytest.mark.parametrize("pinned", [(), ("BAYES_99",), ("BAYES_00",), ("BAYES_50",)])
@given(seed=st.integers(0, 10**6))
def test_any_candidate_is_repaired_into_the_limits(pinned, seed):
    space = build_space(MATRIX, STOCK_RULES, pinned, GENERATED)
    scores = space.repair(np.random.default_rng(seed).uniform(-12, 12, (8, len(space.stock))))
    weights, most = space.limits()
    assert (scores >= space.lower).all() and (scores <= space.upper).all()
    assert (scores @ weights.T <= most + 1e-9).all()
    np.testing.assert_allclose(space.repair(scores), scores, atol=1e-9)


def test_the_stock_scores_need_no_repair():
    space = build_space(MATRIX, STOCK_RULES, (), GENERATED)
    assert space.repair(space.stock[None])[0].tolist() == space.stock.tolist()


@pytest.mark.parametrize(
    ("kind", "definition"),
    [
        ("header", "Received =~ / Mon, /"),
        ("header", r"Date =~ /201[5-9]/"),
        ("header", "exists:Delivered-To"),
        ("header", "X-Spam-Relays-Internal =~ /mx2/"),
        ("header", r"ALL =~ /\nReceived: from localhost/"),
        ("body", r"/\bthu(?:r(?:s(?:day)?)?)?\b/i"),
        ("body", "/copyright 2024/"),
        ("uri", "/%{TO_ADDRESS}/"),
    ],
)
def test_accidents_of_collection_and_metas_over_them_are_never_used(kind, definition):
    accident = rule("__ACCIDENT", 1, kind, definition)
    above = rule("__ABOVE", 1, "meta", "!__ACCIDENT", depends_on=("__ACCIDENT",))
    matrix = mail(__ACCIDENT=(0.1, 0.9), __ABOVE=(0.9, 0.1))
    found = usable_subrules(matrix, site(accident, above).stock_rules, ())
    assert found == ["__HURRY", "__QUOTED", "__SIGNED"]
