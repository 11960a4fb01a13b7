"""What one contender did on one split."""

import io
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from spamtune.model.evidence import Floats


@dataclass(frozen=True)
class Result:
    margins: Floats  # each judged message's score less the threshold, under the chosen candidate
    # False positives and false negatives of every candidate, as candidates x 2.
    training_errors: Floats
    test_errors: Floats
    seconds: float = 0.0  # of processor time

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, *astuple(self))
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        margins, training_errors, test_errors, seconds = np.load(io.BytesIO(data)).values()
        return cls(margins, training_errors, test_errors, float(seconds))
