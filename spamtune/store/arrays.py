"""Arrays and plain facts in one file of the state directory. Nothing in it is ever unpickled."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from spamtune.store.state import read_state_file, write_state_file

_LARGEST_FILE = 1 << 30
_FACTS = "facts"


def save_arrays(path: Path, values: Mapping[str, Any]) -> None:
    """Whatever is not an array must be JSON."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    facts = json.dumps({name: value for name, value in values.items() if name not in arrays})
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **arrays, **{_FACTS: np.frombuffer(facts.encode(), "u1")})
    write_state_file(path, packed.getvalue())


def load_arrays(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged: the next retune makes it anew."""
    data = read_state_file(path, limit=_LARGEST_FILE)
    try:
        with np.load(io.BytesIO(data or b""), allow_pickle=False) as packed:
            values = dict(packed)
        return {**json.loads(values.pop(_FACTS).tobytes()), **values}
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        return None
