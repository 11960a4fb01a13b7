"""The native engine against SpamAssassin: agreement, CPU time, memory and incremental scans.

    python -m benchmarks.engine CORPUS... [--every N] [--site-dir DIR] [--rules DIR]

A corpus is a directory holding `ham` and `spam` (or one of them), with one message a file. If it
or its parent has mass-check's `ham.log` and `spam.log`, agreement with those is shown too.
CPU time is the whole command's, with every process that it starts. Rules are cached, hits not.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

LABELS = ("ham", "spam")
NEW_MESSAGES = 100
ADDED_RULE = r"body BENCHMARK_ADDED /\bspecial\s+(?:offer|price)s?\b/i"
_LOG_LINE = re.compile(r"^[.Y] +-?\d+ (\S+) (\S*) ", re.MULTILINE)

Hits = dict[str, frozenset[str]]


@dataclass
class Run:
    seconds: float
    cpu: float
    megabytes: float  # of the largest process
    hits: Hits


def read_logs(folder: Path) -> Hits:
    logs = (log for label in LABELS if (log := folder / f"{label}.log").exists())
    lines = (line for log in logs for line in _LOG_LINE.findall(log.read_text()))
    return {Path(path).name: frozenset(filter(None, hits.split(","))) for path, hits in lines}


def scan(work: Path, engine: str, state: str, options: list[str]) -> Run:
    command = [sys.executable, "-m", "spamtune", "scan", "--engine", engine, *options]
    command += ["--state-dir", str(work / state), "--site-dir", str(work / "site")]
    for label in LABELS:
        command += [f"--{label}", str(work / label), f"--{label}-log", str(work / f"{label}.log")]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"--engine {engine} failed")
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Run(seconds, cpu, usage.ru_maxrss / 1024, read_logs(work))


def with_cached_rules(work: Path, state: str) -> str:
    (work / state).mkdir(mode=0o700)
    for cache in (work / "cold").glob("*.memo"):
        shutil.copy(cache, work / state)
    return state


def agreement(ours: Hits, theirs: Hits, *, scored_only: bool = False) -> str:
    differing: Counter[str] = Counter()
    same = 0
    for name, expected in theirs.items():
        wrong = ours.get(name, frozenset({"left out"})) ^ expected
        rules = {hit.partition("(")[0] for hit in wrong if not (scored_only and hit[:2] == "__")}
        differing.update(rules)
        same += not rules
    worst = "".join(f"; {rule} on {count}" for rule, count in differing.most_common(4))
    return f"{same} of {len(theirs)} ({same / len(theirs):.2%}){worst}"


def measure(corpus: Path, work: Path, every: int, options: list[str]) -> None:
    files = [path for label in LABELS for path in sorted(corpus.glob(f"{label}/*"))][::every]
    for label in LABELS:
        (work / label).mkdir()
    for path in files:
        shutil.copy2(path, work / path.parent.name)
    runs = {"auto, first run": scan(work, "auto", "cold", options)}
    for engine in ("spamassassin", "auto", "native"):
        runs[engine] = scan(work, engine, with_cached_rules(work, engine), options)
    reference = runs["spamassassin"]
    print(f"{corpus}: {len(reference.hits)} messages")
    for name, run in runs.items():
        times = f"{run.seconds:7.1f} s {run.cpu:7.1f} s CPU {reference.cpu / run.cpu:5.1f}x"
        print(f"  {name:16}{times} {run.megabytes:5.0f} MB")

    logged = read_logs(corpus) or read_logs(corpus.parent)
    logged = {name: logged[name] for name in reference.hits if name in logged}
    for source, truth in (("SpamAssassin", reference.hits), ("mass-check", logged)):
        if truth:
            print(f"  auto, all hits as {source}'s: {agreement(runs['auto'].hits, truth)}")
            scored = agreement(runs["native"].hits, truth, scored_only=True)
            print(f"  native, scored hits as {source}'s: {scored}")

    for path in files[:: max(len(files) // NEW_MESSAGES, 1)][:NEW_MESSAGES]:
        text = re.sub(rb"(?im)^message-id: *<?", rb"\g<0>new.", path.read_bytes()) + b"new\n"
        (work / path.parent.name / f"new-{path.name}").write_bytes(text)
    run = scan(work, "auto", "auto", options)
    added = len(run.hits) - len(reference.hits)
    print(f"  {added} new messages: {run.seconds:.2f} s ({run.cpu:.2f} s CPU)")
    (work / "site" / "zz_added.cf").write_text(ADDED_RULE + "\n")
    run = scan(work, "auto", "auto", options)
    print(f"  one added body rule: {run.seconds:.2f} s ({run.cpu:.2f} s CPU)")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=1, help="use only every Nth message")
    parser.add_argument("--site-dir", type=Path, default=Path("/etc/spamassassin"))
    parser.add_argument("--rules", type=Path, help="rules in place of the installed ones")
    arguments = parser.parse_args()
    options = ["--rules", str(arguments.rules)] if arguments.rules else []
    for corpus in arguments.corpus:
        with tempfile.TemporaryDirectory() as work:
            shutil.copytree(arguments.site_dir, Path(work, "site"))
            measure(corpus, Path(work), arguments.every, options)


if __name__ == "__main__":
    main()
