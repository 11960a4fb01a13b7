"""Signs in a Received line that the client logged in."""

import re

from spamtune.engine.headers.trace import Trace
from spamtune.engine.headers.words import between
from spamtune.engine.tables import Tables
from spamtune.errors import Unknown

_EXTENDED = (b"ESMTP", b"LMTP", b"UTF8LMTP", b"UTF8SMTP")
_LOGIN_PROTOCOLS = {
    *(protocol + login for protocol in _EXTENDED for login in (b"A", b"SA")),  # RFC 3848 and 6531
    *(b"ASMTP", b"HTTP", b"HTTPS", b"HTTPU"),
}
_PROTOCOL = re.compile(rb" (?i:with)(?= ([^ ;]++))")
_MEDIUM = re.compile(rb" \((?i:via) (\w++)\)(?![^ ;])")
_END_OF_CLIENT = re.compile(rb"(?:\]\)|\)\]|\] \([^()]*\)\)) ")
_CIPHER = re.compile(rb"\(version=(\S+) cipher=([^)]+)\)")
_RARE_SIGNS = re.compile(rb" (?:\((?:AUTH:|account|authenticated as) |by mail\.gmx\.|HTTP-DAV)")


def authentication(trace: Trace, tables: Tables) -> bytes:
    """The `auth=` of the relay: the protocol, or else the software that said so."""
    for protocol in _PROTOCOL.findall(trace.line) if trace.by else ():
        if protocol.upper() in _LOGIN_PROTOCOLS:
            return bytes(protocol)
    if trace.by == b"mx.google.com" and b"sm" in trace.rest.partition(b".")[0]:
        cipher = _CIPHER.search(trace.line)
        if cipher and tables.pattern("gmail_login").matches(trace.line):
            return b"GMail - transport=%s cipher=%s" % cipher.groups()
    if _RARE_SIGNS.search(trace.line):
        raise Unknown("a Received line may record a login at a rare mail server")
    if b"uthenticated" in trace.line and (method := _sendmail(trace) or _postfix(trace)):
        return method
    media = _MEDIUM.findall(trace.line) if trace.by else ()
    return next((name for name in media if b"HTTP" in (name.upper(), name[:-1].upper())), b"")


def _sendmail(trace: Trace) -> bytes:
    """Any note after the client's address that has the word `authenticated`."""
    found = _END_OF_CLIENT.search(trace.origin) if trace.keyword == b"from" and trace.by else None
    note = trace.origin[found.end() :].partition(b"(")[2] if found else b""
    return b"Sendmail" if b")" in note.partition(b"authenticated")[2] else b""


def _software(trace: Trace) -> tuple[bytes, bytes]:
    """From `by host (software) with protocol`."""
    name, _, rest = between(trace.rest, b"(", b"").partition(b")")
    return (name, rest.removeprefix(b" with ")) if rest.startswith(b" with ") else (b"", b"")


def _postfix(trace: Trace) -> bytes:
    _, found, user = between(trace.origin, b"", b")").rpartition(b") (Authenticated sender: ")
    name, _ = _software(trace)
    if not (found and user and name) or b" " in user:
        return b""
    return name if name == b"Postfix" else b"Postfix (%s)" % name
