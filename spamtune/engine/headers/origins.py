"""The connecting host in a from clause, read by the shape of the clause.

Servers disagree on whether the first word is the client's greeting or its reverse name, and
SpamAssassin guesses from the shape and from the clauses that follow. A reader returns None where
its shape settles nothing.
"""

import re
from collections.abc import Callable

from spamtune.engine.headers.ips import IP_LIKE, is_ip
from spamtune.engine.headers.trace import Client, Trace
from spamtune.errors import Unknown

Reader = Callable[[Trace, re.Match[bytes]], Client | None]


def shape(template: bytes) -> re.Pattern[bytes]:
    """Compile a pattern in which `IP` is an address, captured as `ip`."""
    return re.compile(template.replace(b"IP", b"(?P<ip>%s)" % IP_LIKE))


def fit(pattern: re.Pattern[bytes], text: bytes) -> re.Match[bytes] | None:
    """Match all of `text`, with a real address where the pattern has one."""
    found = pattern.fullmatch(text)
    return found if found and is_ip(found["ip"]) else None


def unbracketed(word: bytes) -> bytes | None:
    """The address in `[address]`."""
    return word[1:-1] if word[:1] == b"[" and word[-1:] == b"]" and is_ip(word[1:-1]) else None


_QMAIL_TAIL = re.compile(rb"(?: \(envelope-sender <[^ ]+>\))?")
_QMAIL_VERSION = re.compile(rb"\(qmail-[^ ]+\) with ")
_PROTOCOL_THEN_NOTE = re.compile(rb"with [^ ]+ \(")
_NOTE_THEN_SMTP = re.compile(rb"\([^)]+\) with E?SMTP")
_NON_WORD = bytes(set(range(256)) - set(b"_") - {c for c in range(128) if chr(c).isalnum()})


def _is_qmail(trace: Trace, tail: bytes) -> bool:
    return _QMAIL_TAIL.fullmatch(tail) is not None and trace.is_like_qmail


def _is_sendmail(trace: Trace) -> bool:
    return trace.has_version and not _QMAIL_VERSION.match(trace.rest)


def _qmail_client(trace: Trace, ip: bytes, helo: bytes, ident: bytes) -> Client:
    return Client(ip, trace.name, helo, ident, looked_up=trace.name != b"unknown")


def _named(trace: Trace, found: re.Match[bytes]) -> Client | None:
    """`greeting (name [address])`: the form of the standard."""
    rdns, ip, tail = found.group("rdns", "ip", "tail")
    if _is_sendmail(trace):
        ident = b""
        if rdns.startswith(b"IDENT:") and b"@" in rdns:
            ident, _, rdns = rdns[6:].partition(b"@")
        if b"@" in rdns:
            ident, _, rdns = rdns.partition(b"@")
        return Client(ip, rdns, trace.name, ident, looked_up=True)
    if tail == b")" and _PROTOCOL_THEN_NOTE.match(trace.rest):
        return Client(ip, rdns, trace.name, looked_up=True)
    if rdns in (b"HELO", b"EHLO", b"LHLO") and (client := _greeted_by_literal(trace)):
        return client
    if not tail.startswith(b")"):
        return None
    by = trace.by.rstrip(_NON_WORD)
    if not by:
        raise Unknown("a Received line has no receiving host")
    if rdns == b"softdnserr":
        return Client(ip, None, trace.name, by=by)
    return Client(ip, rdns, trace.name, looked_up=True, by=by)


_GREETED = shape(
    rb"\((?P<verb>HELO|EHLO|LHLO) (?P<helo>[^ ]*)\) "
    rb"(?P<open>\((?:(?P<ident>[^ ]*)@)?\[?|\[)IP(?P<close>\]?\)|\]|(?!\w))(?P<tail>.*)"
)


def _greeted_by_literal(trace: Trace) -> Client | None:
    """`(HELO [address])` looks like the standard form, and wins over it only for some servers."""
    found = fit(_GREETED, trace.notes)
    return _greeted_at_known_server(trace, found) if found else None


def _greeted_at_known_server(trace: Trace, found: re.Match[bytes]) -> Client | None:
    verb, helo, ip, tail = found.group("verb", "helo", "ip", "tail")
    brackets, rest = found["open"][:1] + found["close"][-1:], trace.rest
    plain = found["open"] + found["close"] + tail
    if verb == b"LHLO":
        known = plain == b"()" and rest.startswith(b"with LMTP")
    elif plain == b"[]":
        known = _NOTE_THEN_SMTP.match(rest) is not None
    else:
        known = plain == b"()" and re.match(rb"\(qpsmtpd/[^ ]+\) with E?SMTP", rest) is not None
    if known:
        return Client(ip, trace.name, helo)
    if verb != b"LHLO" and brackets == b"()" and found["ident"] != b"" and _is_qmail(trace, tail):
        if b"(" in helo or b")" in helo:
            raise Unknown("a Received line has brackets in its greeting")
        return _qmail_client(trace, ip, helo, found["ident"] or b"")
    return None


def _greeted(trace: Trace, found: re.Match[bytes]) -> Client | None:
    """`name (HELO greeting) (user@address)`: qmail and its imitators."""
    if client := _greeted_at_known_server(trace, found):
        return client
    if found["verb"] == b"LHLO" or found["open"] == b"[" or trace.is_fetch or not trace.rest:
        return None
    if b")" in found["helo"]:
        raise Unknown("a Received line has brackets in its greeting")
    annotated = (  # `(user@address with login)`
        not found["open"].endswith((b"[", b"(@"))
        and trace.origin.endswith(b")")
        and trace.rest.startswith(b"with ")
    )
    if found["close"].endswith(b")") or annotated:
        return Client(found["ip"], trace.name, found["helo"], found["ident"] or b"", looked_up=True)
    return None


def _literal(trace: Trace, found: re.Match[bytes]) -> Client | None:
    """`greeting ([address])`: the standard form for a client without a reverse name."""
    name, rest = trace.name, trace.rest
    ip, port, tail = found.group("ip", "port", "tail")
    if not port:
        if tail == b")" and is_ip(name) and re.search(rb"\bwith HTTP\b", trace.line):
            return Client(name)  # webmail: the browser comes first, then its proxy
        if (helo := re.fullmatch(rb" helo=([^ ]+)\)", tail)) and rest.startswith(b"with "):
            return Client(ip, name, helo[1])
        if tail == b")" and re.match(rb"via smtpd \(for [^ ]+\) with SMTP\(", rest):
            return Client(ip, None, name)
        if tail.startswith(b")") and _is_qmail(trace, tail[1:]):
            return _qmail_client(trace, ip, name, b"")
    if tail.startswith(b")") and rest:
        return Client(ip, None, name, looked_up=True)
    if port or trace.is_fetch:
        return None
    if tail == b" verified)" and rest.startswith(b"(") and b" (CommuniGate Pro" in trace.line:
        return Client(ip, name, name, looked_up=True)
    if re.fullmatch(rb" \[[^ ]+\]\)", tail) and rest.startswith(b"with "):
        return Client(ip, None, name)
    return None


def _glued(trace: Trace, found: re.Match[bytes]) -> Client | None:
    """`greeting (name[address])`."""
    rdns = found["rdns"]
    if not trace.rest:
        return None
    if rdns.startswith(b"<unknown") and rdns.endswith(b">"):
        return Client(found["ip"], None, trace.name)
    ignored = trace.is_fetch or trace.rest.startswith(b"(Content Technologies ")
    if b"." in rdns[1:-1] or not (rdns.endswith(b"@") or ignored):
        return Client(found["ip"], rdns, trace.name, looked_up=True)
    return None


def _plain(trace: Trace, found: re.Match[bytes]) -> Client | None:
    """`name (address)`, `name (user@address)` or `greeting (user@[address])`."""
    ident, ip, tail = found.group("ident", "ip", "tail")
    if found["open"] and ident is not None and tail.startswith(b"]") and trace.has_version:
        return Client(ip, None, trace.name, ident, looked_up=True)
    if (after := tail.removeprefix(b"]")).startswith(b")"):
        if ident != b"" and _is_qmail(trace, after[1:]):
            return _qmail_client(trace, ip, trace.name, ident or b"")
        if trace.rest and not trace.is_fetch:
            return Client(ip, trace.name, trace.name, ident or b"", looked_up=True)
    elif ident and not found["open"] and tail == b" with login)" and not trace.is_fetch:
        at_yahoo = trace.by[1:].endswith(b".yahoo.com") and trace.rest.startswith(b"with SMTP")
        if at_yahoo and not (is_ip(trace.name) or unbracketed(trace.name)):
            return Client(ip, None, trace.name)
    return None


def _spaced(trace: Trace, found: re.Match[bytes]) -> Client | None:
    """`name ( [address])`: Gmail's when there is no reverse name, and some webmail."""
    return Client(found["ip"]) if trace.rest else None


def _trailing(trace: Trace, found: re.Match[bytes]) -> Client | None:
    """`greeting [address]`."""
    own_address, _, after = trace.rest.partition(b" ")
    if unbracketed(own_address) and after.startswith(b"with "):
        return Client(found["ip"], None, trace.name, looked_up=True)
    return Client(found["ip"], None, trace.name) if trace.rest and not trace.is_fetch else None


_AFTER_NAME: tuple[tuple[re.Pattern[bytes], Reader], ...] = (
    (shape(rb"\((?P<rdns>[^ ]++) \[IP\](?P<tail>.*)"), _named),
    (shape(rb"\(\[IP(?P<port>[.:]\d+)?\](?P<tail>.*)"), _literal),
    (_GREETED, _greeted),
    (shape(rb"\((?P<rdns>[^ ]+)\[IP\]\)"), _glued),
    (shape(rb"\((?:(?P<ident>[^ ]*)@)?(?P<open>\[)?IP(?P<tail>[\]) ].*)"), _plain),
    (shape(rb"\( \[IP\]\).*"), _spaced),
    (shape(rb"\[IP\]"), _trailing),
)
_NAMELESS = shape(rb"\((?:(?P<helo>[^ ]+) (?=\[.*\]\)))?\[?IP\]?\)")
_JOINED = shape(rb"(?P<rdns>[^ ]+)\(IP\)")
_SETTING = re.compile(rb"(helo|ident)=([^ ]*)")


def read_origin(trace: Trace) -> Client | None:
    for pattern, read in _AFTER_NAME:
        if (found := fit(pattern, trace.notes)) and (client := read(trace, found)):
            return client
    if not trace.rest:
        return None
    if found := fit(_NAMELESS, trace.origin):
        return Client(found["ip"], None, found["helo"])
    if address := unbracketed(trace.origin):
        return Client(address)
    if trace.is_fetch:
        return None
    if found := fit(_JOINED, trace.origin):
        return Client(found["ip"], found["rdns"], looked_up=trace.rest.startswith(b"via smap "))
    return _address_first(trace)


def _address_first(trace: Trace) -> Client | None:
    """`address (HELO greeting)`, `[address] (helo=greeting)` and the like."""
    name, notes, rest = trace.name, trace.notes, trace.rest
    bracketed, _, port = name.partition(b"]")
    literal = unbracketed(bracketed + b"]") if b"]" in name else None
    address = literal or (name if is_ip(name) else None)
    if not address or (b" " not in notes and rest.startswith(b"(Content Technologies ")):
        return None
    greeting = re.fullmatch(rb"\((account [^ ]+ )?(?:HELO|EHLO) ([^ ]*)\)", notes)
    if greeting and (rest.startswith(b"(") if literal and not port else not greeting[1]):
        return Client(address, None, greeting[2])
    one_note = re.fullmatch(rb"\([^)]+\)", notes) is not None
    if literal:
        return with_settings(Client(address), notes[1:-1]) if one_note and not port else None
    if rest.startswith(b"with ") and (one_note and notes[1:2].isalpha() and len(notes) > 3):
        return Client(address)
    says_how = rest.startswith(b"with ") and not rest.startswith(b"with BSMTP")
    if not notes and (says_how or re.match(rb"\((?:SMTPL|InterScan)\b", rest)):
        return Client(address)
    return None


def with_settings(client: Client, note: bytes) -> Client:
    """Take Exim's `helo=` and `ident=` from a note. The first of each counts."""
    for key, value in reversed(_SETTING.findall(note)):
        if key == b"ident":
            client.ident = value
        elif value:
            client.helo = value
    return client
