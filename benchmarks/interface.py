"""How quickly the commands answer, how large the report gets, and what `review` finds.

    python -m benchmarks.interface HAM_DIR SPAM_DIR [--every N]

Each directory holds one message a file. It needs SpamAssassin, and uses a private site directory
with its own Bayes database. Each time is the best of three runs of the whole command.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spamtune.analyse.messages import stored_headings
from spamtune.config import Config
from spamtune.evidence.gather import Evidence, gather
from spamtune.model import Inputs
from spamtune.report.answer import Findings
from spamtune.report.page import make_report
from spamtune.saved import load_held_out
from spamtune.store.database import open_database
from spamtune.store.results import load_outcome, load_proposal

LABELS = ("ham", "spam")
FLIPPED_SHARE = 0.01
LISTED = 100
SEEDS = 3


@dataclass(frozen=True)
class Site:
    root: Path

    def run(self, command: str, *arguments: object) -> str:
        line = [sys.executable, "-m", "spamtune", command, *map(str, arguments)]
        if command != "--help":
            line += ["--config=/dev/null", f"--state-dir={self.root}/state"]
            line += [f"--site-dir={self.root}/site"]
        result = subprocess.run(line, capture_output=True, text=True)
        if result.returncode not in (0, 3):
            sys.exit(result.stderr)
        return result.stdout

    def file(self, name: str, labels: dict[Path, str]) -> list[str]:
        """Make ham and spam folders, and return the options that name them."""
        for label in LABELS:
            (self.root / name / label).mkdir(parents=True)
        for path, label in labels.items():
            shutil.copy(path, self.root / name / label / f"{path.parent.name}-{path.name}")
        return [f"--{label}={self.root / name / label}" for label in LABELS]


def make_site(root: Path) -> Site:
    (root / "site").mkdir()
    for pre in Path("/etc/spamassassin").glob("*.pre"):
        shutil.copy(pre, root / "site")
    (root / "site/local.cf").write_text(f"bayes_path {root}/bayes\ndns_available no\n")
    return Site(root)


def print_time(site: Site, title: str, *line: object) -> None:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        site.run(*line)
        seconds.append(time.perf_counter() - start)
    print(f"{title:44} {min(seconds):6.2f} s")


def print_report_sizes(site: Site) -> None:
    """Ten times the mail is each message ten times, in ten times the mailboxes."""
    state = site.root / "state"
    config = Config(state_dir=state, site_dir=site.root / "site", score_set=2)
    held_out = load_held_out(state)
    rows = {name: value for name, value in vars(held_out).items() if isinstance(value, np.ndarray)}
    with open_database(state) as database:
        gathered = gather(database, config, Inputs())
        matrix = replace(gathered.matrices[2], bayes_counts=None)
        for times in (1, 10):
            more = replace(
                held_out,
                keys=held_out.keys * times,
                mailboxes=[f"{n}/{name}" for n in range(times) for name in held_out.mailboxes],
                **{name: np.tile(values, times) for name, values in rows.items()},
            )
            mail = matrix.take(np.tile(np.arange(len(matrix)), times))
            evidence = Evidence.of_matrix(gathered.site, mail)
            report = make_report(
                Findings(evidence, mail, load_outcome(state), more, load_proposal(state)),
                ham_cost=config.ham_cost,
                headings=stored_headings(database),
            )
            title = f"report on {times * len(matrix):,} messages"
            print(f"{title:44} {len(report.html) / 1e6:6.2f} MB")


def print_flips_found(site: Site, labels: dict[Path, str], seed: int) -> None:
    flipped = random.Random(seed).sample(list(labels), round(FLIPPED_SHARE * len(labels)))
    wrong = {path: LABELS[labels[path] == "ham"] for path in flipped}
    folders = site.file(f"flipped-{seed}", labels | wrong)
    suspects = json.loads(site.run("review", "--json", f"--limit={LISTED}", *folders))["suspects"]
    listed = {Path(suspect["path"]).name for suspect in suspects}
    found = sum(f"{path.parent.name}-{path.name}" in listed for path in flipped)
    print(f"flipped labels in review's first {LISTED}, seed {seed}: {found} of {len(flipped)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ham", type=Path)
    parser.add_argument("spam", type=Path)
    parser.add_argument("--every", type=int, default=1, help="use every Nth message")
    arguments = parser.parse_args()
    labels = {
        path: label
        for label in LABELS
        for path in sorted(getattr(arguments, label).iterdir())[:: arguments.every]
    }
    unlabelled, _ = labels.popitem()
    with tempfile.TemporaryDirectory() as root:
        site = make_site(Path(root))
        site.run("tune", "--score-set=2", *site.file("mail", labels))
        print_time(site, "--help", "--help")
        print_time(site, "status", "status")
        print_time(site, "report", "report", f"--output={root}/report.html")
        print_time(site, "rules", "rules")
        print_time(site, "review", "review")
        print_time(site, "explain, a labelled message", "explain", next(iter(labels)))
        print_time(site, "explain, a new message", "explain", unlabelled)
        print_report_sizes(site)
        site.run("learn")
        print_time(site, "explain, once Bayes has learned the mail", "explain", next(iter(labels)))
        for seed in range(SEEDS):
            print_flips_found(site, labels, seed)


if __name__ == "__main__":
    main()
