"""Received lines that do not join up: each should come from the host that wrote the one below."""

import re
from itertools import pairwise

from spamtune.engine.evals._common import simple
from spamtune.engine.headers.received import Relay
from spamtune.engine.headers.relays import relays_of
from spamtune.engine.message import Message

TOLERATED_GAPS = 1

_FLAT_COUNTRIES = (b"de", b"fr", b"ie")  # names are registered directly under these
_DOTTED_NAME = re.compile(rb"\w[\w.-]+\.\w+")


def _organisation(host: bytes) -> bytes | None:
    host = host.lower().removesuffix(b".")
    if host.upper() != host:  # an address has no letters, and counts whole
        labels = host.split(b".")
        is_country = len(labels[-1]) <= 2 and labels[-1] not in _FLAT_COUNTRIES
        host = b".".join(labels[-3 if is_country else -2 :])
    return host if _DOTTED_NAME.fullmatch(host) else None


def _is_gap(newer: Relay, older: Relay) -> bool:
    sender, writer = _organisation(newer.rdns), _organisation(older.by)
    if (sender, newer.ip) == (b"localhost.localdomain", b"127.0.0.1") and _organisation(newer.by):
        return False
    is_microsoft = (sender, writer) == (b"hotmail.com", b"msn.com")
    return bool(sender and writer) and sender != writer and not is_microsoft


@simple("RelayEval")
def check_for_forged_received_trail(message: Message) -> bool:
    relays = message.derived(relays_of).untrusted
    return sum(_is_gap(*neighbours) for neighbours in pairwise(relays)) > TOLERATED_GAPS
