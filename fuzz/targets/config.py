"""The YAML config is read or refused."""

from contextlib import suppress
from pathlib import Path

from spamtune.config_file import parse_config
from spamtune.errors import UsageError

SEEDS = [
    b"folders:\n  ham: &a [/a, '~/b']\n  spam: *a\nham_cost: 1e1\nscore_set: auto\n",
    b'pinned:\n  - "A\\u00e9"\nscan: {jobs: 2, engine: native}\ngenerated_rules: !!bool no\n',
]


def check(data: bytes) -> None:
    with suppress(UsageError):
        parse_config(data, Path("spamtune.yaml"))
