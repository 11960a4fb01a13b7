"""CPU time and memory for taking in mail and for reading mass-check logs.

    python -m benchmarks.intake HAM_DIR SPAM_DIR [--messages N] [--logs HAM_LOG SPAM_LOG --lines N]

Each directory holds one message a file. To reach N, messages are repeated with new ids and added
words, and log lines are mixed with one another. The peers only parse: Python's email package, and
str.split.
"""

import argparse
import email
import random
import re
import resource
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from spamtune.config import Config
from spamtune.mail.intake import take_in
from spamtune.model import Inputs, Rule, RuleSet
from spamtune.store.database import open_database

LETTERS = bytes(range(ord("a"), ord("z") + 1))
NEW_WORDS = 30


def write_mail(folders: list[Path], root: Path, count: int) -> None:
    originals = [(label, path) for label, each in enumerate(folders) for path in each.iterdir()]
    rng = random.Random(0)
    rng.shuffle(originals)
    for label in "01":
        (root / label).mkdir()
    for number, (label, path) in enumerate(islice(cycle(originals), count)):
        data = re.sub(rb"(?im)^message-id: *<?", rb"\g<0>%d." % number, path.read_bytes())
        data += b"\n%b\n" % b" ".join(bytes(rng.choices(LETTERS, k=7)) for _ in range(NEW_WORDS))
        (root / str(label) / str(number)).write_bytes(data)


def write_logs(logs: list[Path], root: Path, count: int) -> RuleSet:
    rng = random.Random(0)
    names = set()
    for label, log in enumerate(logs):
        lines = (line.split() for line in log.read_text().splitlines() if line[0] != "#")
        hit_lists = [fields[3].split(",") for fields in lines if "=" not in fields[3]]
        names |= {hit.partition("(")[0] for hits in hit_lists for hit in hits}
        with (root / f"{label}.log").open("w") as file:
            for number in range(count // 2):
                one, other = rng.choices(hit_lists, k=2)
                hits = ",".join(one[: len(one) // 2] + other[len(other) // 2 :])
                file.write(f". 0 /mail/{label}/{number} {hits} time={10**9 + 60 * number},set=0\n")
    return RuleSet({name: Rule(name, "body", "", (1, 1, 1, 1)) for name in names}, 5, "")


def intake(root: Path) -> int:
    config = Config(state_dir=root / "state")
    with open_database(config.state_dir) as database:
        return len(take_in(database, config, Inputs((root / "0",), (root / "1",))).mail)


def parse_with_email(root: Path) -> int:
    return sum(bool(email.message_from_bytes(path.read_bytes())) for path in root.glob("[01]/*"))


def read(root: Path, stock_rules: RuleSet) -> int:
    from spamtune.evidence.masscheck import read_logs

    return len(read_logs([root / "0.log"], [root / "1.log"], stock_rules)[0])


def split_lines(root: Path) -> int:
    counts = 0
    for log in root.glob("*.log"):
        with log.open() as lines:
            counts += sum(bool(Counter(line.split()[3].split(","))) for line in lines)
    return counts


def measured(work, *arguments) -> str:
    start = time.process_time()
    count = work(*arguments)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{count:>9,} {seconds:7.2f} s {seconds / count * 1e3:7.3f} ms each {peak:6.0f} MB"


def report(title: str, work, *arguments) -> None:
    with ProcessPoolExecutor(1) as fresh_process:
        print(f"{title:<22}{fresh_process.submit(measured, work, *arguments).result()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs=2, type=Path)
    parser.add_argument("--messages", type=int, default=6000)
    parser.add_argument("--logs", nargs=2, type=Path)
    parser.add_argument("--lines", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        write_mail(options.folders, root, options.messages)
        report("intake, all new", intake, root)
        report("intake, nothing new", intake, root)
        report("email package", parse_with_email, root)
        if options.logs:
            stock_rules = write_logs(options.logs, root, options.lines)
            report("logs into a matrix", read, root, stock_rules)
            report("split and count", split_lines, root)


if __name__ == "__main__":
    main()
