"""The lines that `body` rules see and the chunks that `rawbody` rules see."""

import re
from collections.abc import Iterable, Iterator
from typing import AnyStr

from spamtune.engine.message.charsets import WHITESPACE
from spamtune.engine.message.part import Part

LINE_BYTES = 2048
CHUNK_BYTES = 2048
OVERRUN = 1024  # how far past its size limit a part may run, to end at a line or a word

_WIDE_SPACE = re.compile("[%s]" % re.escape(WHITESPACE.lstrip(" \t\n\r\f\v")))  # noqa: UP031
_PARAGRAPH_BREAK = re.compile(rb"\n\s*\n")
_TO_SPACES = bytes.maketrans(b"\t\n\r\f\v\0", b"     \n")
_SPACES = re.compile(rb"  +")


def body_lines(heading: bytes, texts: Iterable[str | bytes | None], limit: int) -> list[bytes]:
    """A paragraph a line. `texts` has an entry for each leaf: None where it is no text."""
    pieces = [heading] if heading else []
    for text in texts:
        if pieces:
            pieces.append(b"\n")
        if isinstance(text, str):
            text = _truncate(text, limit, ("\n", " ")).encode()
        elif text:
            text = _truncate(text, limit, (b"\n", b" "))
        if text:
            pieces.append(text)
    return split_paragraphs(b"".join(pieces))


def split_paragraphs(text: bytes) -> list[bytes]:
    if not text.isascii():
        text = _WIDE_SPACE.sub(" ", text.decode(errors="surrogateescape")).encode(
            errors="surrogateescape"
        )
    text = _SPACES.sub(b" ", _PARAGRAPH_BREAK.sub(b"\0", text).translate(_TO_SPACES))
    lines = text.splitlines(keepends=True)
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
    chunks: list[bytes] = []
    for part in leaves:
        if part.type.startswith((b"text/", b"message/")) and part.type != b"text/calendar":
            chunks += _chunks(_truncate(part.content, limit, (b"\n", b">", b" ")))
    return chunks


def _chunks(text: bytes) -> Iterator[bytes]:
    at = 0
    while len(text) - at > 2 * CHUNK_BYTES:
        least = at + CHUNK_BYTES
        end = _break_after(text, least, CHUNK_BYTES, (b"\n", b">", b" ")) or least + 1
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
