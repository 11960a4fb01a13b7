"""CPU time and memory for hits with left-one-out Bayes, from an empty and from a full cache.

    python -m benchmarks.gather HAM_DIR SPAM_DIR [--engine E]

The peer is sa-learn building one database from the same mail, which is the least that it takes
to get Bayes hits from SpamAssassin itself. Figures are for the whole command and its children.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SITE_DIR = Path("/etc/spamassassin")


def measure(name: str, *commands: list[str]) -> None:
    cpu = megabytes = 0.0
    for command in commands:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"{name} failed")
        cpu += usage.ru_utime + usage.ru_stime
        megabytes = max(megabytes, usage.ru_maxrss / 1024)
    print(f"{name:28}{cpu:8.1f} s CPU{megabytes:8.0f} MB")


def private_site(work: Path) -> Path:
    """The installed configuration, with a Bayes database of its own whatever the site's store."""
    site = work / "site"
    site.mkdir()
    for path in [*SITE_DIR.glob("*.pre"), *SITE_DIR.glob("*.cf")]:
        shutil.copy(path, site)
    (site / "zzz_private.cf").write_text(
        f"bayes_store_module Mail::SpamAssassin::BayesStore::DBM\nbayes_path {work}/bayes\n"
    )
    return site


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ham")
    parser.add_argument("spam")
    parser.add_argument("--engine", default="auto")
    arguments = parser.parse_args()
    folders = [f"--ham={arguments.ham}", f"--spam={arguments.spam}"]
    with tempfile.TemporaryDirectory() as work:
        site = private_site(Path(work))
        scan = [sys.executable, "-m", "spamtune", "scan", *folders, "--score-set=2"]
        scan += [f"--engine={arguments.engine}", f"--site-dir={site}", f"--state-dir={work}/state"]
        learn = ["sa-learn", "-L", f"--siteconfigpath={site}", "-p", os.devnull, "--max-size=0"]
        measure("empty cache", scan)
        measure("full cache", scan)
        measure("sa-learn", [*learn, "--ham", arguments.ham], [*learn, "--spam", arguments.spam])
        measure("full cache, learned Bayes", scan)


if __name__ == "__main__":
    main()
