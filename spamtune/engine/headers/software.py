"""From clauses that are read by who wrote them: Postfix, Exim, Momentum and Microsoft's servers."""

import re

from spamtune.engine.headers.ips import IP_LIKE, is_ip
from spamtune.engine.headers.trace import Client, NoRelay, Trace
from spamtune.errors import Unknown


def _layout(text: bytes) -> re.Pattern[bytes]:
    return re.compile(text.replace(b"IP", b"(?P<ip>%s)" % IP_LIKE))


_POSTFIX = _layout(rb"(?P<helo>\S+) \((?P<rdns>\S+?) ?\[IP\]\)")
_SMTPSVC = _layout(rb"(?P<helo>\S+) \(\[IP\][\w ]*\)")
_EXCHANGE = _layout(rb"(?P<helo>\S+) \(\[?IP(?:%\w*)?\]?\)")
_EXCHANGE_BUILD = re.compile(
    rb"(?<!\S)with (?:Microsoft SMTP Server|mapi id)(?: \([^()]+\))? \d+(?:\.\d+){3}(?!\S)"
)
_ECELERITY = _layout(rb"(?:[\w.\[\]-]+ )?\(\[(?=[\d.]+:\d)IP:\d+\](?: helo=(?P<helo>[\w.-]+))?\)")
_WITH_PORT = re.compile(rb"\(\[[^\]]*:\d+\]")
_NAME = rb"[^\s()\[\]]+"
_SETTINGS = rb"(?P<settings>(?: ?\b(?:helo|ident|port)=[^\s()]+)*)"
_EXIM = [
    _layout(rb"(?P<rdns>%s) \(\[IP\](?::\d+)?(?=[ )])%s\)" % (_NAME, _SETTINGS)),
    _layout(rb"\[IP\] \((?=\w)%s\)" % _SETTINGS),
    _layout(rb"(?P<rdns>%s)(?: \((?P<helo>[^\s()=]+)\))? \[IP\]" % _NAME),
]
_LITERAL = _layout(rb"\[IP\](?::\d+ \((?P<helo>[^\s()]+)\))?")
_PLAINEST_FORMS = [
    (re.compile(rb"[\w.]+\.hotmail\.msn\.com with HTTP"), _layout(rb"(?=[\d.]+$)IP")),
    (
        re.compile(rb"[\w.-]+ with HTTP"),
        _layout(rb"(?=[\d.]+ )IP \(SquirrelMail authenticated user [\w.@-]+\)"),
    ),
    (
        re.compile(rb"[\w.-]+ \(Lotus Domino [\w .]+\) with E?SMTP id [\w:-]+"),
        _layout(rb"(?P<helo>[\w.-]+) \(\[(?=[\d.]+\])IP\]\)"),
    ),
]
_EXIM_LOCAL = re.compile(rb"with local(?:-\w+)? ")


def read_by_software(trace: Trace) -> Client | NoRelay | None:
    """None leaves the line to the general reader."""
    if b"Exim" in trace.line:
        has_address = trace.notes or b"[" in trace.line or b"(" in trace.name or is_ip(trace.name)
        return _exim(trace) if has_address or _EXIM_LOCAL.match(trace.rest) else None
    if b"(ecelerity" in trace.line and _WITH_PORT.search(trace.origin):
        if not (found := _fit(_ECELERITY, trace)) or b"(ecelerity " not in trace.rest:
            raise Unknown("a Received line from Momentum has a rare layout")
        return Client(found["ip"], helo=found["helo"])
    if trace.rest.startswith(b"(Postfix) with"):
        if found := _fit(_POSTFIX, trace):
            return Client(found["ip"], found["rdns"], found["helo"], looked_up=True)
    elif trace.rest.startswith(b"with Microsoft SMTPSVC"):
        if trace.origin == b"mail pickup service" and trace.rest.endswith(b"SMTPSVC"):
            return NoRelay.LOCAL
        if found := _fit(_SMTPSVC, trace):
            return Client(found["ip"], helo=found["helo"])
        if trace.notes.startswith(b"(["):
            raise Unknown("a Received line from Microsoft's server has a rare layout")
    elif _EXCHANGE_BUILD.search(trace.rest) and (found := _fit(_EXCHANGE, trace)):
        return Client(found["ip"], helo=found["helo"], id=b"")
    return None


def read_rare_software(trace: Trace) -> Client:
    """For webmail and others whose lines are known in their plainest form only."""
    for sign, layout in _PLAINEST_FORMS:
        if sign.fullmatch(b"%s %s" % (trace.by, trace.rest)) and (found := _fit(layout, trace)):
            return Client(found["ip"], helo=found.groupdict().get("helo", b""))
    raise Unknown("a Received line is from a rare mail server")


def _exim(trace: Trace) -> Client | NoRelay:
    if _EXIM_LOCAL.match(trace.rest) and b"[" not in trace.origin:
        return NoRelay.LOCAL
    found = next(filter(None, (_fit(layout, trace) for layout in _EXIM)), None)
    literal = None if found else _fit(_LITERAL, trace)
    if literal and b"with local" not in trace.rest:
        return Client(literal["ip"], helo=literal["helo"] or _first_remark(trace.rest))
    if not found or b"with local" in trace.rest:
        raise Unknown("a Received line from Exim has a rare layout")
    parts = found.groupdict(b"")
    settings = dict(word.split(b"=", 1) for word in parts.get("settings", b"").split())
    rdns = parts.get("rdns")
    helo = settings.get(b"helo") or parts.get("helo") or rdns
    return Client(parts["ip"], rdns, helo, settings.get(b"ident", b""))


def _first_remark(rest: bytes) -> bytes:
    """For want of a greeting, a single word in brackets is taken for one, such as the cipher."""
    if b"helo" in rest.lower() or b"ident=" in rest:
        raise Unknown("a Received line from Exim has a rare layout")
    remark = re.search(rb"\((\S+)\) ", rest)
    return remark[1] if remark else b""


def _fit(layout: re.Pattern[bytes], trace: Trace) -> re.Match[bytes] | None:
    found = layout.fullmatch(trace.origin)
    return found if found and is_ip(found["ip"]) else None
