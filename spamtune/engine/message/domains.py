"""Host names: whether they are valid, and where the registered domain starts."""

import re
from functools import lru_cache
from ipaddress import IPv6Address

from spamtune.engine.message.idn import to_ascii
from spamtune.engine.settings import Settings
from spamtune.engine.suffixes import Labels, registered_labels

MAX_HOST_BYTES = 253

_US_STATES = frozenset(
    b"""ak al ar az ca co ct dc de fl ga gu hi ia id il in ks ky la ma md me mi mn mo ms mt nc nd ne
    nh nj nm nv ny oh ok or pa pr ri sc sd tn tx ut va vi vt wa wi wv wy""".split()
)
_OCTET = rb"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = re.compile(rb"(?:%s\.){3}%s" % (_OCTET, _OCTET))
_LABEL = rb"(?!-)[a-z0-9%s-]{1,63}+(?<!-)"
_HOST = re.compile(rb"(?:%s\.)*%s\.%s" % (_LABEL % b"_", _LABEL % b"", _LABEL % b""))
_AUTHORITY = re.compile(rb"(?:[a-z]+:/{0,2})?([^/?#]*)")
_PLAIN_SITE = re.compile(rb"https?://([a-z0-9.-]++)/")
_PORT = re.compile(rb":\d*$")
_ESCAPE = re.compile(rb"%([\da-f]{2})")


def _has_needless_escape(host: bytes) -> bool:
    return any(ord("!") <= int(code, 16) <= ord("~") for code in _ESCAPE.findall(host))


class Domains:
    """The registry that the `util_rb_*` lines describe. Get it with `settings.derived`."""

    def __init__(self, settings: Settings) -> None:
        self.tlds, self._second, self._third = (
            frozenset(map(to_ascii, settings.words(f"util_rb_{level}tld", "clear_util_rb")))
            for level in ("", "2", "3")
        )
        self._of_host = lru_cache(maxsize=1024)(self._describe)

    def is_valid(self, host: bytes) -> bool:
        """Whether it ends in a known top-level domain."""
        host = to_ascii(host)
        _, dot, tld = host.rpartition(b".")
        return bool(dot) and tld in self.tlds and host.split() == [host]

    def trim(self, host: bytes) -> bytes:
        """Its registered domain."""
        return b".".join(registered_labels(to_ascii(host), self._is_public))

    def _is_public(self, suffix: Labels) -> bool:
        if len(suffix) > 2 and suffix[-1] == b"us":  # RFC 1480
            is_local = suffix[0] in (b"ci", b"co") or suffix[:2] == [b"pvt", b"k12"]
            return suffix[-2] in _US_STATES and (len(suffix) == 3 or is_local)
        return b".".join(suffix) in {2: self._second, 3: self._third}.get(len(suffix), ())

    def of_uri(self, uri: bytes) -> tuple[bytes, bytes] | None:
        """The registered domain and the host, if the URI has a valid one."""
        site = _PLAIN_SITE.match(uri)
        return self._of_host(site[1] if site else _host_of(uri.lower()))

    def _describe(self, host: bytes) -> tuple[bytes, bytes] | None:
        if not host or (b"%" in host and _has_needless_escape(host)):
            return None
        host = to_ascii(host)
        if is_ip_address(host):
            return host, host
        return (self.trim(host), host) if is_well_formed(host) and self.is_valid(host) else None


def is_well_formed(host: bytes) -> bool:
    """Two labels or more, in lower-case ASCII; underscores only before the last two."""
    host = host.rstrip(b".")
    return len(host) <= MAX_HOST_BYTES and bool(_HOST.fullmatch(host))


def is_ip_address(host: bytes) -> bool:
    if b":" not in host:
        return bool(_IPV4.fullmatch(host))
    try:
        return not IPv6Address(host.decode()).scope_id
    except ValueError:
        return False


def _host_of(uri: bytes) -> bytes:
    if uri.startswith((b"javascript:", b"cid:", b"file:")):
        return b""
    if uri.startswith(b"mailto:"):
        address = uri.partition(b"?")[0].split(b"@")
        return address[1] if len(address) == 2 else b""
    authority = _AUTHORITY.match(uri)
    assert authority
    return _PORT.sub(b"", authority[1].rpartition(b"@")[2])
