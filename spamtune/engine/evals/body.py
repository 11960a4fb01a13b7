"""The BodyEval plug-in: the shape of the text."""

import math
import re
from collections import Counter
from typing import NamedTuple

from spamtune.engine.evals._common import bounds
from spamtune.engine.message import Message, Part
from spamtune.engine.message.characters import Text, widen
from spamtune.engine.message.tree import walk
from spamtune.engine.registry import Check, EvalRule, eval_function

_MEETING_REQUEST = [b"multipart/alternative", b"text/html", b"text/calendar"]
_WORD_CHARACTER = re.compile(r"\w")
_ASCII_WORD_CHARACTER = re.compile(r"\w", re.A)
_SIGNATURE_MARK = re.compile(rb"^-- ?\r?$", re.M)
_SHORTEST_SIGNATURE = 5


class _Alternatives(NamedTuple):
    difference: float  # the largest percentage of HTML words that the plain text lacks
    html_words: int  # distinct, in the last alternative that has any
    text_words: int


def _words(text: Text) -> Counter[str]:
    if isinstance(text, str):
        return Counter(text.split())
    return Counter(widen(b" ".join(text.split())).split(" "))


def _count_words(parts: list[Part]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for part in parts:
        text = part.rendered or b""
        has_letter = (_WORD_CHARACTER if isinstance(text, str) else _ASCII_WORD_CHARACTER).search
        counts.update({word: n for word, n in _words(text).items() if has_letter(word)})
        if not counts and part.html and b"img" in part.html.inside:
            counts[""] = 1  # a picture stands in for the words
    return counts


def _alternatives(message: Message) -> _Alternatives:
    result = _Alternatives(0, 0, 0)
    if [part.type for part in message.parts] == _MEETING_REQUEST:
        return result
    for alternative in message.parts:
        if alternative.type == b"multipart/alternative":
            texts = [part for part in walk(alternative) if part.type.startswith(b"text/")]
            if html := _count_words([part for part in texts if part.html]):
                plain = _count_words([part for part in texts if not part.html])
                missing = sum(count > plain.get(word, 0) for word, count in html.items())
                difference = max(result.difference, missing / len(html) * 100)
                result = _Alternatives(difference, len(html), len(plain))
    return result


def _above(least: bytes, most: bytes) -> tuple[float, float]:
    """An open lower bound, where 0 means none."""
    low, high = bounds(least, most)
    return low or -math.inf, high


@eval_function("BodyEval")
def multipart_alternative_difference(rule: EvalRule, least: bytes, most: bytes) -> Check:
    low, high = _above(least, most)
    return lambda message: low < message.derived(_alternatives).difference <= high


@eval_function("BodyEval")
def multipart_alternative_difference_count(rule: EvalRule, ratio: bytes, html: bytes) -> Check:
    least_ratio, least_html = float(ratio), max(float(html), 0)

    def check(message: Message) -> bool:
        _, html_words, text_words = message.derived(_alternatives)
        return html_words > least_html and text_words / html_words > least_ratio

    return check


@eval_function("BodyEval")
def tvd_vertical_words(rule: EvalRule, least: bytes, most: bytes) -> Check:
    """The most spaces that a line has for each hundred other bytes."""
    low, high = float(least), math.inf if float(most) >= 100 else float(most)

    def check(message: Message) -> bool:
        airiest = -1
        for line in message.text_for(rule.kind):
            if len(line) > 5:
                spaces = line.count(b" ")
                airiest = max(airiest, min(100, 100 * spaces // max(len(line) - spaces, 1)))
                if airiest >= high:
                    return False
        return airiest >= low

    return check


def _first_plain_part(message: Message) -> Part | None:
    return next((part for part in message.leaves if part.type == b"text/plain"), None)


@eval_function("BodyEval")
def check_body_length(rule: EvalRule, most: bytes) -> Check:
    high = float(most)
    return lambda message: len(message.pristine_body) <= high


def _signed_lengths(message: Message) -> dict[str, float]:
    """The first plain text, divided at its last signature mark."""
    if not (part := _first_plain_part(message)):
        return {}
    text = part.content
    body, signature = len(text), 0
    for mark in _SIGNATURE_MARK.finditer(text):
        if len(text) - mark.end() >= _SHORTEST_SIGNATURE:
            body, signature = mark.start(), len(text) - mark.end()
    ratio = body / signature if signature else 100
    return {"body_length": body, "sig_length": signature, "body_sig_ratio": ratio}


def _register_plain_text(measure: str) -> None:
    @eval_function("BodyEval", f"plaintext_{measure}")
    def bind(rule: EvalRule, least: bytes, most: bytes = b"undef") -> Check:
        low, high = bounds(least, most)
        return lambda message: (
            low <= message.derived(_signed_lengths).get(measure, math.nan) <= high
        )


for _measure in ("body_length", "sig_length", "body_sig_ratio"):
    _register_plain_text(_measure)
