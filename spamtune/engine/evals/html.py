"""The HTMLEval plug-in: tests on the markup. Each holds if any HTML part passes it."""

import operator
import re
from collections.abc import Callable, Iterable

from spamtune.engine.evals._common import header, never, simple
from spamtune.engine.message import Message
from spamtune.engine.message.characters import Text, from_utf8
from spamtune.engine.message.html import MEASURES, Document
from spamtune.engine.patterns import compile_bare
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.errors import Unknown

_COMPARISON = re.compile(rb" *(<=?|>=?|[!=]=) *([-+]?(?:0|[1-9]\d*)) *")
_OPERATORS = {
    b"<": operator.lt,
    b"<=": operator.le,
    b">": operator.gt,
    b">=": operator.ge,
    b"==": operator.eq,
    b"!=": operator.ne,
}
_GATHERED = {b"anchor": "anchors", b"comment": "comments", b"script": "scripts", b"title": "titles"}


def _any_part(test: Callable[[Document], object]) -> Check:
    return lambda message: any(map(test, message.html))


def _comparison(expression: bytes) -> Callable[[float], bool]:
    if not (parsed := _COMPARISON.fullmatch(expression)):
        raise Unknown("its comparison is not an operator and a whole number")
    compare, bound = _OPERATORS[parsed[1]], int(parsed[2])
    return lambda value: compare(value, bound)


def _measured(measure: bytes, test: Callable[[float], object]) -> Check:
    name = measure.decode()
    if name not in MEASURES:
        raise Unknown(f"it tests the HTML measure {name}")
    return _any_part(lambda part: name in part.measures and test(part.measures[name]))


def _texts(part: Document, kind: bytes) -> Iterable[Text]:
    return (from_utf8(bytes(text)) for text in getattr(part, _GATHERED[kind]))


@eval_function("HTMLEval")
def html_tag_balance(rule: EvalRule, tag: bytes, expression: bytes) -> Check:
    test = _comparison(expression)
    if not tag.isalnum():
        return never
    return _any_part(lambda part: tag in part.inside and test(part.inside[tag]))


@eval_function("HTMLEval")
def html_tag_exists(rule: EvalRule, tag: bytes) -> Check:
    return _any_part(lambda part: tag in part.inside)


@eval_function("HTMLEval")
def html_image_only(rule: EvalRule, least: bytes, most: bytes) -> Check:
    low, high = float(least), float(most)
    return _any_part(lambda part: b"img" in part.inside and low < part.length <= high)


@eval_function("HTMLEval")
def html_image_ratio(rule: EvalRule, least: bytes, most: bytes) -> Check:
    low, high = float(least), float(most)
    return _any_part(
        lambda part: (
            part.image_area and low < part.measures["non_space_len"] / part.image_area <= high
        )
    )


@eval_function("HTMLEval")
def html_test(rule: EvalRule, measure: bytes) -> Check:
    return _measured(measure, bool)


@eval_function("HTMLEval")
def html_eval(rule: EvalRule, measure: bytes, expression: bytes) -> Check:
    if measure.endswith(b"ratio"):
        raise Unknown("it compares a fraction with html_eval")
    return _measured(measure, _comparison(expression))


@eval_function("HTMLEval")
def html_range(rule: EvalRule, measure: bytes, least: bytes, most: bytes = b"inf") -> Check:
    low, high = float(least), float(most)
    return _measured(measure, lambda value: low < value <= high)


@eval_function("HTMLEval")
def html_text_match(rule: EvalRule, kind: bytes, source: bytes) -> Check:
    if kind not in _GATHERED:
        raise Unknown("it matches an unusual kind of HTML text")
    matches = compile_bare(source).matches
    return _any_part(lambda part: any(map(matches, _texts(part, kind))))


@eval_function("HTMLEval")
def html_title_subject_ratio(rule: EvalRule, ratio: bytes) -> Check:
    least = float(ratio)

    def check(message: Message) -> bool:
        titles = [len(title) for part in message.html for title in _texts(part, b"title")]
        subject = header(message, "Subject") if titles else b""
        return bool(subject) and max(titles) / len(subject) > least

    return check


@simple("HTMLEval")
def html_charset_faraway(message: Message) -> bool:
    """SpamAssassin 4.0.1 never hands this function the character sets of `meta` elements."""
    return False
