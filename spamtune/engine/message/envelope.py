"""Where a message's header section ends and its body begins."""

import re

from spamtune.engine.message.fields import Field
from spamtune.engine.message.lazy import lazy
from spamtune.engine.message.limits import MAX_HEADER_BYTES, repair, require
from spamtune.errors import Unknown

MAX_NAME_BYTES = 256
MAX_VALUE_BYTES = 8192
MAX_BAD_HEADER_LINES = 3
MAX_BLANK_LINES = 20

_MBOX_SEPARATOR = re.compile(rb"From[ \t\r\f\v](?!:)[^\n]*\n?|From\n")
_LINE = rb"[^\n]*+\n?+"
_FOLDS = rb"(?>(?:[ \t]" + _LINE + rb")*)"
_FOLDED_LINE = re.compile(_LINE + _FOLDS)
_FIELD = re.compile(rb"(?!--)([!-9;-~]++)[ \t]*+:(" + _LINE + _FOLDS + rb")")
_BLANK_LINE = rb"(?:[ \t\r\f\v]*+\n|[ \t\r\f\v]++\Z)"
_BLANK_RUN = re.compile(rb"\n(?>(?:%s){%d})\s*+" % (_BLANK_LINE, MAX_BLANK_LINES + 1))
_BARE_LINE_FEED = re.compile(rb"\n(?<!\r\n)")


class Envelope:
    """A whole message or an attached one, split once."""

    def __init__(self, data: bytes) -> None:
        separator = _MBOX_SEPARATOR.match(data)
        self.mbox_separator = separator[0] if separator else b""
        text = data[len(self.mbox_separator) :] if data else b"\n"
        first_line = text[: text.find(b"\n") + 1]
        is_crlf = first_line.endswith(b"\r\n") or text.endswith(b"\r\n")
        self.line_ending = b"\r\n" if is_crlf else b"\n"
        separators = (b"\n", self.line_ending)
        fields, end = _read_fields(text[: 2 * MAX_HEADER_BYTES], separators)
        require(end, MAX_HEADER_BYTES, "bytes of header")
        self.missing_head_body_separator = not text.startswith(separators, end)
        if not self.missing_head_body_separator:
            end = text.index(b"\n", end) + 1
        self.head, self.pristine_body = text[:end], text[end:]
        if is_crlf:
            self.head = _BARE_LINE_FEED.sub(b"\r\n", self.head)
            if self.missing_head_body_separator:  # the first line of the body was tried as a field
                line, feed, rest = self.pristine_body.partition(b"\n")
                self.pristine_body = _BARE_LINE_FEED.sub(b"\r\n", line + feed) + rest
            fields = [(name, value.replace(b"\r\n", b"\n")) for name, value in fields]
        self.full = self.head + self.pristine_body
        self.fields = [(name[:MAX_NAME_BYTES], value[:MAX_VALUE_BYTES]) for name, value in fields]
        self.truncated_header = self.fields != fields

    @lazy
    def body(self) -> bytes:
        """What MIME parsing reads: plain line feeds, and long runs of blank lines cut short."""
        body = self.pristine_body.replace(self.line_ending, b"\n")
        return repair(_BLANK_RUN, _shorten_blank_run, body)


def _read_fields(text: bytes, separators: tuple[bytes, ...]) -> tuple[list[Field], int]:
    """A few lines that are no field are put up with; one more, or a MIME boundary, is body."""
    fields: list[Field] = []
    at = bad_lines = 0
    while True:
        while field := _FIELD.match(text, at):
            fields.append((field[1], field[2]))
            at = field.end()
        if at == len(text) or text.startswith((*separators, b"--"), at):
            return fields, at
        bad_lines += text[at] not in b" \t"
        if bad_lines > MAX_BAD_HEADER_LINES:
            return fields, at
        line = _FOLDED_LINE.match(text, at)
        assert line
        name, colon, value = line[0].partition(b":")
        if colon and b"\n" in name:
            raise Unknown("the name of a header field runs over several lines")
        if colon:
            fields.append((name.rstrip(b" \t"), value))
        at = line.end()


def _shorten_blank_run(run: re.Match[bytes]) -> bytes:
    """Keeps the run's first line and its last ones."""
    blanks = run[0]
    ends_in_open_line = run.end() == len(run.string) and not blanks.endswith(b"\n")
    _, *last = blanks.rsplit(b"\n", MAX_BLANK_LINES - ends_in_open_line)
    return b"\n".join([blanks[: blanks.index(b"\n", 1)], *last])
