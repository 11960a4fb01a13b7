"""The lines that `body` rules see and the chunks that `rawbody` rules see."""

import re
from collections.abc import Iterable, Iterator
from typing import AnyStr

from spamtune.engine.message.characters import WIDE_SPACE, Text, widen
from spamtune.engine.message.limits import MAX_TEXT_BYTES, require
from spamtune.engine.message.part import Part

LINE_BYTES = 2048
CHUNK_BYTES = 2048
OVERRUN = 1024  # how far past its size limit a part may run, to end at a line or a word

_PARAGRAPH_BREAK = re.compile(rb"\n\s*\n")
_TO_SPACES = bytes.maketrans(b"\t\n\r\f\v\0", b"     \n")
_SPACES = re.compile(rb"  +")
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


def body_lines(texts: Iterable[Text | None], limit: int) -> list[bytes]:
    """A paragraph a line. `texts` has an entry for each leaf: None where it is no text."""
    pieces: list[Text] = []
    is_started = False
    for text in texts:
        if is_started:
            pieces.append(b"\n")
        if isinstance(text, str):
            pieces.append(_truncate(text, limit, ("\n", " ")))
        elif text:
            pieces.append(_truncate(text, limit, (b"\n", b" ")))
        is_started = is_started or bool(text)
    require(sum(map(len, pieces)), MAX_TEXT_BYTES, "bytes of text for body rules")
    body = _PARAGRAPH_BREAK.sub(b"\0", _join(pieces)).translate(_TO_SPACES)
    return split_lines(_SPACES.sub(b" ", body))


def _join(pieces: list[Text]) -> bytes:
    """One part in characters makes UTF-8 of them all; else `&copy;` stays a Latin-1 byte."""
    octets = [piece for piece in pieces if isinstance(piece, bytes)]
    if len(octets) == len(pieces):
        return b"".join(octets)
    return WIDE_SPACE.sub(" ", "".join(map(widen, pieces))).encode()


def split_lines(text: bytes) -> list[bytes]:
    lines = _LINE.findall(text) if b"\r" in text else text.splitlines(keepends=True)
    if len(text) > LINE_BYTES and max(map(len, lines)) > LINE_BYTES:
        return [piece for line in lines for piece in _short_lines(line)]
    return lines


def _short_lines(line: bytes) -> Iterator[bytes]:
    at = 0
    while len(line) - at > LINE_BYTES:
        end = line.rfind(b" ", at, at + LINE_BYTES + 1) + 1 or at + LINE_BYTES
        yield line[at:end]
        at = end
    yield line[at:]


def rawbody_chunks(leaves: list[Part], limit: int) -> list[bytes]:
    found: list[bytes] = []
    for part in leaves:
        if part.shown_as.startswith((b"text/", b"message/")) and part.type != b"text/calendar":
            found += chunks(_truncate(part.content, limit, (b"\n", b">", b" ")))
    return found


def chunks(text: bytes) -> Iterator[bytes]:
    at = 0
    while len(text) - at > 2 * CHUNK_BYTES:
        least = at + CHUNK_BYTES
        end = _break_after(text, least, CHUNK_BYTES - 1, (b"\n", b">", b" ")) or least + 1
        yield text[at:end]
        at = end
    yield text[at:]


def _truncate(text: AnyStr, limit: int, breaks: tuple[AnyStr, ...]) -> AnyStr:
    if not 0 < limit < len(text):
        return text
    return text[: _break_after(text, limit, OVERRUN, breaks) or limit]


def _break_after(text: AnyStr, at: int, reach: int, breaks: tuple[AnyStr, ...]) -> int:
    """The position behind the best kind of break that is within reach, or 0."""
    return next(filter(None, (text.find(mark, at, at + reach + 1) + 1 for mark in breaks)), 0)
