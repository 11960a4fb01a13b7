"""HeaderEval: mail that claims a large provider's address but did not pass through its servers.

The Received lines are searched as one text with single spaces. In a sign, `*` stands for the rest
of a word, `+` for at least one more byte of it, `#` for a number and `IP` for an address. Braces
hold a regular expression.
"""

import re
from collections.abc import Callable

from spamtune.engine.evals._common import header, simple
from spamtune.engine.headers import Headers
from spamtune.engine.headers.ips import IP_LIKE, first_ip, is_ip
from spamtune.engine.message import Message

_WILDCARDS = {b"*": rb"\S*", b"+": rb"\S+", b"#": rb"\d+", b"IP": b"(%s)" % IP_LIKE}
_SIGN_PIECE = re.compile(rb"\{(.*?)\}|(IP|[*+#])|(.)")


def _signs(*signs: bytes) -> Callable[[bytes], bool]:
    """A test for any of the signs."""

    def expand(piece: re.Match[bytes]) -> bytes:
        return b"(?:%s)" % piece[1] if piece[1] else _WILDCARDS.get(piece[2]) or re.escape(piece[3])

    patterns = [re.compile(_SIGN_PIECE.sub(expand, sign)) for sign in signs]
    return lambda text: any(
        all(map(is_ip, found.groups())) for pattern in patterns for found in pattern.finditer(text)
    )


def _route(message: Message) -> bytes:
    return _single_spaced(header(message, "Received"))


def _single_spaced(text: bytes) -> bytes:
    return b" ".join(text.split()) + b" "


def _claims(message: Message, domain: bytes) -> bool:
    before, found, after = header(message, "From:addr").lower().rpartition(domain)
    return bool(found) and not after and not re.match(rb"\w", before[-1:])


_EZMLM = _signs(rb"{(?m:^)}contact {(?=\S+@[^\s;])}{\S++(?<=;)} run by ezmlm{(?m:$)}")
_EZMLM_LIST = _signs(rb"{(?m:^)}mailing list +@{\S}")
_QMAIL = re.compile(rb"qmail \d+ invoked (?:from network|by .{3,20})\); \d+ .{3} \d")
_MSN_GROUPS = _signs(b"from groups.msn.com (+.msn.com ")


def _route_was_removed(message: Message) -> bool:
    received = header(message, "Received")
    if not received or _MSN_GROUPS(received):
        return True
    return (
        _EZMLM(header(message, "Mailing-List"))
        and _EZMLM_LIST(header(message, "Delivered-To"))
        and _QMAIL.search(received) is not None
    )


@simple("HeaderEval")
def gated_through_received_hdr_remover(message: Message) -> bool:
    """A list server that drops the earlier Received lines hides the evidence."""
    return message.derived(_route_was_removed)


_AOL_RELAY = re.compile(rb" rly-[a-z]{2}\d\d\.")
_REAL_AOL = _signs(b"/AOL-#.#.#)", b"ESMTP id {RELAY|MAILRELAY|MAILIN}")


@simple("HeaderEval")
def check_for_fake_aol_relay_in_rcvd(message: Message) -> bool:
    route = message.derived(_route)
    return bool(_AOL_RELAY.search(route.lower())) and not _REAL_AOL(route)


_MSN_SERVER = re.compile(rb"from mail pickup service by (p\d\d\.groups\.msn\.com)\b")


@simple("HeaderEval")
def check_for_msn_groups_headers(message: Message) -> bool:
    server = _MSN_SERVER.search(header(message, "Received"))
    group = server and re.search(rb"(?i)<([^\s<]+)@groups\.msn\.com>", header(message, "To"))
    if not server or not group:
        return False
    name, own_id = group[1], header(message, "Message-Id")
    if name == b"notifications":
        return bool(re.match(rb"<\S+@%s>" % re.escape(server[1]), own_id))
    bounces = name + b"-bounce@groups.msn.com" in header(message, "EnvelopeFrom:addr")
    return bounces and bool(re.match(rb"<%s-\S+@groups\.msn\.com>" % re.escape(name), own_id))


_HOTMAIL_WEB = _signs(
    rb"from {\S*\.|}hotmail{.}com (+.hotmail{\.msn|}.com{[ )]}",
    rb"from *.hotmail{.}com ([IP]{[ ):]}",
    rb"from + by +.hotmail{\.msn|}.com with HTTP;",
    b"from [66.218.+] by +.yahoo.com",
)
_OUTLOOK = _signs(
    b"from *.outbound.protection.outlook.com (+.outbound.protection.outlook.com{[ )]}",
    b"from *.{eur|nam}prd#.prod.outlook.com (IP)",
)
_GREETS_AS_HOTMAIL = _signs(
    rb"{from|HELO} *hotmail.com{\b}", rb"{(?<!\S)(?>\S*?helo=)}*hotmail.com{\b}"
)


def _is_excused_from_hotmail(message: Message) -> bool:
    route, organisation = message.derived(_route), header(message, "X-OriginatorOrg")
    return (
        b"from mail pickup service by hotmail.com with Microsoft SMTPSVC;" in route
        or check_for_msn_groups_headers(message) != 0
        or message.derived(_route_was_removed)
        or (_HOTMAIL_WEB(route) and first_ip(header(message, "X-Originating-IP")) is not None)
        or (
            _OUTLOOK(route)
            and (b"hotmail.com" in organisation or b"msonline-outlook" in organisation)
        )
    )


def _greets_as_hotmail(message: Message) -> bool:
    route = message.derived(_route)
    return b"hotmail.com" in route and _GREETS_AS_HOTMAIL(route)


@simple("HeaderEval")
def check_for_forged_hotmail_received_headers(message: Message) -> bool:
    return _greets_as_hotmail(message) and not _is_excused_from_hotmail(message)


@simple("HeaderEval")
def check_for_no_hotmail_received_headers(message: Message) -> bool:
    return _claims(message, b"hotmail.com") and not (
        _greets_as_hotmail(message) or _is_excused_from_hotmail(message)
    )


_EUDORAMAIL = _signs(b"by *whowhere{.}com;")


@simple("HeaderEval")
def check_for_forged_eudoramail_received_headers(message: Message) -> bool:
    if not _claims(message, b"eudoramail.com") or message.derived(_route_was_removed):
        return False
    return not (_EUDORAMAIL(message.derived(_route)) and first_ip(header(message, "X-Sender-Ip")))


_YAHOO = _signs(
    rb"by web{(?>\S+?\.mail)}*.yahoo.com via HTTP",
    rb"by sonic{(?>\S+?\.consmr\.mail)}*.yahoo.com with HTTP",
    b"by smtp+.yahoo.com with SMTP",
    b"from [IP] by +.{groups|scd|dcn}.yahoo.com with NNFMP",
    rb"by {\w+}.{\w+}.yahoo.com (#.#.#/#.#.#){ with ESMTP|} id {\w}",
)
_YAHOO_BULK = _signs(rb"{\b}mailer#.bulk.scd.yahoo.com{\b}")


@simple("HeaderEval")
def check_for_forged_yahoo_received_headers(message: Message) -> bool:
    if not _claims(message, b"yahoo.com") or message.derived(_route_was_removed):
        return False
    relays = message.derived(Headers).relays
    if any(r.rdns[1:].endswith(b".yahoo.com") for r in relays.trusted + relays.untrusted[:1]):
        return False
    resent = header(message, "Resent-From") and header(message, "Resent-To")
    route = _single_spaced(
        (resent and header(message, "X-Received")) or header(message, "Received")
    )
    is_bulk = header(message, "From:addr").lower().endswith(b"@reply.yahoo.com")
    return not (_YAHOO(route) or (is_bulk and _YAHOO_BULK(route)))


_JUNO_NAME = re.compile(rb"\b(?:juno|untd)\.com")
_ENCLOSED_ADDRESS = re.compile(rb"[\[(](%s)[\])]" % IP_LIKE)


def _came_from_juno(line: bytes) -> bool:
    clause = line.partition(b"from")[2].rpartition(b"by")[0]
    name = _JUNO_NAME.search(clause)
    return name is not None and any(map(is_ip, _ENCLOSED_ADDRESS.findall(clause, name.end())))


@simple("HeaderEval")
def check_for_forged_juno_received_headers(message: Message) -> bool:
    if not _claims(message, b"juno.com") or message.derived(_route_was_removed):
        return False
    if not header(message, "X-Originating-IP") or b"Juno " not in header(message, "X-Mailer"):
        return True
    return not any(
        _came_from_juno(line) or b" cookie.juno.com " in line or b" cookie.untd.com " in line
        for line in message.header(b"received")
    )


_GMAIL_INSIDE = _signs(rb"by {10\.|2002:a\d\d:\w++:}+ with SMTP id {\S}")
_GMAIL_SUBMITTED = _signs(rb"by smtp.googlemail.com with ESMTPSA id {\S}")
_GMAIL_TOKEN_BYTES = 60


@simple("HeaderEval")
def check_for_forged_gmail_received_headers(message: Message) -> bool:
    if not _claims(message, b"gmail.com"):
        return False
    tokens = (header(message, name) for name in ("X-Gm-Message-State", "X-Google-Smtp-Source"))
    return not (
        min(map(len, tokens)) >= _GMAIL_TOKEN_BYTES
        or _GMAIL_INSIDE(header(message, "X-Received"))
        or _GMAIL_SUBMITTED(header(message, "Received"))
    )


_LIST_LEAVER = re.compile(rb"(?i)<mailto:(?:leave-[^\s<]+|[^\s<]+-unsubscribe)@[^\s<]+>$")


@simple("HeaderEval")
def check_messageid_not_usable(message: Message) -> bool:
    """Some servers replace the Message-ID."""
    received = header(message, "Received")
    return (
        _LIST_LEAVER.search(header(message, "List-Unsubscribe")) is not None
        or message.derived(_route_was_removed)
        or b"/CWT/DCE)" in received
        or b"iPlanet Messaging Server" in received
    )
