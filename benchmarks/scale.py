"""Time and memory of `tune` and the commands after it, as the mail grows.

    python -m benchmarks.scale CORPUS [--messages 6000 60000] [--lines 1000000]

CORPUS holds all/{ham,spam} and mass-check's {ham,spam}.log, from which larger inputs are made.
Memory is the peak of the whole process tree, with shared pages counted once.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.intake import write_logs, write_mail

AFTER_TUNE = (["status"], ["diff"], ["evaluate"], ["rules"], ["review", "--json"])


def tree_megabytes(pid: int) -> float:
    with suppress(OSError, IndexError):
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        tasks = Path(f"/proc/{pid}/task").iterdir()
        children = [
            int(child) for task in tasks for child in (task / "children").read_text().split()
        ]
        return int(rollup.split("Pss:")[1].split()[0]) / 1024 + sum(map(tree_megabytes, children))
    return 0


def measure(title: str, root: Path, *arguments: object) -> None:
    line = [sys.executable, "-m", "spamtune", *map(str, arguments), "--state-dir", root / "state"]
    start, peak = time.perf_counter(), 0.0
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
        peak = max(peak, tree_megabytes(process.pid))
    seconds = time.perf_counter() - start
    print(f"{title:36}{seconds:7.1f} s {peak:6.0f} MB  exit {process.returncode}", flush=True)


def on_mail(corpus: Path, root: Path, count: int) -> None:
    write_mail([corpus / "all/ham", corpus / "all/spam"], root, count)
    (root / "config.yaml").write_text("score_set: 2\nfolders: {ham: ['0'], spam: ['1']}\n")
    config = ("--config", root / "config.yaml")
    measure(f"{count:,} messages: first tune", root, "tune", *config)
    measure("  tune from cached hits", root, "tune", "--seed", 1, *config)
    measure("  tune with another --ham-cost", root, "tune", "--seed", 1, "--ham-cost", 3, *config)
    measure("  report", root, "report", "--output", root / "report.html", *config)
    for arguments in AFTER_TUNE:
        measure(f"  {arguments[0]}", root, *arguments, *config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--messages", type=int, nargs="*", default=[6000, 60_000])
    parser.add_argument("--lines", type=int, nargs="*", default=[1_000_000])
    options = parser.parse_args()
    logs = [options.corpus / "ham.log", options.corpus / "spam.log"]
    for count in (None, *options.lines):
        with tempfile.TemporaryDirectory() as directory:
            root = Path(directory)
            if count:
                write_logs(logs, root, count)
            ham, spam = (root / "0.log", root / "1.log") if count else logs
            title = f"{count:,} log lines" if count else "the corpus's logs"
            measure(f"{title}: tune", root, "tune", "--ham-log", ham, "--spam-log", spam)
    for count in options.messages:
        with tempfile.TemporaryDirectory() as directory:
            on_mail(options.corpus, Path(directory), count)


if __name__ == "__main__":
    main()
