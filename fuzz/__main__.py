"""Fuzz one of spamtune's parsers with atheris (`pip install '.[fuzz]'`).

    python -m fuzz TARGET [libFuzzer options, such as -max_total_time=600 or a saved crash file]

A target is a module in fuzz/targets with `SEEDS`, some sound inputs, and `check(data)`, which
raises on a bug. The tests run each target on its seeds.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import atheris

from fuzz.targets import names

DEFAULTS = ["-max_total_time=30", "-timeout=5", "-rss_limit_mb=1000", "-max_len=8192"]


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in names():
        sys.exit(f"{__doc__}\nTargets: {', '.join(names())}")
    _, name, *options = sys.argv
    with atheris.instrument_imports(include=["spamtune"]):
        target = importlib.import_module(f"fuzz.targets.{name}")
    if all(option.startswith("-") for option in options):
        corpus = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
        for number, seed in enumerate(target.SEEDS):
            (corpus / str(number)).write_bytes(seed)
        options = [f"-artifact_prefix={corpus}/", *options, str(corpus)]
    atheris.Setup([name, *DEFAULTS, *options], target.check)
    atheris.Fuzz()


main()
