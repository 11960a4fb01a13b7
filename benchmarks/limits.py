"""The time and memory that the worst shapes of one message cost `spamtune scan`.

    python -m benchmarks.limits [--engines native,spamassassin,auto] [--timeout S] [SHAPE]...

Each shape is scanned among ordinary mail, with the installed rules. The peer is that mail alone.
Memory is the peak of the largest single process. It fails if one passes 1 GB, or if the shape adds
more CPU time than `scan.timeout` and a restart of each engine.
"""

import argparse
import base64
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from spamtune.mail.parsing import MESSAGE_LINES

MB = 10**6
MOST_MEMORY = 10**9
ORDINARY = 14  # enough for `auto` to use the native engine
HTML = b"Content-Type: text/html\n"


def filled(piece: bytes, megabytes: float) -> bytes:
    return piece * int(megabytes * MB / len(piece))


def words(count: int) -> bytes:
    return b"".join(b"w%x%b" % (n * 7919, b" " if n % 9 else b"\n") for n in range(count))


SHAPES: dict[str, Callable[[], tuple[bytes, bytes]]] = {
    "html-38": lambda: (HTML, filled(b'<p><a href="http://a.example/">some <b>text</b></a>\n', 38)),
    "tags-38": lambda: (HTML, filled(b"<b>x" * 20 + b"\n", 38)),
    "blank-10": lambda: (b"", filled(b"\n", 10)),
    "blank-39": lambda: (b"", filled(b"\n", 39)),
    "most-lines": lambda: (b"", b"a\n\n" * (MESSAGE_LINES // 2 - 1)),
    "encoded-blank": lambda: (
        b"Content-Transfer-Encoding: base64\n",
        base64.encodebytes(filled(b"\n", 28)),
    ),
    "one-line": lambda: (b"", filled(b"a ", 39)),
    "words": lambda: (b"", words(3_500_000)),
    "attachment": lambda: (
        b"Content-Type: application/zip\nContent-Transfer-Encoding: base64\n",
        base64.encodebytes(random.Random(0).randbytes(28 * MB)),
    ),
}


def message(number: int, fields: bytes, body: bytes) -> bytes:
    return b"From: a@example.org\nTo: b@example.org\nSubject: %d\n%b\n%b" % (number, fields, body)


def scan(root: Path, engine: str, timeout: float) -> tuple[float, int, dict]:
    """CPU seconds of all the processes, the largest one's bytes, and the command's answer."""
    with tempfile.TemporaryDirectory() as state, tempfile.TemporaryFile() as answer:
        config = Path(state, "config.yaml")
        config.write_text(json.dumps({"scan": {"timeout": timeout, "engine": engine, "jobs": 1}}))
        line = [sys.executable, "-m", "spamtune", "scan", "--json", f"--config={config}"]
        line += [f"--state-dir={state}", f"--ham={root}"]
        process = subprocess.Popen(line, stdout=answer, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        answer.seek(0)
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, json.load(answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=", ".join(SHAPES))
    parser.add_argument("--engines", default="native,spamassassin,auto")
    parser.add_argument("--timeout", type=float, default=4)
    options = parser.parse_args()
    print("| Engine | Shape | Added CPU, s | Peak, MB | Result |\n| --- | --- | --- | --- | --- |")
    is_within = True
    for engine in options.engines.split(","):
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            for number in range(1, ORDINARY + 1):
                (root / str(number)).write_bytes(message(number, b"", words(50 + number)))
            usual, memory, _ = scan(root, engine, options.timeout)
            print(f"| {engine} | none: {usual:.1f} s in all | | {memory / MB:.0f} | |", flush=True)
            for shape in options.shapes or SHAPES:
                (root / "0").write_bytes(message(0, *SHAPES[shape]()))
                seconds, memory, answer = scan(root, engine, options.timeout)
                result = answer.get("error") or "; ".join(f["reason"] for f in answer["failed"])
                if not result:
                    result = "scanned" if answer["scanned"] > ORDINARY else "past a limit"
                row = f"{seconds - usual:.1f} | {memory / MB:.0f} | {result}"
                print(f"| {engine} | {shape} | {row} |", flush=True)
                is_within &= "error" not in answer and memory <= MOST_MEMORY
                is_within &= seconds - usual <= options.timeout + usual
    sys.exit(not is_within)


if __name__ == "__main__":
    main()
