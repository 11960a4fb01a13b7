"""Find fields in a message's header without altering a byte. Lines end in LF.

The standard library's parser is many times slower, and drops all after a malformed line.
"""

import re
from functools import cache

FIELD_START = rb"[!-9;-~]{1,200}[ \t]*:"
REST_OF_FIELD = rb"[^\n]*+(?>(?:\n[ \t][^\n]*+)*)"


def split_message(data: bytes) -> tuple[bytes, bytes]:
    """The header with its last line end, and the rest with the blank line before it."""
    end = 0 if data.startswith(b"\n") else data.find(b"\n\n") + 1 or len(data)
    return data[:end], data[end:]


@cache
def field_pattern(names: bytes) -> re.Pattern[bytes]:
    """Match a whole field and the line end *before* it, which is what makes the search quick."""
    return re.compile(rb"\n(%s)[ \t]*:(%s)" % (names, REST_OF_FIELD), re.IGNORECASE)


def values(header: bytes, names: bytes) -> list[bytes]:
    """The unfolded values of the fields whose names match a pattern, top first."""
    return [_unfolded(value) for _, value in field_pattern(names).findall(b"\n" + header)]


def value(header: bytes, names: bytes) -> bytes:
    found = field_pattern(names).search(b"\n" + header)
    return _unfolded(found[2]) if found else b""


def parameter(field_value: bytes, name: bytes) -> bytes:
    """A MIME parameter, such as a Content-Type's boundary."""
    found = re.search(rb'[; ]%s ?= ?(?:"([^"]*)"|([^; ]+))' % name, field_value, re.IGNORECASE)
    return found[1] or found[2] or b"" if found else b""


def _unfolded(folded: bytes) -> bytes:
    return b" ".join(folded.split())
