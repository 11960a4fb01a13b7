"""The real CRM114 and bogofilter, each with a database that lasts for one round."""

import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from spamtune.errors import SpamtuneError
from spamtune.model.evidence import Floats, Ints, Mask
from spamtune.optimise.satrain import is_finished

# (mail folder, is_spam, train, test) -> the margins of `test`
Program = Callable[[Path, Mask, Ints, Ints], Floats]

BOGOFILTER_CUTOFF = 0.99  # as shipped
LARGEST_MESSAGE = 1_000_000  # Seewald cut mail off here for CRM114

# Reads "label file" lines, and prints for each the odds of spam before any learning.
# The classifier is CRM114's default, the Markovian one over phrases.
_CRM_PROGRAM = r"""-{
    window
    isolate (:line: :mail: :statistics:)
    isolate (:nothing:) //
    learn <microgroom> [:nothing:] (ham.css) /[[:graph:]]+/
    learn <microgroom> [:nothing:] (spam.css) /[[:graph:]]+/
    {
        input <byline> (:line:)
        match [:line:] /^(ham|spam|test) ([0-9]+)$/ (:: :label: :file:)
        input (:mail:) [:*:file:]
        {
            classify <microgroom> [:mail:] (spam.css | ham.css) (:statistics:) /[[:graph:]]+/
        }
        match [:statistics:] /pR: *(-?[0-9.]+)/ (:: :odds:)
        output /:*:odds:\n/
        {
            isolate (:judged:) /:*:label: :*:odds:/
            match [:judged:] /^ham [0-9]|^spam -/
            learn <microgroom> [:mail:] (:*:label:.css) /[[:graph:]]+/
        }
        liaf
    }
}"""


def crm114(folder: Path, is_spam: Mask, train: Ints, test: Ints) -> Floats:
    """Train on errors, in the order given, until there are none (Seewald, section 4.2)."""

    def odds(lines: Iterable[str]) -> Floats:
        return np.array(_run(["crm", _CRM_PROGRAM], lines, folder), dtype=float)

    errors: list[int] = []
    while not is_finished(errors):
        judged = odds(f"{'spam' if is_spam[row] else 'ham'} {row}" for row in train)
        errors.append(int((np.signbit(judged) == is_spam[train]).sum()))
    margins = odds(f"test {row}" for row in test)
    return np.where(np.signbit(margins), np.minimum(margins, -1e-9), margins)  # "-0.0000" is ham


def bogofilter(folder: Path, is_spam: Mask, train: Ints, test: Ints) -> Floats:
    """Train on everything once, with the settings that it ships with."""
    command = ["bogofilter", "--no-config-file", "--bogofilter-dir=.", "-b"]
    _run([*command, "-s"], map(str, train[is_spam[train]]), folder)
    _run([*command, "-n"], map(str, train[~is_spam[train]]), folder)
    lines = _run([*command, "-TT"], map(str, test), folder, last_good_status=2)
    spamicity = dict(line.split() for line in reversed(lines))
    return np.array([float(spamicity.get(str(row), 0)) - BOGOFILTER_CUTOFF for row in test])


@contextmanager
def mail_folder(messages: Sequence[bytes], scratch: Path | None) -> Iterator[Path]:
    """A private directory with a file for each row, where a program also keeps its database."""
    parent = scratch if scratch and scratch.is_dir() else None  # not so on a cluster
    with tempfile.TemporaryDirectory(prefix="spamtune-", dir=parent) as name:
        for row, message in enumerate(messages):
            Path(name, str(row)).write_bytes(message)
        yield Path(name)


def _run(
    command: list[str], lines: Iterable[str], folder: Path, last_good_status: int = 0
) -> list[str]:
    result = subprocess.run(
        command,
        input="".join(f"{line}\n" for line in lines),
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if not 0 <= result.returncode <= last_good_status:
        cause = " ".join(result.stderr.split())[:300] or f"exit status {result.returncode}"
        raise SpamtuneError(f"{command[0]} failed ({cause}); leave it out of --rivals")
    return result.stdout.splitlines()
