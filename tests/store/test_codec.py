from dataclasses import dataclass

import numpy as np
import pytest

from spamtune.model import DaemonState, Drift, Errors, Label
from spamtune.store.codec import decode, encode
from spamtune.store.results import load_drift, save_drift


@dataclass(frozen=True)
class Later(Errors):
    by_set: dict[int, Label] | None = None


def test_a_file_opens_across_a_new_field():
    assert decode(encode(Errors(1, 2, 3, 4)), Later) == Later(1, 2, 3, 4)
    later = Later(1, 2, 3, 4, {3: Label.HAM})
    assert decode(encode(later), Later) == later
    assert decode(encode(later), Errors) == Errors(1, 2, 3, 4)


def test_numpy_numbers_and_names_that_are_not_utf_8_survive():
    assert decode(encode([np.float64(0.5), np.int64(2)]), list[float]) == [0.5, 2]
    state = DaemonState(notes=("cannot read /mail/caf\udce9",))
    assert decode(encode(state), DaemonState) == state


@pytest.mark.parametrize("text", ['["secret"]', "secret", '{"secret": 1}', "[NaN]", "[1e999]"])
@pytest.mark.parametrize("kind", [list[Label], list[float], Errors])
def test_errors_repeat_nothing(text, kind):
    with pytest.raises(ValueError) as error:
        decode(text.encode(), kind)
    assert "secret" not in str(error.value)


def test_drift_with_negative_counts_is_as_good_as_none(tmp_path):
    save_drift(tmp_path, Drift(1, *[Errors(1, 1, -1, 0)] * 4))
    assert load_drift(tmp_path) is None
