"""A reimplementation of SpamBayes's method, whose own package does not run on Python 3.

The probabilities and their combination have SpamBayes's default constants. The tokens follow its
main ideas, not every detail.
"""

import email
import re
from collections.abc import Iterable, Iterator
from email.message import Message
from email.utils import getaddresses

import numpy as np
from scipy.sparse import csr_array

from spamtune.model.evidence import BayesCounts, Floats, Ints, Mask
from spamtune.verdict.bayes import BayesMethod, probabilities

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
_MARKUP = re.compile(r"<(?![\s<>])[^<>]{0,256}>")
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


def tokens(data: bytes) -> set[str]:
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
        text = _MARKUP.sub(" ", _URL.sub(" ", text)).replace("&nbsp;", " ")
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
