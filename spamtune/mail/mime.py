"""Just enough MIME to bound a message's structure and find its text and attachments."""

import binascii
import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from spamtune.mail.header import parameter, split_message, value
from spamtune.mail.limits import HEADER_BYTES, MIME_DEPTH, MIME_PARTS, Unusable

_NOT_BASE64 = re.compile(rb"[^A-Za-z0-9+/]+")


class Part(NamedTuple):
    kind: bytes  # such as text/plain
    header: bytes
    body: memoryview

    def decoded(self, most: int | None = None) -> bytes:
        """The content, from at most so many bytes of the body."""
        body = bytes(self.body[:most])
        encoding = value(self.header, b"Content-Transfer-Encoding").lower()
        if encoding == b"base64":
            letters = _NOT_BASE64.sub(b"", body)
            return binascii.a2b_base64(letters[: len(letters) - (len(letters) % 4 == 1)] + b"==")
        return binascii.a2b_qp(body) if encoding == b"quoted-printable" else body


def parts(data: bytes, *, enter_messages: bool = True) -> list[Part]:
    """The leaves of a message, in order. Raises Unusable past the limits on depth and number."""
    leaves = []
    pending = [(0, len(data), 0)]
    boundaries = count(1)
    while pending:
        start, end, depth = pending.pop()
        if depth > MIME_DEPTH:
            raise Unusable(f"MIME parts nested more than {MIME_DEPTH} deep")
        header = _header_at(data, start, end)
        start = min(start + len(header) + 1, end)
        content_type = value(header, b"Content-Type")
        kind = content_type.partition(b";")[0].strip().lower() or b"text/plain"
        inner = []
        if kind.startswith(b"multipart/") and (boundary := parameter(content_type, b"boundary")):
            inner = list(_spans(data, start, end, boundary, boundaries))
        elif kind == b"message/rfc822" and enter_messages:
            inner = [(start, end)]
        if inner:
            pending += [(*span, depth + 1) for span in reversed(inner)]
        else:
            leaves.append(Part(kind, header, memoryview(data)[start:end]))
    return leaves


def attached_messages(data: bytes) -> list[bytes]:
    """The messages that were forwarded as attachments."""
    return [part.decoded() for part in parts(data, enter_messages=False) if _is_message(part)]


def _is_message(part: Part) -> bool:
    names = (
        parameter(value(part.header, b"Content-Type"), b"name"),
        parameter(value(part.header, b"Content-Disposition"), b"filename"),
    )
    return part.kind in (b"message/rfc822", b"message/global") or any(
        name.lower().endswith((b".eml", b".msg")) for name in names
    )


def _header_at(data: bytes, start: int, end: int) -> bytes:
    end = min(end, start + HEADER_BYTES)
    blank_line = data.find(b"\n\n", start, end)
    return split_message(data[start : end if blank_line < 0 else blank_line + 2])[0]


def _spans(
    data: bytes, start: int, end: int, boundary: bytes, counter: Iterator[int]
) -> Iterator[tuple[int, int]]:
    delimiter = b"\n--" + boundary
    opened = None
    position = start - 1
    while (found := data.find(delimiter, position, end)) >= 0:
        if next(counter) > MIME_PARTS:
            raise Unusable(f"more than {MIME_PARTS:,} MIME parts or boundary lines")
        position = data.find(b"\n", found + 1, end)
        position = end if position < 0 else position
        rest = data[found + len(delimiter) : position].rstrip()
        if rest not in (b"", b"--"):
            continue
        if opened is not None:
            yield opened, max(found, opened)
        if rest:
            return
        opened = min(position + 1, end)
    if opened is not None:
        yield opened, end
