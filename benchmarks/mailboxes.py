"""Time and memory for a first tune of many mailboxes, and for a retune after a day's new mail.

    python -m benchmarks.mailboxes MAILDIR [--messages N] [--mailboxes N] [-- TUNE_OPTION...]

MAILDIR has an inbox and .Junk, with verdict headers. Its mail is repeated with new ids and added
words, and dealt out to mailboxes of very different sizes. Memory is the peak of all processes
together, with shared pages counted once.
"""

import argparse
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.intake import LETTERS, NEW_WORDS
from spamtune.mail.parsing import delivery_time, split_message

SHARE_NEW_IN_A_DAY = 0.01
SHARE_RECENT = 0.1  # of the originals: a day's new mail repeats these


def originals(maildir: Path) -> list[tuple[str, bytes]]:
    """Each message with its folder, oldest first."""
    mail = [
        (folder, path.read_bytes())
        for folder in (".", ".Junk")
        for path in sorted((maildir / folder / "cur").iterdir())
    ]
    return sorted(mail, key=lambda each: delivery_time(split_message(each[1])[0], b"") or 0)


def deal(mail: list[tuple[str, bytes]], boxes: list[Path], numbers: range) -> None:
    rng = random.Random(numbers.start)
    sizes = [1 / rank for rank in range(5, len(boxes) + 5)]
    for number, box in zip(numbers, rng.choices(boxes, sizes, k=len(numbers)), strict=True):
        folder, data = rng.choice(mail)
        data = re.sub(rb"(?im)^message-id: *<?", rb"\g<0>%d." % number, data, count=1)
        data += b"\n%b\n" % b" ".join(bytes(rng.choices(LETTERS, k=7)) for _ in range(NEW_WORDS))
        (box / folder / f"cur/{number}.M0.mx:2,S").write_bytes(data)


def kilobytes_in_use(pid: int) -> int:
    with suppress(OSError, TypeError):
        own = int(re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
        lists = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return own + sum(kilobytes_in_use(int(child)) for each in lists for child in each.split())
    return 0


def measure(title: str, command: list[str]) -> None:
    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used, peak = time.monotonic(), cpu_seconds(), 0
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            peak = max(peak, kilobytes_in_use(process.pid))
            time.sleep(0.5)
    print(
        f"{title}: status {process.returncode}, {time.monotonic() - started:.0f} s, "
        f"{cpu_seconds() - used:.0f} CPU s, {peak / 1024:.0f} MB, load {os.getloadavg()[0]:.1f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maildir", type=Path)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--mailboxes", type=int, default=200)
    parser.add_argument("options", nargs="*", default=["--score-set", "0"])
    arguments = parser.parse_intermixed_args()
    mail = originals(arguments.maildir)
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        boxes = [root / f"vmail/user{number}" for number in range(arguments.mailboxes)]
        for box in boxes:
            for part in ("cur", "new", ".Junk/cur", ".Junk/new"):
                (box / part).mkdir(parents=True)
        deal(mail, boxes, range(arguments.messages))
        command = [sys.executable, "-m", "spamtune", "tune", "--state-dir", f"{root}/state"]
        command += ["--mailbox", f"{root}/vmail/*", *arguments.options]
        measure("First tune", command)
        new = range(arguments.messages, round(arguments.messages * (1 + SHARE_NEW_IN_A_DAY)))
        deal(mail[-round(SHARE_RECENT * len(mail)) :], boxes, new)
        measure(f"Retune with {len(new):,} new messages", command)
        print(f"Database: {(root / 'state/spamtune.db').stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
