"""Input past a limit is skipped and counted, under a cap on memory and CPU time."""

import gzip
import json
import subprocess
import sys

import pytest
import zstandard

from spamtune.mail import parsing
from spamtune.model import MESSAGE_BYTES
from tests.support.mail import key, mbox, message, multipart, put

CAPPED = """
import json, resource, sys
from pathlib import Path
from spamtune.evidence.log_lines import read_lines
from spamtune.errors import SpamtuneError
from tests.support.mail import Site
resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
path = Path(sys.argv[1])
"""
TAKE_IN = """
intake = Site(path).take_in(ham=[path / "given"])
print(json.dumps([[mail.key for mail in intake.mail], intake.notes]))
"""
READ_LOG = """
notes = []
try:
    print(json.dumps([[line.path for line in read_lines(path, notes)], notes]))
except SpamtuneError as error:
    print(json.dumps([[], [str(error)]]))
"""
GOOD = message(1)


@pytest.fixture
def capped(request):
    def run(code, path):
        command = [sys.executable, "-c", CAPPED + code, path]
        return json.loads(subprocess.check_output(command, cwd=request.config.rootpath))

    return run


def nested(depth):
    levels = (f"Content-Type: multipart/mixed; boundary={n}x\n\n--{n}x\n" for n in range(depth))
    return b"Subject: Deep\n" + "".join(levels).encode() + b"\ntext\n"


def bomb(start, filler, gigabytes=4):
    """Frames may follow one another, so this is cheap to make."""
    block = zstandard.compress(filler * (10**7 // len(filler)))
    return zstandard.compress(start) + block * 100 * gigabytes


PAST_A_LIMIT = {
    "size": (lambda: message(body="x" * MESSAGE_BYTES), "larger than 40 MB"),
    "lines": (lambda: message(body="\n" * 10**7), "more than 1,000,000 lines"),
    "header lines": (lambda: message(headers="A: b\n" * 2_000_000), "a header of over"),
    "header bytes": (lambda: message(headers=f"A: {'b' * 10**7}\n"), "a header of over"),
    "depth": (lambda: nested(100_000), "nested more than 40 deep"),
    "forwards": (lambda: b"To: a\n" + b"Content-Type: message/rfc822\n\n" * 10**5, "nested"),
    "parts": (lambda: multipart(0, *["\nx"] * 10**5), "more than 2,000 MIME parts"),
    "bomb": (lambda: bomb(message(), b"\0"), "larger than 40 MB"),
    "mbox bomb": (lambda: bomb(mbox([message()]), b"\0"), "expands more than 200 times"),
    "entry bomb": (lambda: bomb(b"", b"From \nA:\nB:\n"), "more entries than real mail"),
}
JUST_HOSTILE = {
    "largest": lambda: message(body="word " * (MESSAGE_BYTES // 5 - 100)),
    "most lines": lambda: message(headers="Received: x\n" * (parsing.HEADER_LINES - 20)),
    "deepest": lambda: nested(parsing.MIME_DEPTH),
    "most parts": lambda: multipart(0, *["\nx"] * (parsing.MIME_PARTS - 1)),
    "open tags": lambda: message(headers="Content-Type: text/html\n", body="<style<a" * 10**6),
    "long address": lambda: message(author="a." * 200_000),
    "tags": lambda: message(subject="[spam 1" * 100_000),
    "quotes": lambda: message(body="\n" + ">" * 10**7 + "\n>From x\n"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit_a_file_is_skipped_and_the_run_goes_on(capped, tmp_path, case):
    make, reason = PAST_A_LIMIT[case]
    path = put(tmp_path / "given/1", make())
    put(tmp_path / "given/2", GOOD)
    keys, notes = capped(TAKE_IN, tmp_path)
    path.unlink()
    assert keys == [key(GOOD)]
    assert reason in notes[-1]


@pytest.mark.parametrize("case", JUST_HOSTILE)
def test_within_the_limits_anything_is_taken(capped, tmp_path, case):
    path = put(tmp_path / "given/1", JUST_HOSTILE[case]())
    keys, notes = capped(TAKE_IN, tmp_path)
    path.unlink()
    assert (len(keys), notes) == (1, [])


def test_an_mbox_goes_on_after_a_huge_message(capped, tmp_path):
    (tmp_path / "given").mkdir()
    with (tmp_path / "given/box").open("wb") as file:
        file.write(mbox([GOOD, message(2)]))
        file.seek(420_000_000)  # a hole
        file.write(b"\n" + mbox([message(3)]))
    keys, notes = capped(TAKE_IN, tmp_path)
    assert keys == [key(GOOD), key(message(3))]
    assert notes == [f"Skipped {tmp_path}/given/box.{len(mbox([GOOD]))}: larger than 40 MB."]


def test_a_log_goes_on_after_a_huge_line(capped, tmp_path):
    line = gzip.compress(b"A," * 5_000_000) * 50
    log = gzip.compress(b". 0 /1 A\n. 0 /2 ") + line + gzip.compress(b"A\n. 0 /3 A\n")
    paths, (note,) = capped(READ_LOG, put(tmp_path / "log.gz", log))
    assert paths == ["/1", "/3"]
    assert "first line 2" in note


@pytest.mark.parametrize("filler", [b"\0", b"\n", b"#\n", b"junk\n"])
def test_a_log_bomb_is_refused(capped, tmp_path, filler):
    paths, (error,) = capped(READ_LOG, put(tmp_path / "log", bomb(b"", filler)))
    assert paths == []
    assert "expands" in error or "not a mass-check log" in error
