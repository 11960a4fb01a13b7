"""Any file in a mail folder gives messages or reasons, and splitting an mbox loses no byte."""

import gzip
import lzma

import lz4.frame
import zstandard

from fuzz.targets import saved
from spamtune.mail.formats import read_messages, split
from spamtune.model import Label
from tests.support.mail import mbox, message, multipart

_ONE = message(body="Hello\nFrom here\n")
_BOX = mbox([_ONE, _ONE], headers=b"Content-Length: 17\nX-Mozilla-Status: 0001\n")
SEEDS = [
    _BOX,
    _BOX.replace(b"\n", b"\r\n"),
    b"%d\n%b<plist/>" % (len(_ONE), _ONE),
    multipart(1, f"Content-Type: message/rfc822\n\n{_ONE.decode()}"),
    b"Dovecot-LZ4\r\x2a\x9b\xc5\0\1\0\0\0\0\0\x07\x60To: a\n",
    *(module.compress(_BOX) for module in (gzip, lzma, lz4.frame, zstandard)),
]


def check(data: bytes) -> None:
    for reports in (False, True):
        with saved(data) as path, path.open("rb") as file:
            assert list(read_messages(file, "box", Label.HAM, reports=reports))
    pieces = (data[start : start + 61] for start in range(0, len(data), 61))
    entries = list(split(pieces))
    assert b"".join(entry for _, entry in entries) == data
    assert entries == list(split(iter([data])))
