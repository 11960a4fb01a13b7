"""The MIME tree, and the flaws met on the way through it."""

import re
from collections import deque
from collections.abc import Iterator

from spamtune.engine.message.envelope import Envelope
from spamtune.engine.message.fields import Field
from spamtune.engine.message.limits import MAX_HEADER_BYTES, MAX_NESTED_BYTES, MAX_PARTS, require
from spamtune.engine.message.part import Part

MAX_DEPTH = 20
MAX_CHILDREN = 1000
MAX_LINE_BYTES = 2048

_ATTACHED_MESSAGES = (b"message/rfc822", b"message/global")
_FIELD = re.compile(rb"([!-9;-~]++[ \t]*+):([^\n]*+\n(?>(?:[ \t][^\n]*+\n)*))")
_STRICT_FIELD = re.compile(rb"[!-9;-~]+:")
_DELIMITER_END = re.compile(rb"(--)?[ \t\r\f\v]*+(?:\n|\Z)")
_LONG_LINE = re.compile(rb"\n([^\n]{%d,}+)(?=(\n?))" % MAX_LINE_BYTES)


class Tree:
    def __init__(self, envelope: Envelope) -> None:
        self.missing_mime_headers = False
        self.missing_mime_head_body_separator = False
        self.mime_epilogue_exists = False
        self.boundary_state: dict[bytes, int] = {}  # 0 for a boundary that opened and closed
        self._parts = self._header_bytes = self._nested_bytes = 0
        fields = [field for field in envelope.fields if not field[0].lower().startswith(b"x-spam-")]
        self.root = _top_part(fields, envelope.body)  # a scan begins by dropping old verdicts
        waiting = deque([(self.root, MAX_DEPTH)])
        while waiting:
            part, depth_left = waiting.popleft()
            self._expand(part, may_nest=depth_left > 0)
            waiting.extend((child, depth_left - 1) for child in part.children)

    def _expand(self, part: Part, *, may_nest: bool) -> None:
        if part.type.startswith(b"multipart/"):
            if part.boundary is None:
                part.type = b"text/plain"
            elif may_nest:
                part.is_leaf = False
                self._split(part, part.boundary)
        elif part.type in _ATTACHED_MESSAGES and may_nest and part.content:
            part.is_leaf = False
            attached = Envelope(part.content)
            self._count(len(attached.head), len(attached.full))
            part.children.append(_top_part(attached.fields, attached.body))

    def _split(self, parent: Part, boundary: bytes) -> None:
        body = parent.raw
        at = next((end for _, end, closes in _delimiters(body, boundary, 0) if not closes), 0)
        if at:
            self.boundary_state[boundary] = 1
            self._expect_field(body, at)
        for start, end, closes in _delimiters(body, boundary, at):
            self._add_child(parent, body[at:start], b"")
            at = end
            if closes:
                self.boundary_state[boundary] = self.boundary_state.get(boundary, 0) - 1
                self.mime_epilogue_exists |= bool(body[at:].strip(b". \t\n\r\f\v"))
                return
            self._expect_field(body, at)
            if len(parent.children) == MAX_CHILDREN:
                return
        if at < len(body):
            last_line = max(at, body.rfind(b"\n", at, -1) + 1)
            self._add_child(parent, body[at:last_line], body[last_line:])

    def _count(self, header_bytes: int, size: int) -> None:
        self._parts += 1
        self._header_bytes += header_bytes
        self._nested_bytes += size
        require(self._parts, MAX_PARTS, "parts")
        require(self._header_bytes, MAX_HEADER_BYTES, "bytes of MIME headers")
        require(self._nested_bytes, MAX_NESTED_BYTES, "bytes in its nested parts")

    def _expect_field(self, body: bytes, at: int) -> None:
        self.missing_mime_headers |= at < len(body) and not _STRICT_FIELD.match(body, at)

    def _read_fields(self, text: bytes) -> tuple[list[Field], int]:
        fields: list[Field] = []
        at = 0
        while field := _FIELD.match(text, at, 2 * MAX_HEADER_BYTES):
            fields.append((field[1], field[2].lstrip()))
            at = field.end()
        if _STRICT_FIELD.match(text, at) and len(text) > 2 * MAX_HEADER_BYTES:
            self._count(len(text), 0)  # one line runs past the limit
        if at == len(text):
            del fields[-1:]  # a field counts once a line of the same part follows it
        elif text.startswith((b"\n", b"\r\n"), at):
            at = text.index(b"\n", at) + 1
        else:
            self.missing_mime_head_body_separator = True
        return fields, at

    def _add_child(self, parent: Part, text: bytes, last_line: bytes) -> None:
        """`last_line` stands where the closing delimiter should be. It is always body."""
        fields, at = self._read_fields(text)
        self._count(at, len(text))
        body = _LONG_LINE.sub(_break_line, b"\n" + text[at:] + last_line)[1:]
        child = Part(fields, body if last_line else body.removesuffix(b"\n"))
        if child.boundary in (None, b"0"):
            child.boundary = parent.boundary
        if parent.type == b"multipart/digest" and not child.content_type.is_declared:
            child.type = b"message/rfc822"
        parent.children.append(child)


def walk(part: Part) -> Iterator[Part]:
    yield part
    for child in part.children:
        yield from walk(child)


def _top_part(fields: list[Field], body: bytes) -> Part:
    """A blank line is put before a preamble, lest it be taken for the header of a first part."""
    part = Part(fields, body)
    if part.type.startswith(b"multipart/"):
        line, _, rest = part.raw.partition(b"\n")
        if rest and line.strip() and not (part.boundary and line.startswith(b"--" + part.boundary)):
            part.raw = b"\n" + part.raw
    return part


def _delimiters(body: bytes, boundary: bytes, at: int) -> Iterator[tuple[int, int, bool]]:
    """Each delimiter line from the line at `at` on: its start, its end and whether it closes."""
    dashes = b"--" + boundary
    while at < len(body):
        if body.startswith(dashes, at) and (rest := _DELIMITER_END.match(body, at + len(dashes))):
            yield at, rest.end(), bool(rest[1])
        at = body.find(b"\n" + dashes, at) + 1 or len(body)


def _break_line(match: re.Match[bytes]) -> bytes:
    line = match[1]  # its newline counts towards the length, but the next match needs it
    starts = range(0, len(line) + len(match[2]), MAX_LINE_BYTES)
    return b"".join(b"\n" + line[start : start + MAX_LINE_BYTES] for start in starts)
