"""Keep the fuzz targets working: their seeds pass, whole, cut short and with a byte changed."""

import importlib
import random

import pytest

from fuzz.targets import names


@pytest.mark.parametrize("name", names())
def test_target(name):
    target = importlib.import_module(f"fuzz.targets.{name}")
    rng = random.Random(0)
    assert target.SEEDS
    for seed in target.SEEDS:
        target.check(seed)
        for place in rng.sample(range(len(seed)), 15):
            target.check(seed[:place])
            target.check(seed[:place] + rng.randbytes(1) + seed[place + 1 :])
