"""From clauses that SpamAssassin reads in a special way because the server names its software."""

import re

from spamtune.engine.headers.ips import first_ip, is_ip
from spamtune.engine.headers.origins import fit, shape, unbracketed, with_settings
from spamtune.engine.headers.trace import Client, NoRelay, Trace
from spamtune.errors import Unknown

_POSTFIX = shape(rb"\((?P<rdns>[^ ]+?) ?\[IP\]\)")
_SMTPSVC = shape(rb"\(\[IP\][^)]{0,40}\)")
_EXCHANGE = shape(rb"\(\[?IP(?:%[-A-Z0-9._~]*)?\]?\)")
_EXCHANGE_BUILD = re.compile(
    rb" with (?:mapi id|Microsoft SMTP Server) (?:\([^()]+\) )?\d+(?:\.\d+){3}(?![^ ])"
)
_ECELERITY = shape(
    rb"(?:[^ ]+ \(\[(?=[^ ]+\Z)|\(\[(?=.* helo=))IP:\d+\](?: helo=(?P<helo>[^ ]+))?\)"
)
_EXIM_NOTED = shape(rb"\(\[IP\](?P<settings>.*)\)")
_EXIM_PLAIN = shape(rb"\[IP\](?::\d+)?")
_LOOSE_ADDRESS = shape(rb" \[IP(?:\.\d+)?\] ")
_ONE_WORD_NOTE = re.compile(rb" \(([^ ]+)\) ")
_BROWSER = shape(rb"(?<![\w:])IP\b(?![-.])")


def read_by_software(trace: Trace) -> Client | NoRelay | None:
    line = trace.line
    if b"Mail authenticated user " in line and (client := _squirrelmail(trace)):
        return client
    if b"(WebMailUI)" in line and b"aol.com" in line:
        return _aol(trace)
    if b" SMTPSVC" in line:
        found = fit(_SMTPSVC, trace.notes)
        if found and trace.rest.startswith(b"with Microsoft SMTPSVC"):
            return Client(found["ip"], None, trace.name)
        if trace.origin == b"mail pickup service" and trace.rest == b"with Microsoft SMTPSVC":
            return NoRelay.LOCAL
    elif _EXCHANGE_BUILD.search(line):
        if found := fit(_EXCHANGE, trace.notes):
            return Client(found["ip"], None, trace.name, id=b"")
    elif b"[XMail " in line or b"(Scalix SMTP Relay" in line:
        raise Unknown("a Received line is from a rare mail server")
    elif b"(ecelerity" in line:
        if trace.rest and (found := fit(_ECELERITY, trace.origin)):
            return Client(found["ip"], None, found["helo"])
    elif b"Exim" in line:
        return _exim(trace)
    elif b" (Postfix) with" in line:
        if trace.rest and (found := fit(_POSTFIX, trace.notes)):
            return Client(found["ip"], found["rdns"], trace.name, looked_up=True)
    elif b" (Lotus Domino " in line and trace.rest.startswith(b"(Lotus"):
        notes = trace.notes
        if notes[:1] + notes[-1:] == b"()" and (address := unbracketed(notes[1:-1])):
            return Client(address, None, trace.name)
    return _hotmail(trace) if trace.by.endswith(b".hotmail.msn.com") and trace.rest else None


def _squirrelmail(trace: Trace) -> Client | None:
    """The browser is the first address that stands 10 to 80 bytes before `by`."""
    if not re.search(rb" \((?:Squirrel|NaS)Mail authenticated user ", trace.line):
        return None
    if trace.rest.startswith(b"with HTTP"):
        for found in _BROWSER.finditer(trace.origin):
            if is_ip(found["ip"]) and 10 <= len(trace.origin) + 1 - found.end() <= 80:
                return Client(found["ip"])
    return None


def _aol(trace: Trace) -> Client:
    own = re.match(rb"\(([^ ]+)\) with HTTP \(WebMailUI\)", trace.rest)
    if own and is_ip(own[1]) and is_ip(trace.origin):
        return Client(trace.origin)
    raise Unknown("a Received line imitates AOL's webmail")


def _hotmail(trace: Trace) -> Client:
    if trace.notes and first_ip(trace.notes):
        raise Unknown("a Received line imitates Hotmail's webmail")
    return Client(trace.name if is_ip(trace.name) else b"")


def _exim(trace: Trace) -> Client | NoRelay | None:
    """Exim writes the reverse name first, and the greeting only where it differs."""
    name, notes = trace.name, trace.notes
    if re.search(rb"\bwith local(?:-[^ ]+)? ", trace.line):
        return NoRelay.LOCAL
    if trace.rest:
        if notes[:1] + notes[-1:] == b"()" and (address := unbracketed(name)):
            return with_settings(Client(address), notes[1:-1])
        if found := fit(_EXIM_NOTED, notes):
            return with_settings(Client(found["ip"], name, name), found["settings"])
        if found := fit(_EXIM_PLAIN, notes):
            return Client(found["ip"], name, name)
    # Version 3: `name (greeting) [address]`.
    clauses = trace.line[len(b"from ") :]
    found = next((f for f in _LOOSE_ADDRESS.finditer(clauses) if is_ip(f["ip"])), None)
    if clauses.count(b"by ") != 1 or not trace.rest:
        raise Unknown("a Received line imitates Exim's")
    return Client(found["ip"], name, exim_greeting(trace)) if found else None


def exim_greeting(trace: Trace) -> bytes | None:
    note = _ONE_WORD_NOTE.search(trace.line, len(b"from "))
    return note[1] if note else None
