"""Received lines for a hand-over within one machine or one provider, which name no client."""

from spamtune.engine.headers.trace import Trace
from spamtune.engine.headers.words import between, digit_counts

_LOOPBACK = (b"127.0.0.1", b"::1", b"::ffff:127.0.0.1")
_THIS_HOST = {b"localhost", b"localhost.localdomain", *_LOOPBACK}
_THIS_HOST |= {b"ipv6:" + address for address in _LOOPBACK if b":" in address}
_MANNERS = (b"for", b"via", b"with")
_UNIX_SOCKET = b"localhost (localhost [[UNIX: localhost]])"


def is_local(trace: Trace) -> bool:
    if b"(LSMTP for" in trace.line or _notes_are_local(trace):
        return True
    if not trace.notes:
        return _name_is_local(trace.name, trace.rest)
    if _software_is_local(trace):
        return True
    return trace.origin == _UNIX_SOCKET or trace.origin.startswith(b"Unknown/Local (")


def _is_here(host: bytes) -> bool:
    return host.lower() in _THIS_HOST


def _is_user_here(text: bytes) -> bool:
    """`host` or `user@host`."""
    user, at, host = text.rpartition(b"@")
    return _is_here(host) and bool(user or not at)


def _notes_are_local(trace: Trace) -> bool:
    """What follows the client's name points at this machine, or says nothing of a connection."""
    notes = trace.notes.split(b" ")
    if not trace.by:
        if len(notes) == 2 and notes[0] == b"id":
            return True
    elif notes == [b"(unverified)"] or (len(notes) == 2 and notes[0] in _MANNERS):
        return True
    first, second, *_ = *(notes if trace.by else notes[:-1]), b"", b""
    is_ident = b"@" in between(first, b"(", b"")[1:-1]
    if _is_user_here(between(first, b"(", b")")) or (
        is_ident and _is_here(between(second, b"[", b"])"))
    ):
        return True
    inside, *closed = between(notes[0], b"(", b"").replace(b"[", b")").split(b")")
    return bool(closed) and _is_here(trace.name) and _is_user_here(inside)


def _name_is_local(name: bytes, rest: bytes) -> bool:
    """A name with no address: a user, or any word if the line goes on to say how it came."""
    return bool(rest) and (b"@" in name[1:-1] or rest.startswith((*_MANNERS, b"(")))


def _software_is_local(trace: Trace) -> bool:
    name, notes, rest = trace.name, trace.notes, trace.rest
    software, _, manner = between(rest, b"(", b"").partition(b") with ")
    note = between(notes, b"(", b")")
    if rest.startswith(b"(Content Technologies ") and note and b" " not in note:
        return True
    if manner and _is_local_note(software, note, manner):
        return True
    if _is_here(between(name, b"([", b"])")) and notes.startswith(b"with MailEnable "):
        return True
    if name == b"127.0.0.1" and notes.startswith(b"(AVG SMTP "):
        return True
    is_exim = rest.startswith((b"with local-esmtp ", b"with local-smtp ")) and b" " not in notes
    return is_exim or _is_provider_internal(trace)


def _is_local_note(software: bytes, note: bytes, manner: bytes) -> bool:
    """How each of these servers writes that there was no network client."""
    if software == b"OpenSMTPD":
        return note.split(b" ")[1:] == [b"[local]"]
    if len(digit_counts(between(software, b"Cyrus v", b""), b".")) == 3:
        return note == b"[unix socket]" and manner.startswith(b"LMTPA")
    return (software, note) == (b"SG", b"unknown")


def _is_provider_internal(trace: Trace) -> bool:
    protocol, *details = between(trace.rest, b"with ", b"").split(b" ")
    notes = trace.notes.split(b" ")
    if protocol.startswith(b"Novell_GroupWise") and b"." not in trace.origin:
        return True
    if protocol == b"HTTPREST" and not details and notes[:-1] == [b"named"]:  # Gmail's API
        return True
    if protocol == b"Thrift" and trace.name == b"facebook.com" and details[:-1] == [b"id"]:
        return bool(between(trace.notes, b"(", b")"))
    is_login = trace.name == b"(AUTH:" and len(notes) == 1 and notes[0].endswith(b")")
    return bool(protocol) and is_login
