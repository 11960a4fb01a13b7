"""A plug-in record is sound or left out."""

import json
import math

from spamtune.delivery.records import FORMAT_VERSION, MOST_HITS, parse_record

_RECORD = {
    "v": FORMAT_VERSION,
    "time": 1_700_000_000.5,
    "set": 3,
    "rules": "a" * 16,
    "content": "b" * 32,
    "trace": "c" * 32,
    "complete": True,
    "score": 6.1,
    "required": 5,
    "bayes": 0.5,
    "dynamic": {"TXREP": -1e-1},
    "hits": {"A": 1, "__B": 20},
}
SEEDS = [json.dumps(_RECORD).encode()]


def check(data: bytes) -> None:
    if record := parse_record(data):
        assert math.isfinite(record.time + record.offset)
        assert record.bayes is None or 0 <= record.bayes <= 1
        assert all(0 <= count <= MOST_HITS for count in record.hits.values())
