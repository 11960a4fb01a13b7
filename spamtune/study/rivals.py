"""Filters that do not tune SpamAssassin's scores, to run beside those that do."""

import email
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from email.message import Message
from email.utils import getaddresses
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from spamtune.errors import SpamtuneError
from spamtune.mail.parsing import without_markup
from spamtune.optimise.linear import is_finished
from spamtune.scoring.bayes import BayesMethod, probabilities
from spamtune.scoring.matrix import BayesCounts, Floats, Ints, Mask

# --- The real CRM114 and bogofilter, each with a database that lasts for one round.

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


# --- A reimplementation of SpamBayes's method, whose own package does not run on Python 3.
# The probabilities and their combination have SpamBayes's default constants. The tokens follow its
# main ideas, not every detail.

CUTOFF = 0.5  # Seewald's, in place of the shipped band of doubt from 0.2 to 0.9

_METHOD = BayesMethod(prior=0.5, prior_strength=0.45, weakest_token=0.1, from_class_shares=False)
_SHORTEST_WORD = 3
_LONGEST_WORD = 12
_ADDRESS_FIELDS = ("from", "to", "cc", "sender", "reply-to")
_COUNTED_FIELDS = (
    *_ADDRESS_FIELDS,
    *("date", "errors-to", "importance", "in-reply-to", "message-id", "mime-version"),
    *("organization", "received", "return-path", "subject", "user-agent", "x-complaints-to"),
)
_URL = re.compile(r"\b(https?|ftp)://([^\s<>\"']+)")
_URL_PIECE = re.compile(r"[^/;?:@&=+,$.]+")
_SUBJECT_PIECE = re.compile(r"[\w$.%]+|[^\w\s]+")


def judge(words: csr_array, is_spam: Mask, train: Ints, test: Ints) -> Floats:
    """Learn all of `train` once, and give the spam probability of each of `test`."""
    nothing = np.zeros(words.shape[1], dtype=np.int64)
    nobody = np.zeros(len(is_spam), dtype=bool)
    learned = np.isin(np.arange(len(is_spam)), train)
    counts = BayesCounts(words, nothing, nothing, 0, 0, learned, nobody, needs_teaching=False)
    return probabilities(counts, is_spam, rows=test, method=_METHOD)


def word_matrix(messages_tokens: Iterable[set[str]]) -> csr_array:
    """Messages x tokens, 1 where the message has the token."""
    vocabulary: dict[str, int] = {}
    rows = [
        np.array([vocabulary.setdefault(token, len(vocabulary)) for token in tokens], np.int32)
        for tokens in messages_tokens
    ]
    columns = np.concatenate(rows)
    starts = np.cumsum([0, *map(len, rows)])
    shape = (len(rows), len(vocabulary))
    return csr_array((np.ones(len(columns), np.int8), columns, starts), shape=shape)


def spambayes_tokens(data: bytes) -> set[str]:
    try:
        message = email.message_from_string(data.decode("latin-1"))
        return {*_header_tokens(message), *_body_tokens(message)}
    except RecursionError:
        return {"nested too deeply"}


def _header_tokens(message: Message) -> Iterator[str]:
    for name in _COUNTED_FIELDS:
        yield f"header:{name}:{len(message.get_all(name, []))}"
    for piece in _SUBJECT_PIECE.findall(message.get("subject", "")):
        yield f"subject:{piece}"
    for name in _ADDRESS_FIELDS:
        for person, address in getaddresses(message.get_all(name, [])):
            yield f"{name}:name:{person.lower()}"
            yield from (f"{name}:addr:{half}" for half in address.lower().split("@"))
    yield "x-mailer:" + " ".join(message.get("x-mailer", "none").lower().split())
    yield "message-id:@" + message.get("message-id", "").partition("@")[2].strip("> ")


def _body_tokens(message: Message) -> Iterator[str]:
    for part in message.walk():
        yield f"content-type:{part.get_content_type()}"
        payload = part.get_payload(decode=True)
        if part.get_content_maintype() != "text" or not isinstance(payload, bytes):
            continue
        text = payload.decode("latin-1").lower()
        for scheme, rest in _URL.findall(text):
            yield f"proto:{scheme}"
            yield from (f"url:{piece}" for piece in _URL_PIECE.findall(rest))
        text = without_markup(_URL.sub(" ", text).encode()).decode().replace("&nbsp;", " ")
        yield from _word_tokens(set(text.split()))


def _word_tokens(words: Iterable[str]) -> Iterator[str]:
    for word in words:
        if len(word) < _SHORTEST_WORD:
            continue
        if len(word) <= _LONGEST_WORD:
            yield word
        elif len(word) < 40 and word.count("@") == 1:
            name, domain = word.split("@")
            yield from (f"email name:{name}", f"email addr:{domain}")
        else:
            yield f"skip:{word[0]} {len(word) // 10 * 10}"
