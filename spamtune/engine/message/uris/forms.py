"""The forms of a URI that `uri` rules see: as written, and with each disguise taken off.

A URI in characters is held as UTF-8 while it is worked on.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from spamtune.engine.message.characters import Text, narrow, widen
from spamtune.engine.message.domains import Domains
from spamtune.engine.message.uris.escapes import normalise_escapes
from spamtune.engine.message.uris.sites import ORDINARY_HOST, other_sites, port_of
from spamtune.engine.patterns import Pattern, compile_bare, compile_pattern
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown

MAX_REDIRECTS = 50
MAX_BRACKETS = 50

_SCHEME = re.compile(rb"[\w-]+:")
_RELATIVE = re.compile(rb"[#?&]|/(?!/)")
_MAIL = re.compile(rb"mailto:|[^:]*@", re.I)
_WEB_SCHEME = re.compile(rb"(https?:)/{0,2}", re.I)
_WEB_SITE = re.compile(rb"(https?://)([^/?#]+)", re.I)
_PLAIN_SITE = re.compile(rb"https?://%s/(?![^:]*+:)" % ORDINARY_HOST.pattern)
_DISGUISES = b"%\\\r\n"
_NO_HOST = re.compile(rb":[^@]*$")
_PRINTABLE_REFERENCE = re.compile(rb"&#(?:0*(\d{2,3})|x0*(?!2[a-dfA-DF])([0-9a-fA-F]{2}));")
_WIDE_DOT = re.compile(
    b"|".join(b"&#%d;|&#x%x;" % (code, code) for code in map(ord, "\u3002\uff0e\uff61")), re.I
)
_INNER_URI = re.compile(rb"https?:/{0,2}[^&#]+", re.I)
_DAMAGED_MAILBOX = re.compile(rb"(?=[^:]*@).*[?&%<]|[^@]*@[?&]|[^?&]*%20[^?&]*[:/]")
_BRACKETED_MAILBOX = re.compile(rb"<([^<>]+@[^<>]+)>")


class Forms:
    def __init__(self, settings: Settings) -> None:
        self._domains = settings.derived(Domains)
        self._redirectors = [*map(compile_pattern, settings.values("redirector_pattern"))]
        self._any_redirector = _any_of(self._redirectors)

    def of(self, uri: Text) -> list[Text]:
        """Those of the URIs that it redirects to are among them."""
        if isinstance(uri, bytes) and self._is_plain(uri):
            return [uri]
        is_wide = isinstance(uri, str)
        waiting = [(uri.encode() if isinstance(uri, str) else uri).translate(None, b"\r\n")]
        forms: dict[bytes, None] = {}
        for written in waiting:
            forms[written] = None
            if _RELATIVE.match(written):
                continue
            if _MAIL.match(written):
                forms |= dict.fromkeys(_mailboxes(written))
                continue
            if not (plain := _undisguised(written, is_wide)):
                continue
            forms[plain] = None
            if (site := _WEB_SITE.match(plain)) and not _NO_HOST.match(site[2]):
                rest = plain[site.end() :]
                for other in other_sites(site[1], site[2], self._domains, is_wide):
                    forms[site[1] + other + rest] = None
                if target := self._target(plain, site.end() - len(port_of(site[2])), is_wide):
                    waiting.append(target)
            if len(waiting) > MAX_REDIRECTS:
                raise Unknown("the message has a link with too many redirects")
        return [form.decode() for form in forms] if is_wide else [*forms]

    def _is_plain(self, uri: bytes) -> bool:
        """Most links hide nothing, and this shows it quickly."""
        site = _PLAIN_SITE.match(uri)
        if not site or uri.translate(None, _DISGUISES) != uri or uri.find(b"&#") >= 0:
            return False
        return not self._any_redirector.matches(uri)

    def _target(self, uri: bytes, host_end: int, is_wide: bool) -> bytes | None:
        text = narrow(uri.decode()) if is_wide else uri
        for redirector in self._redirectors if self._any_redirector.matches(text) else ():
            if redirector.matches(text) and (target := redirector.search(text)[1]):
                octets: bytes = widen(target).encode() if is_wide else target
                if b"." in octets:
                    return octets
        inner = _INNER_URI.search(uri, host_end)
        return inner[0] if inner and b"." in inner[0] else None


def _any_of(patterns: list[Pattern]) -> Pattern:
    """One call rules them all out. Each branch numbers its groups from one, as it did alone."""
    branches = (b"(?%s:%s)" % (pattern.modifiers, pattern.source) for pattern in patterns)
    if all(set(pattern.flags) <= set(b"ims") for pattern in patterns):
        with suppress(Unknown):
            return compile_bare(b"(?|%s)" % b"|".join(branches))
    return compile_bare(b"")


def _mailboxes(uri: bytes) -> Iterator[bytes]:
    if uri.count(b"<") > MAX_BRACKETS:
        raise Unknown("the message has a mail link with too many angle brackets")
    user, at, domain = uri.partition(b"@")
    if _DAMAGED_MAILBOX.match(uri):
        raise Unknown("the message has a damaged mail link")
    for mark in (b"?", b"&"):
        if (end := domain.find(mark, 1)) > 0:
            domain = domain[:end]
            yield (uri := user + at + domain)
    if b"%20" in uri and (end := domain.find(b"%")) > 0:
        yield user + at + domain[:end]
    for address in _BRACKETED_MAILBOX.findall(uri)[-1:]:
        yield b"mailto:" + address


def _undisguised(uri: bytes, is_wide: bool) -> bytes | None:
    """As a browser would take it. None if it names no site."""
    if len(uri.decode() if is_wide else uri) < 2:
        return None
    uri = uri.replace(b"\\", b"/")
    if scheme := _WEB_SCHEME.match(uri):
        uri = scheme[1] + b"//" + uri[scheme.end() :]
    if b"%" in uri:
        uri = normalise_escapes(uri, is_wide=is_wide)
    if not _SCHEME.match(uri):
        uri = (b"ftp://" if uri.startswith(b"ftp.") else b"http://") + uri
    if (site := _WEB_SITE.match(uri)) and uri.startswith((b"?", b"#"), site.end()):
        uri = site[0] + b"/" + uri[site.end() :]
    if b"&#" in uri:
        uri = _WIDE_DOT.sub(b".", _PRINTABLE_REFERENCE.sub(_printable, uri))
    return uri


def _printable(reference: re.Match[bytes]) -> bytes:
    code = int(reference[1]) if reference[1] else int(reference[2], 16)
    return bytes([code]) if 0x20 < code < 0x7F else reference[0]
