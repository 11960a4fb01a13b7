"""Header text read word by word."""

from typing import NamedTuple

MONTHS = b"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
WEEKDAYS = b"Mon Tue Wed Thu Fri Sat Sun".split()
OUTLOOK_ID = b"000000000000$00000000$00000000"  # the outline of its Message-ID before the `@`

_HEX_TO_ZERO = bytes.maketrans(b"123456789abcdef", b"0" * 15)


class Clause(NamedTuple):
    word: bytes  # the first after the keyword
    rest: bytes  # up to the next use of the keyword


def clauses(text: bytes, keyword: bytes) -> list[Clause]:
    """What follows each use of a keyword, also as the end of a word such as `envelope-from`."""
    return [Clause(*piece.partition(b" ")[::2]) for piece in text.split(keyword + b" ")[1:]]


def between(text: bytes, start: bytes, end: bytes) -> bytes:
    """The middle of a text that begins and ends so, and otherwise nothing."""
    fits = text.startswith(start) and text.endswith(end)
    return text[len(start) : len(text) - len(end)] if fits else b""


def digit_counts(word: bytes, separator: bytes) -> tuple[int, ...]:
    """(1, 2, 2) for `9:05:00`, and nothing unless every part is a number."""
    parts = word.split(separator)
    return tuple(map(len, parts)) if all(map(bytes.isdigit, parts)) else ()


def hex_outline(text: bytes) -> bytes:
    """With a zero for each hexadecimal digit in lower case."""
    return text.translate(_HEX_TO_ZERO)
