"""Other ways to write the site of a web link: the user, host and port before its path."""

import re
from collections.abc import Iterator

from spamtune.engine.message.domains import Domains
from spamtune.engine.message.idn import to_ascii
from spamtune.errors import Unknown

ORDINARY_HOST = re.compile(rb"(?!(?i:www)\.[^./]+(?:/|$))(?:[\w-]++\.)+[a-zA-Z]++")
_SITE = re.compile(rb"(?:(?P<user>[^@]+)@)?(?P<host>[^:]+)(?P<port>.*)", re.S)
_HTTP_PORT, _HTTPS_PORT = re.compile(rb":80\b"), re.compile(rb":443\b")
_ANY_PORT = re.compile(rb":(\d+)")
_BLANKS = bytes(range(33))
_NOT_ALPHANUMERIC = bytes(code for code in range(256) if not bytes([code]).isalnum())
_NUMBER = re.compile(rb"\d+|0[xX][0-9a-fA-F]+")
_OCTAL_BYTE = re.compile(rb"0+[1-3]?[0-7]{1,2}")


def other_sites(scheme: bytes, site: bytes, domains: Domains, is_wide: bool) -> Iterator[bytes]:
    """None of them has the user."""
    if ORDINARY_HOST.fullmatch(site) or not (parts := _SITE.fullmatch(site)):
        return
    host, port = parts["host"], parts["port"]
    if b"@" in host + port:
        raise Unknown("the message has a link with a stray @ before its path")
    usual = (_HTTP_PORT if scheme == b"http://" else _HTTPS_PORT).match(port)
    if not site.isascii():
        encoded = to_ascii(host)
        if usual or (is_wide and (b" " in encoded or not (encoded + port).isascii())):
            raise Unknown("the message has a link to a damaged international host name")
        if encoded != host.lower():
            host = encoded
            yield host + port
    if usual:
        yield host + port[usual.end() :]
    compact = host.translate(None, _BLANKS)
    bare = compact.rstrip(_NOT_ALPHANUMERIC)
    yield from (form + port for form in (compact, bare) if form != host)
    number = _ANY_PORT.match(port)
    is_default = scheme == b"http://" and (not number or number[1] == b"80")
    if _is_numeric(bare):
        yield _as_dotted_quad(bare) + port
    elif is_default and not parts["user"]:
        yield from (guess + port for guess in _guesses(host, domains))


def port_of(site: bytes) -> bytes:
    """From the colon on, whether or not it is a number."""
    parts = _SITE.fullmatch(site) if b":" in site else None
    return parts["port"] if parts else b""


def _guesses(host: bytes, domains: Domains) -> Iterator[bytes]:
    """What a browser tries for a single word."""
    word = (to_ascii(host) if host.isascii() else host.lower()).removeprefix(b"www.")
    if word and b"." not in word and host.lower() != b"localhost" and not domains.is_valid(host):
        yield b"www.%s.com" % word


def _is_numeric(host: bytes) -> bool:
    numbers = host.split(b".")
    return len(numbers) in (1, 4) and all(map(_NUMBER.fullmatch, numbers))


def _as_dotted_quad(host: bytes) -> bytes:
    """One number or four, as inet_aton(3) takes them. Of four, a zero is left out."""
    if len(numbers := host.split(b".")) == 4:
        values = (int(n, 8) if _OCTAL_BYTE.fullmatch(n) else _value(n) for n in numbers)
        return b".".join(b"%d" % value if value else b"" for value in values)
    return b"%d.%d.%d.%d" % tuple(bytes.fromhex(f"{_value(host):08x}"[:8]))


def _value(number: bytes) -> int:
    is_hex = not number.isdigit()
    if len(number.lstrip(b"0xX")) > (8 if is_hex else 15):
        raise Unknown("the message has a link to a numeric address out of range")
    return int(number.lstrip(b"0xX") or b"0", 16 if is_hex else 10)
