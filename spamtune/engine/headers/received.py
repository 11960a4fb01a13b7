"""One Received field as SpamAssassin understands it: a relay, or a reason for there being none."""

import re
from dataclasses import dataclass

from spamtune.engine.headers.authentication import authentication
from spamtune.engine.headers.ips import is_ip, without_tag
from spamtune.engine.headers.local import is_local
from spamtune.engine.headers.origins import fit, read_origin, shape
from spamtune.engine.headers.software import read_by_software, read_rare_software
from spamtune.engine.headers.trace import Client, NoRelay, Trace
from spamtune.engine.headers.words import between, digit_counts
from spamtune.engine.settings import Settings
from spamtune.engine.tables import Tables
from spamtune.errors import Unknown


@dataclass(slots=True)
class Relay:
    ip: bytes
    rdns: bytes = b""
    helo: bytes = b""
    by: bytes = b""
    ident: bytes = b""
    envfrom: bytes | None = None
    id: bytes = b""
    auth: bytes = b""
    lacks_reverse_name: bool = False  # the server looked for one and found none
    internal: bool = False
    msa: bool = False

    def describe(self) -> bytes:
        """Its entry in the X-Spam-Relays-* pseudo-headers."""
        names = b"ip=%s rdns=%s helo=%s by=%s" % (self.ip, self.rdns, self.helo, self.by)
        sender = b"ident=%s envfrom=%s" % (self.ident, self.envfrom or b"")
        handling = b"intl=%d id=%s auth=%s msa=%d" % (self.internal, self.id, self.auth, self.msa)
        return b"[ %s %s %s ]" % (names, sender, handling)


@dataclass(frozen=True, slots=True)
class Scanned:
    """qmail-scanner's line is no relay, but gives the envelope sender for the line below it."""

    envfrom: bytes | None


_NO_TABLES = Tables(Settings())
_UNSAFE = b" \0#[]()<>|"
_DEFUSE = bytes.maketrans(_UNSAFE, b"!" * len(_UNSAFE))
_GREETING = rb"([^\0- \x7f-\xff%s]+)" % re.escape(b"\"'`()<>[]{}#,;|~")  # up to punctuation
_GREETINGS = (
    re.compile(rb"helo=(?<!\whelo=)" + _GREETING),
    re.compile(rb"(?:HELO|EHLO) (?<!\w.....)" + _GREETING),
)
_ID_ENDS = bytes.maketrans(b"<>;", b"   ")
_SHORTEST_ID = 3
_SENDER_LABELS = (
    *(b"envelope-" + role + gap for role in (b"from", b"sender") for gap in (b" ", b"=")),
    *(b"return-path ", b"return-path: "),
)
_SENDER = re.compile(rb"(?:%s)([^ ]*\w)" % b"|".join(_SENDER_LABELS))
_LITERAL = shape(rb"\[IP\]")
_STANDARD = shape(rb"\([^ ]++ \[IP\]\)")


def read_received(field: bytes, tables: Tables = _NO_TABLES) -> Relay | Scanned | NoRelay:
    """Raises Unknown for the few layouts whose reading is not settled here."""
    field = b" ".join(field.split())
    while field.endswith(b";"):
        field = field.rstrip(b"; ")
    if not field[:6].lower().removeprefix(b"(").startswith(b"from "):
        return NoRelay.LOCAL
    if _has_only_names(field) or b" with local for " in field + b" ":
        return NoRelay.LOCAL
    trace = Trace(field)
    if _is_ambiguous(trace):
        raise Unknown("a Received line has a damaged by clause, or several")
    client = _read_client(trace) if trace.keyword == b"from" else _read_misspelt(trace)
    return _relay(trace, client, tables) if isinstance(client, Client) else client


def _is_ambiguous(trace: Trace) -> bool:
    """A second `by` is harmless only after a bare name or in the standard form."""
    if not trace.by:
        return b"by" in trace.origin or b"Exim" in trace.origin
    if b"by" not in (trace.name, trace.by) and b" by " not in b" " + trace.rest:
        return False
    standard = trace.has_version and fit(_STANDARD, trace.notes) and b") by " not in trace.rest
    return not (standard or (b"@" in trace.origin and not trace.notes))


def _has_only_names(field: bytes) -> bool:
    """`from NAME by HOST;`, where NAME is no address in square brackets."""
    words = field.split(b" ", 4)
    if len(words) < 4 or words[2].lower() != b"by" or words[0].lower() != b"from":
        return False
    is_literal = between(words[1], b"[", b"]").replace(b".", b"0").isdigit()
    host, ended, _ = b" ".join(words[3:]).partition(b";")
    return bool(ended) and len(host.split()) == 1 and not is_literal


def _read_client(trace: Trace) -> Client | Scanned | NoRelay:
    if trace.by:
        if _RARE_ORIGIN.search(trace.origin) or _RARE_SOFTWARE.search(trace.line):
            return read_rare_software(trace)
        if known := read_by_software(trace):
            return known
        if client := read_origin(trace):
            return client
    if trace.is_fetch:
        return NoRelay.FETCHED
    if local := _local_handover(trace):
        return local
    guess = _first_literal(trace)
    if isinstance(guess, Client):
        guess.helo = _greeting(trace.line) or trace.name
    return guess


_RARE_SOFTWARE = re.compile(
    rb"Mail authenticated user |\(WebMailUI|\(Lotus Domino|\(Scalix|\[XMail "
    rb"|\.hotmail\.msn\.com(?: |$)"
)
_RARE_ORIGIN = re.compile(rb"\[\(|, (?:HELO |EHLO |claiming to be)|\) via |\((?:HELO|EHLO) [^ )]* ")


def _read_misspelt(trace: Trace) -> Client | NoRelay:
    """After `(from`, `From` or `FROM`, only an address in square brackets counts."""
    if trace.keyword == b"(from":
        if trace.origin[1:].endswith(b"@localhost)") and not trace.notes and trace.rest:
            return NoRelay.LOCAL
        if trace.rest.startswith(b"(NAVGW ") and (found := fit(_GATEWAY, trace.notes)):
            return Client(found["ip"], None, trace.name)
    if b"(jqueuemail)" in trace.line or (trace.keyword == b"FROM" and b"]) BY " in trace.line):
        raise Unknown("a Received line is from a rare mail server")
    return _first_literal(trace)


_GATEWAY = shape(rb"\[IP\]\)")


def _first_literal(trace: Trace) -> Client | NoRelay:
    for found in _LITERAL.finditer(trace.line) if trace.by not in (b"", b"0") else ():
        if is_ip(found["ip"]):
            return Client(found["ip"])
    return NoRelay.UNREADABLE


_MAX_SCANNER_NOTE = 100


def _local_handover(trace: Trace) -> Scanned | NoRelay | None:
    note, is_scanner, _ = between(trace.rest, b"(", b"").partition(b") with qmail-scanner")
    is_from_host = not trace.notes and b"@" not in trace.name[1:-1]
    if is_scanner and is_from_host and len(note) <= _MAX_SCANNER_NOTE:
        return Scanned(_sender(trace.line))
    return NoRelay.LOCAL if is_local(trace) else None


def _relay(trace: Trace, client: Client, tables: Tables) -> Relay:
    line = trace.line
    rdns = (client.rdns or b"").rstrip(b".")
    if rdns.startswith(b"[") or rdns.lower() == b"unknown":
        rdns = b""
    return Relay(
        ip=canonical(client.ip),
        rdns=rdns.translate(_DEFUSE),
        helo=(_greeting(line) if client.helo is None else client.helo).translate(_DEFUSE),
        by=(client.by or trace.by).removesuffix(b";").translate(_DEFUSE),
        ident=client.ident.translate(_DEFUSE),
        envfrom=_sender(line) if trace.keyword == b"from" else None,
        id=_queue_id(line) if client.id is None else client.id,
        auth=authentication(trace, tables),
        lacks_reverse_name=client.looked_up and not rdns,
    )


def canonical(ip: bytes) -> bytes:
    """An address without its tag, and an IPv4 address even where it came as IPv6."""
    if b":" not in ip:
        return ip
    ip = without_tag(ip)
    zeros, _, inner = ip.lower().rpartition(b":ffff:")
    is_mapped = b":" in zeros and not zeros.strip(b"0:") and len(digit_counts(inner, b".")) == 4
    return inner if is_mapped else ip


def _queue_id(line: bytes) -> bytes:
    for piece in line.split(b" id ")[1:]:
        word = piece.removeprefix(b"<").translate(_ID_ENDS).partition(b" ")[0]
        if len(word) >= _SHORTEST_ID:
            return word
    return b""


def _greeting(line: bytes) -> bytes:
    found = _GREETINGS[0].search(line) or _GREETINGS[1].search(line)
    return found[1] if found else b""


def _sender(line: bytes) -> bytes | None:
    found = _SENDER.search(line.lower())
    return line[slice(*found.span(1))].lstrip(b"<").translate(_DEFUSE) if found else None
