"""Host names in header text."""

import re

from spamtune.engine.message.domains import Domains, is_well_formed
from spamtune.engine.message.idn import to_ascii
from spamtune.errors import Unknown

_LAST_LABEL = re.compile(rb"\.([-a-zA-Z\d\x80-\xff]++)(?![._])")
_MAX_PREFIX = 251  # bytes before the dot of the top-level domain


def is_host_name(host: bytes) -> bool:
    return is_well_formed(to_ascii(host))


def domain_of(host: bytes, domains: Domains) -> bytes:
    if not host.isascii():
        raise Unknown("a header has a host name that is not ASCII")
    return domains.trim(host)


def host_of_address(address: bytes) -> bytes | None:
    after = address.rpartition(b"@")[2] if b"@" in address else b""
    return None if after[:1].isspace() else next(iter(after.split()), None)


def first_host(text: bytes, domains: Domains) -> bytes | None:
    """The host of the last mail address, or else the first word that is a host name.

    A candidate runs to the last known top-level domain in its word, and is not trimmed in front:
    `<example.com>` holds no host.
    """
    words = text.split()
    after_at = (word[at + 1 :] for word in reversed(words) for at in _ats(word))
    host = next(filter(None, (_up_to_tld(word, domains) for word in after_at)), None)
    if host and is_host_name(host):
        return host
    candidates = (_up_to_tld(word, domains) for word in words)
    return next((host for host in candidates if host and is_host_name(host)), None)


def _ats(word: bytes) -> list[int]:
    return [found.start() for found in re.finditer(b"@", word)][::-1]


def _up_to_tld(word: bytes, domains: Domains) -> bytes | None:
    labels = _LAST_LABEL.finditer(word[: _MAX_PREFIX + 66], 1)
    ends = [f.end() for f in labels if f.start() <= _MAX_PREFIX and f[1].lower() in domains.tlds]
    return word[: ends[-1]] if ends else None
