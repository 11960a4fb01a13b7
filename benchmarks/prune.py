"""What `spamtune prune` saves and costs, and the saving as the `spamassassin` program shows it.

    python -m benchmarks.prune HAM_DIR SPAM_DIR [--sample N] [--score-set N]

The peer is the same SpamAssassin with all its rules. The second measurement installs the file
in a private site, takes turns between the two sites, and leaves start-up out. It has no Bayes
database, and so runs in score set 0. The directories hold one message a file.
"""

import argparse
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gather import private_site

BATCH = 100


def run(command: list[str]) -> tuple[bytes, float]:
    """The output, and the CPU seconds of the command and its children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def scan_seconds(site: Path, messages: list[str]) -> float:
    """For all but the first message, which bears the start-up."""
    command = ["spamassassin", "-L", "-x", f"--siteconfigpath={site}", "-p", os.devnull]
    command.append("--cf=use_bayes 0")
    return run([*command, *messages])[1] - run([*command, messages[0]])[1]


def print_result(result: dict) -> None:
    for each in result["selection"]["classifiers"]:
        before, after = each["before"], each["after"]
        changes = "".join(f"  {key} {before[key]:.3f} -> {after[key]:.3f}" for key in before)
        print(f"{each['name']:14}{changes}")
    pruning = result["pruning"]
    print(f"removed {len(pruning['removed'])} of {len(pruning['rules'])} rules")
    for trial in pruning["trials"]:
        before, after = (
            9 * trial[when]["false_positives"] + trial[when]["false_negatives"]
            for when in ("before", "after")
        )
        saved = 1 - trial["seconds_after"] / trial["seconds_before"]
        print(f"set {trial['score_set']}: {saved:.1%} less scan time, cost {before} -> {after}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ham", type=Path)
    parser.add_argument("spam", type=Path)
    parser.add_argument("--sample", type=int, default=300)
    parser.add_argument("--score-set", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        site = private_site(Path(work))
        pruned = shutil.copytree(site, Path(work, "pruned"))
        command = [
            sys.executable,
            "-m",
            "spamtune",
            "prune",
            "--json",
            "--ham-cost=9",
            "--old-mail",
        ]
        command += [f"--ham={arguments.ham}", f"--spam={arguments.spam}", f"--site-dir={site}"]
        command += [f"--state-dir={work}/state", f"--output={pruned}/zz_spamtune_pruned.cf"]
        command += [f"--sample={arguments.sample}", f"--score-set={arguments.score_set}"]
        output, seconds = run(command)
        result = json.loads(output or sys.exit("prune failed"))
        print_result(result)
        print(f"prune took {seconds:.0f} s CPU, scanning the mail included")
        if result["pruning"]["reason"]:
            sys.exit(1)

        files = sorted(
            str(f) for folder in (arguments.ham, arguments.spam) for f in folder.iterdir()
        )
        chosen = random.Random(0).sample(files, min(arguments.sample, len(files)))
        batches = [chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH)]
        turns = [[scan_seconds(each, batch) for each in (site, pruned)] for batch in batches]
        before, after = map(sum, zip(*turns, strict=True))
        print(f"spamassassin -L: {before:.1f} s -> {after:.1f} s, {1 - after / before:.1%} less")


if __name__ == "__main__":
    main()
