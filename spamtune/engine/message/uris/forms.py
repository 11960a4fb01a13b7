"""The other ways to write a URI: undisguised, and with redirectors peeled off."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Address

from spamtune.engine.message.characters import Text, to_utf8, widen
from spamtune.engine.message.domains import Domains
from spamtune.engine.message.idn import to_ascii
from spamtune.engine.message.uris.escapes import normalise_escapes
from spamtune.engine.patterns import compile_pattern
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown

MAX_REDIRECTS = 50
MAX_BRACKETS = 50

_WEB_SCHEME = re.compile(rb"(https?:)/{0,2}", re.I)
_SCHEME = re.compile(rb"[\w-]+:")
_QUERY_WITHOUT_PATH = re.compile(rb"https?://[^/?#]++(?=[?#])", re.I)
_REFERENCE = re.compile(rb"&#(?:0*(\d{2,3})|x0*(2\d|[3-7][0-9a-fA-F]));")
_WIDE_DOTS = (0x3002, 0xFF0E, 0xFF61)  # ideographic, full-width and half-width
_DOT_CODES = [b"x2e", *(base % dot for dot in _WIDE_DOTS for base in (b"%d", b"x%x"))]
_DOT_REFERENCE = re.compile(b"|".join(b"&#%s;" % code for code in _DOT_CODES), re.I)
_PATH_START = re.compile(rb"[/?#]")
_EMBEDDED = re.compile(rb"https?:/{0,2}[^&#]+", re.I)
_USER = re.compile(rb"\A[^@]++@")
_CONTROLS = bytes(range(33))
_NOT_ALPHANUMERIC = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())
_NUMBER = rb"(?:0x[0-9a-f]+|\d+)"
_FOUR_NUMBERS = re.compile(rb"(?:%s\.){3}%s" % (_NUMBER, _NUMBER), re.I)
_ONE_NUMBER = re.compile(_NUMBER, re.I)


class Forms:
    def __init__(self, settings: Settings) -> None:
        self._domains = settings.derived(Domains)
        self._redirectors = [compile_pattern(p) for p in settings.values("redirector_pattern")]

    def of(self, uri: Text) -> list[Text]:
        """Every form, the URI itself first."""
        if isinstance(uri, bytes):
            return list(self._follow(uri, is_wide=False))
        return [form.decode() for form in self._follow(uri.encode(), is_wide=True)]

    def _follow(self, uri: bytes, *, is_wide: bool) -> list[bytes]:
        forms: list[bytes] = []
        target: bytes | None = uri
        for _ in range(MAX_REDIRECTS):
            if target is None:
                return list(dict.fromkeys(forms))
            forms.append(target.translate(None, b"\r\n").strip())
            target = self._extend(forms, forms[-1], is_wide)
        raise Unknown("the message has a URI with too many redirects")

    def _extend(self, forms: list[bytes], uri: bytes, is_wide: bool) -> bytes | None:
        """Adds the forms of one URI, and returns the URI that it redirects to."""
        if _is_relative(uri) or (is_wide and len(uri.decode()) == 1):
            return None
        if uri[:7].lower() == b"mailto:" or b"@" in uri.partition(b":")[0]:
            forms += _mail_forms(uri)
            return None
        forms.append(_undisguised(uri, is_wide))
        if not (web := _split_web(forms[-1])):
            return None
        scheme, user, written_host, rest, port = web
        portless = _without_usual_port(scheme, port, rest, is_wide)
        if portless is not None:
            forms.append(scheme + written_host + portless)
        host = to_ascii(written_host)
        host = widen(host).encode() if is_wide else host  # what failed to convert is misread
        may_guess = scheme == b"http://" and not user and port in (b"", b"80")
        guesses = list(self._guesses(host)) if may_guess else []
        if host == written_host.lower():
            host = written_host
        else:
            forms += [scheme + host + ending for ending in (rest, portless or rest)]
        printable, *tidier = _tidied(host)
        address = _dotted_address(tidier[-1])
        others = [printable, *tidier, *([address] if address else guesses)]
        forms += [scheme + other + rest for other in others if other != host or other is address]
        return self._target(scheme + printable, rest, is_wide)

    def _guesses(self, host: bytes) -> Iterator[bytes]:
        """A browser tries `www.word.com` for a single word."""
        word = host.removeprefix(b"www.")
        if word and b"." not in word and host != b"localhost" and not self._domains.is_valid(host):
            yield b"www." + word + b".com"

    def _target(self, site: bytes, rest: bytes, is_wide: bool) -> bytes | None:
        uri = (site + rest).decode() if is_wide else site + rest
        for pattern in self._redirectors:
            if pattern.matches(uri):
                match = pattern.search(uri)
                if match.re.groups and b"." in (target := to_utf8(match[1] or b"")):
                    return target
        embedded = _EMBEDDED.search(rest)
        return embedded[0] if embedded and b"." in embedded[0] else None


def _mail_forms(uri: bytes) -> list[bytes]:
    if uri.count(b"<") > MAX_BRACKETS:
        raise Unknown("the message has a mail link full of angle brackets")
    user, _, rest = uri.partition(b"@")
    forms = []
    # Without the query, which a careless sender may start with an ampersand.
    for mark, stops in ((b"?", b"?"), (b"&", b"?&")):
        if user and (host := _up_to(rest, stops)) and rest.startswith(mark, len(host)):
            forms.append(user + b"@" + host)
    if b"%20" in uri and user and (host := _up_to(rest, b"?&%")):
        forms.append(b"mailto:%s@%s" % (_bare_user(user), host))
    return forms + [b"mailto:" + address for address in _enclosed_addresses(uri)[-1:]]


def _up_to(text: bytes, stops: bytes) -> bytes:
    return min((text.partition(bytes([stop]))[0] for stop in stops), key=len)


def _bare_user(user: bytes) -> bytes:
    """Without the scheme and any escaped spaces in front, as long as something is left."""
    user = user.removeprefix(b"mailto:") or user
    at = 0
    while user.startswith(b"%20", at) and at + 3 < len(user):
        at += 3
    return user[at:]


def _enclosed_addresses(uri: bytes) -> list[bytes]:
    """The addresses in angle brackets that open before any query."""
    openings = re.finditer(b"<", _up_to(uri, b"?&"))
    pieces = (uri[opening.end() :].partition(b">") for opening in openings)
    return [text for text, closed, _ in pieces if closed and all(text.partition(b"@"))]


def _is_relative(uri: bytes) -> bool:
    return len(uri) < 2 or (uri[0] in b"/?#&" and not uri.startswith(b"//"))


def _split_web(uri: bytes) -> tuple[bytes, bytes, bytes, bytes, bytes] | None:
    """The scheme, the user and `@`, the host, all that follows the host, and the port."""
    scheme, slashes, address = uri.partition(b"://")
    if scheme.lower() not in (b"http", b"https"):
        return None
    authority = address[: found.start()] if (found := _PATH_START.search(address)) else address
    user, at, site = authority.partition(b"@")
    if site[:1] in b":":  # no user, or no host after one
        user, at, site = b"", b"", authority
    host, _, port = site.partition(b":")
    rest = address[len(user) + len(at) + len(host) :].removesuffix(b"\n")
    if not host or b"\n" in rest:
        return None
    port = port[: len(port) - len(port.lstrip(b"0123456789"))]
    return scheme + slashes, user + at, host, rest, port


def _without_usual_port(scheme: bytes, port: bytes, rest: bytes, is_wide: bool) -> bytes | None:
    if port != (b"80" if scheme == b"http://" else b"443"):
        return None
    after = rest[len(port) + 1 :]
    first = after.decode()[:1] if is_wide else after[:1]
    return None if first.isalnum() or after.startswith(b"_") else after


def _tidied(host: bytes) -> tuple[bytes, bytes, bytes]:
    """Without control characters, then without a user too, then without final punctuation."""
    printable = host.translate(None, _CONTROLS)
    userless = _USER.sub(b"", printable)
    return printable, userless, userless.rstrip(_NOT_ALPHANUMERIC)


def _undisguised(uri: bytes, is_wide: bool) -> bytes:
    uri = uri.replace(b"\\", b"/")
    if web := _WEB_SCHEME.match(uri):
        uri = web[1] + b"//" + uri[web.end() :]
    uri = normalise_escapes(uri, is_wide=is_wide)
    if not _SCHEME.match(uri):
        uri = (b"ftp://" if uri.startswith(b"ftp.") else b"http://") + uri
    if site := _QUERY_WITHOUT_PATH.match(uri):
        uri = site[0] + b"/" + uri[site.end() :]
    return _DOT_REFERENCE.sub(b".", _REFERENCE.sub(_printable, uri)) if b"&#" in uri else uri


def _printable(reference: re.Match[bytes]) -> bytes:
    code = int(reference[1]) if reference[1] else int(reference[2], 16)
    return bytes([code]) if 32 < code < 127 else reference[0]


def _dotted_address(host: bytes) -> bytes | None:
    """The usual way to write an IP address that is given in octal, hexadecimal or as one number."""
    if _FOUR_NUMBERS.fullmatch(host):
        return b".".join(map(_decimal_octet, host.split(b".")))
    if not _ONE_NUMBER.fullmatch(host):
        return None
    number = min(int(host.lstrip(b"0")[:21] or 0), 2**64 - 1) if host.isdigit() else int(host, 16)
    return str(IPv4Address(number % 2**32)).encode()


def _decimal_octet(octet: bytes) -> bytes:
    if not octet.isdigit():
        return (b"%d" % min(int(octet, 16), 2**64 - 1)).lstrip(b"0")
    digits = octet.lstrip(b"0")
    is_octal = octet != digits and 0 < len(digits) <= 3 and max(digits) < ord("8")
    if is_octal and (number := int(digits, 8)) <= 255:
        return b"%d" % number
    return digits
