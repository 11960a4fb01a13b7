"""Verdict headers in each form, and the digests that find a message's record."""

import math

from spamtune.delivery.headers import read_verdicts
from spamtune.delivery.matching import clues_in

SEEDS = [
    b"X-Spam-Checker-Version: SpamAssassin 4.0.1 on mx.site.test\0"
    b"X-Spam-Status: Yes, score=7.0 required=5.0 tests=A,\n\tAWL=-1.5,B shortcircuit=no",
    b"X-Virus-Scanned: Debian amavisd-new at site.test\0"
    b"Received: from a by localhost (mx.site.test [127.0.0.1]) (amavis, port 10024)\0"
    b"X-Spam-Status: No, score=1.1 tagged_above=2 tests=[A=1.2,\n TXREP=-0.1]",
    b'X-Spam_report: running on the system "mx.site.test",\n pts rule name   description\n'
    b"  12 A BODY: a\n -0.5 AWL adjusted\n",
]


def check(data: bytes) -> None:
    fields = (field.partition(":") for field in data.decode(errors="replace").split("\0"))
    for verdict in read_verdicts([(name, value) for name, _, value in fields]) or ():
        assert math.isfinite(verdict.offset)
        assert all(word.isascii() and word.isprintable() for word in (verdict.host, *verdict.hits))
    message = data.replace(b"\0", b"\n").replace(b"\r", b"")
    assert clues_in(message) == clues_in(message.replace(b"\n", b"\r\n"))
