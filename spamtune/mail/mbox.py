"""Split an mbox of any size, in any of its dialects, holding one message at a time."""

import re
from collections.abc import Iterator

from spamtune.mail.header import FIELD_START
from spamtune.model.intake import MESSAGE_BYTES

# Writers differ in the `From ` line, and some leave body lines like it unquoted. So it must hold
# a time or at most one word, and a header must follow.
_SEPARATOR = re.compile(
    rb"\nFrom (?:(?=[^\n]{0,300}\d:\d\d)[^\n]{1,400}+|\S{0,200}+ ?\r?)\n"
    rb"(?:>From [^\n]{0,400}+\n)?%b[^\n]{0,2000}+\n(?:[ \t]|%b)" % (FIELD_START, FIELD_START)
)
_LOOKAHEAD = 4096  # more than a separator can span
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CONTENT_LENGTH = re.compile(rb"\nContent-Length:[ \t]*(\d{1,9})\s", re.IGNORECASE)
_AFTER_A_BODY = re.compile(rb"(?:\r?\n){0,2}(?:\Z|(?<=\n)(?=From ))")
_QUOTED_FROM = re.compile(rb"\n>(>*From )")


def split(chunks: Iterator[bytes], offset: int = 0) -> Iterator[tuple[int, bytes | None]]:
    """Each entry's offset and bytes, `From ` line included; None for one that is too large."""
    window = _Window(chunks)
    while window.fill(1):
        end, dropped = window.next_separator()
        if not dropped:
            end = window.end_by_content_length(end)
        yield offset, None if dropped else bytes(window.data[:end])
        del window.data[:end]
        offset += dropped + end


def message_in(entry: bytes) -> bytes:
    """An entry without the blank line and the quoting that the mbox added."""
    if entry.endswith((b"\n\n", b"\n\r\n")):
        entry = entry[:-1].removesuffix(b"\r")
    # One bare `From ` shows a writer that quotes nothing, so that `>From ` is the author's.
    return entry if b"\nFrom " in entry else _QUOTED_FROM.sub(rb"\n\1", entry)


class _Window:
    """The unread part of the stream, from the start of an entry."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks = chunks
        self.data = bytearray()

    def fill(self, size: int) -> bool:
        while len(self.data) < size:
            chunk = next(self.chunks, None)
            if chunk is None:
                return False
            self.data += chunk
        return True

    def next_separator(self) -> tuple[int, int]:
        """Where the next entry starts, and how many bytes were dropped on the way for size."""
        searched = dropped = 0
        while not (found := _SEPARATOR.search(self.data, searched)):
            searched = max(len(self.data) - _LOOKAHEAD, 0)
            if dropped or searched > MESSAGE_BYTES:
                del self.data[:searched]
                dropped, searched = dropped + searched, 0
            if not self.fill(len(self.data) + 1):
                return len(self.data), dropped
        return found.start() + 1, dropped

    def end_by_content_length(self, end: int) -> int:
        """A later end, if Content-Length reaches past `end` to exactly the start of an entry."""
        blank_line = _BLANK_LINE.search(self.data, 0, end)
        length = blank_line and _CONTENT_LENGTH.search(self.data, 0, blank_line.end())
        if not (blank_line and length):
            return end
        stated = blank_line.end() + int(length[1])
        if not end < stated <= MESSAGE_BYTES:
            return end
        self.fill(stated + _LOOKAHEAD)
        gap = _AFTER_A_BODY.match(self.data, stated) if stated <= len(self.data) else None
        return gap.end() if gap else end
