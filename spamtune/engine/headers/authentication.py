"""Signs in a Received line that the client logged in."""

import re
from collections.abc import Callable

from spamtune.engine.headers.trace import Trace
from spamtune.engine.headers.words import between, digit_counts

_EXTENDED = (b"ESMTP", b"LMTP", b"UTF8LMTP", b"UTF8SMTP")
_LOGIN_PROTOCOLS = {
    *(protocol + login for protocol in _EXTENDED for login in (b"A", b"SA")),  # RFC 3848 and 6531
    *(b"ASMTP", b"HTTP", b"HTTPS", b"HTTPU"),
}
_PROTOCOL = re.compile(rb" (?i:with)(?= ([^ ;]++))")
_MEDIUM = re.compile(rb" \((?i:via) (\w++)\)(?![^ ;])")
_COURIER_METHODS = (b"CRAM-MD5", b"DIGEST-MD5", b"LOGIN", b"PLAIN")
_COMMUNIGATE = [b"CommuniGate Pro " + module for module in (b"HTTP", b"IMAP", b"SMTP", b"XIMSS")]
_ADDRESS_ENDS = (b"])", b")]")
_END_OF_CLIENT = re.compile(rb"(?:\]\)|\)\]|\] \([^()]*\)\)) ")
_GMAIL_TIME = (4, 2, 2, 2, 2, 2)  # digits, from the year to the second


def authentication(trace: Trace) -> bytes:
    """The `auth=` of the relay: the protocol, or else the software that said so."""
    for protocol in _PROTOCOL.findall(trace.line) if trace.by else ():
        if protocol.upper() in _LOGIN_PROTOCOLS:
            return bytes(protocol)
    for clue, read in _READERS:
        if clue in trace.line and (method := read(trace)):
            return method
    media = _MEDIUM.findall(trace.line) if trace.by else ()
    return next((name for name in media if b"HTTP" in (name.upper(), name[:-1].upper())), b"")


def _gmail(trace: Trace) -> bytes:
    queue_id = between(trace.rest, b"with ESMTPS id ", b"").partition(b" ")[0]
    if trace.by != b"mx.google.com" or not _is_gmail_submission(queue_id):
        return b""
    note = trace.line.partition(b"(version=")[2].partition(b")")[0]
    version, _, cipher = note.partition(b" cipher=")
    return b"GMail - transport=%s cipher=%s" % (version, cipher) if version and cipher else b""


def _is_gmail_submission(queue_id: bytes) -> bool:
    """Such as `k5sm123456abc.7.2025.03.04.10.00.00`, where `sm` marks a user's own mail."""
    name, _, numbers = queue_id.partition(b".")
    server, _, serial = name[:-3].rpartition(b"sm")
    counts = digit_counts(numbers, b".")
    return (
        counts[1:7] == _GMAIL_TIME
        and counts[0] <= 3
        and (server.isalnum() and len(server) <= 4)
        and (serial.isdigit() and 2 <= len(serial) <= 9)
        and (name[-3:].isalpha() and name.islower())
    )


def _courier(trace: Trace) -> bytes:
    """`(AUTH: method user, ...)` after the client's address."""
    client, _, note = between(trace.origin, b"", b")").partition(b" (AUTH: ")
    method, _, user = note.partition(b", ")[0].partition(b" ")
    fits = trace.keyword == b"from" and client.endswith(_ADDRESS_ENDS) and user and b" " not in user
    return method if fits and method in _COURIER_METHODS else b""


def _sendmail(trace: Trace) -> bytes:
    """Any note after the client's address that has the word `authenticated`."""
    found = _END_OF_CLIENT.search(trace.origin) if trace.keyword == b"from" and trace.by else None
    note = trace.origin[found.end() :].partition(b"(")[2] if found else b""
    return b"Sendmail" if b")" in note.partition(b"authenticated")[2] else b""


def _software(trace: Trace) -> tuple[bytes, bytes]:
    """From `by host (software) with protocol`."""
    name, _, rest = between(trace.rest, b"(", b"").partition(b")")
    return (name, rest.removeprefix(b" with ")) if rest.startswith(b" with ") else (b"", b"")


def _gmx(trace: Trace) -> bytes:
    """Its servers for users write `(HELO greeting) [address]`."""
    verb, *notes = trace.notes.split(b" ")
    if trace.by not in (b"mail.gmx.com", b"mail.gmx.net") or verb not in (b"(EHLO", b"(HELO"):
        return b""
    if len(notes) != 2 or not notes[0].endswith(b")") or not between(notes[1], b"[", b"]"):
        return b""
    protocol = next(filter(_software(trace)[1].startswith, (b"ESMTP", b"SMTP")), None)
    return b"GMX (%s / %s)" % (protocol, trace.by) if protocol else b""


def _critical_path(trace: Trace) -> bytes:
    """It gives no name, only a version such as `(7.2.060.1)` before the user."""
    before, _, after = trace.rest.partition(b" (authenticated as ")
    counts = digit_counts(between(before.rpartition(b" ")[2], b"(", b")"), b".")
    is_version = counts[:3] in ((1, 1, 3), (2, 1, 3)) and len(counts) <= 4 and counts[-1] <= 3
    fits = is_version and trace.origin.endswith(b")") and b") id " in after[1:]
    return b"CriticalPath" if fits else b""


def _postfix(trace: Trace) -> bytes:
    _, found, user = between(trace.origin, b"", b")").rpartition(b") (Authenticated sender: ")
    name, _ = _software(trace)
    if not (found and user and name) or b" " in user:
        return b""
    return name if name == b"Postfix" else b"Postfix (%s)" % name


def _communigate(trace: Trace) -> bytes:
    return b"Communigate" if any(module in trace.line for module in _COMMUNIGATE) else b""


# Words without which a reader is not worth asking. The first answer counts.
_READERS: tuple[tuple[bytes, Callable[[Trace], bytes]], ...] = (
    (b"(version=", _gmail),
    (b"(AUTH: ", _courier),
    (b"authenticated", _sendmail),
    (b"mail.gmx.", _gmx),
    (b"(authenticated as ", _critical_path),
    (b"(Authenticated sender", _postfix),
    (b" (account ", _communigate),
    (b" with Microsoft Exchange Server HTTP-DAV", lambda trace: b"HTTP-DAV"),
)
