"""Mail that claims a Gmail sender and shows no sign of having left through Google."""

import re

from spamtune.engine.evals._common import ends_with_word, header, simple
from spamtune.engine.headers.words import clauses
from spamtune.engine.message import Message
from spamtune.errors import Unknown

SHORTEST_STAMP = 60

_STAMPS = ("X-Gm-Message-State", "X-Google-Smtp-Source")
# Google's own network, 10/8, also as 6to4 writes it (RFC 3056).
_INNER_HOST = re.compile(rb"10(?:\.\d{1,3}){3}|2002:a\d\d(?::[0-9a-f]{1,4}){2,6}")


def _receivers(message: Message, field: str, protocol: bytes) -> list[bytes]:
    opening = b"with %s id " % protocol
    return [
        host
        for host, rest in clauses(header(message, field), b"by")
        if rest.startswith(opening) and rest[len(opening) : len(opening) + 1].strip()
    ]


@simple("HeaderEval")
def check_for_forged_gmail_received_headers(message: Message) -> bool:
    sender = header(message, "From:addr").partition(b"\n")[0]
    if not ends_with_word(sender.lower(), b"gmail.com"):
        return False
    if all(len(header(message, stamp)) >= SHORTEST_STAMP for stamp in _STAMPS):
        return False
    hosts = _receivers(message, "X-Received", b"SMTP")
    if any(map(_INNER_HOST.fullmatch, hosts)):
        return False
    if b"smtp.googlemail.com" in _receivers(message, "Received", b"ESMTPSA"):
        return False
    if any(re.match(rb"10\.|2002:a\d\d:", host) for host in hosts):
        raise Unknown("an X-Received line names a damaged address")
    return True
