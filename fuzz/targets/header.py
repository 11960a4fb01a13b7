"""One message: cleaning, dating, MIME and the verdict headers."""

from spamtune.delivery.headers import read_verdicts
from spamtune.mail import parsing
from spamtune.mail.clean import clean
from spamtune.mail.parsing import Unusable, sender, sketch, split_message, values
from tests.support.mail import FLAGGED, message, multipart, wrapper

SEEDS = [
    FLAGGED + message(subject="[SPAM] Hi", headers="X-Spam-Prev-Subject: Hi\n", body="Hi\n"),
    b"X-Spam-Status: No, score=1 tagged_above=2 tests=[A=1.2,\n AWL=-0.1]\n" + message(body=""),
    b"Received: from a (a.site.test [198.51.100.7]) by b for <c@site.test>; x\n"
    + wrapper(message(body="Hi\n")),
    multipart(
        1,
        "Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n<p>a=3Db c d",
        "Content-Transfer-Encoding: base64\n\nYSBiIGMgZA==",
    ),
]


def check(data: bytes) -> None:
    try:
        cleaned = clean(data)
        parts = parsing.parts(cleaned.data)
    except Unusable:
        return
    header, _ = split_message(cleaned.data)
    assert not values(header, rb"X-Spam-[\w-]*")
    assert len(cleaned.data) <= len(data)
    assert cleaned.received is None or 0 < cleaned.received < 2**32
    sender(header).encode()
    sketch(parts)
    read_verdicts(cleaned.verdicts)
