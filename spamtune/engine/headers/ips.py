"""IP addresses as they are written in headers, and lists of networks."""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from spamtune.errors import Unknown

_OCTET = rb"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
IPV4 = rb"(?:%s\.){3}%s" % (_OCTET, _OCTET)
_IPV4 = re.compile(IPV4)
_IPV6_LIKE = rb"(?i:IPv6:)?[0-9a-fA-F]{0,4}:[0-9a-fA-F]{0,4}:[0-9a-fA-F:.]{0,40}"
# Loose enough to be short. What it matches must pass `is_ip`.
IP_LIKE = rb"(?:%s|%s)" % (IPV4, _IPV6_LIKE)
_IN_TEXT = re.compile(rb"(?<![\w:])%s\b|(?<![0-9a-fA-F:])%s" % (IPV4, _IPV6_LIKE))
_WHOLE_WORD = re.compile(rb"(?<![\w.])[\w:.]+")
_MAPPED = 0xFFFF << 32  # where IPv4 lies among IPv6 addresses


def is_ipv4(text: bytes) -> bool:
    return _IPV4.fullmatch(text) is not None


def is_ip(text: bytes) -> bool:
    return is_ipv4(text) or (b":" in text and _number(without_tag(text)) is not None)


def without_tag(address: bytes) -> bytes:
    """Drop the `IPv6:` of an SMTP address literal."""
    return address[5:] if address[:5].lower() == b"ipv6:" else address


def first_ip(text: bytes, *, apart: bool = False) -> bytes | None:
    return next(all_ips(text, apart=apart), None)


def all_ips(text: bytes, *, apart: bool = False) -> Iterator[bytes]:
    """The addresses in `text`. With `apart`, not those that touch a dot."""
    position = 0
    while found := _IN_TEXT.search(text, position):
        candidate, start, end = found[0], found.start(), found.end()
        position = start + 1
        if is_ipv4(candidate):
            if not apart or b"." not in (text[start - 1 : start], text[end : end + 1]):
                position = end
                yield candidate
        elif b"::" in candidate or candidate.count(b":") > 5:
            word = _WHOLE_WORD.match(text, start)
            whole = word is not None and word.end() == end and is_ip(candidate)
            if not whole or (apart and b":" in (candidate[:1], candidate[-1:])):
                raise Unknown("a header holds something like an IPv6 address")
            position = end
            yield candidate


def reversed_ip(address: bytes) -> bytes | None:
    """The labels under which a DNS list holds an address."""
    if is_ipv4(address):
        return b".".join(reversed(address.split(b".")))
    number = _number(address)
    return None if number is None else ".".join(reversed(f"{number:032x}")).encode()


@lru_cache(maxsize=4096)
def _number(address: bytes) -> int | None:
    """Any address as a 128-bit number."""
    try:
        parsed = ipaddress.ip_address(address.decode("latin-1"))
    except ValueError:
        return None
    if b"%" in address:
        return None
    return int(parsed) | (_MAPPED if parsed.version == 4 else 0)


class Networks:
    """Networks in the syntax of `trusted_networks`. The first that holds an address decides."""

    def __init__(self, entries: Iterable[bytes]) -> None:
        # Each is (leading bits, number of trailing bits, whether it is included).
        self._networks = [network for entry in entries if (network := _network(entry))]

    def __contains__(self, address: bytes) -> bool:
        number = _number(address)
        if number is not None:
            for prefix, spare, included in self._networks:
                if number >> spare == prefix:
                    return included
        return False

    def keep_within(self, wider: "Networks") -> None:
        """Drop the networks that reach outside `wider`, as SpamAssassin does with a warning."""
        self._networks = [n for n in self._networks if not n[2] or wider._covers(n[0], n[1])]

    def _covers(self, inner: int, inner_spare: int) -> bool:
        for prefix, spare, included in self._networks:
            if spare >= inner_spare and inner >> (spare - inner_spare) == prefix:
                return included
        return False


def _network(entry: bytes) -> tuple[int, int, bool] | None:
    if b"-" in entry:
        raise Unknown("a range of addresses works only where Net::CIDR::Lite is installed")
    written, slash, mask = entry.removeprefix(b"!").partition(b"/")
    address = written.removeprefix(b"[").removesuffix(b"]").partition(b"%")[0]
    width = length = 128
    if re.fullmatch(rb"\d+(?:\.\d+){3}|\d+(?:\.\d+){0,2}\.?", address):
        octets = [b"%d" % int(octet) for octet in address.split(b".") if octet]
        address = b".".join([*octets, b"0", b"0", b"0"][:4])
        width, length = 32, 8 * len(octets)
    if is_ipv4(mask):
        length = sum(int(octet).bit_count() for octet in mask.split(b"."))
    elif slash:
        length = int(mask) if mask.isdigit() else width + 1
    number = _number(address)
    if number is None or length > width:
        return None
    return number >> (width - length), width - length, not entry.startswith(b"!")


LOOPBACK = (b"127/8", b"::1")
PRIVATE = Networks(
    (*LOOPBACK, *b"10/8 100.64/10 169.254/16 172.16/12 192.168/16 fe80::/10".split())
)
