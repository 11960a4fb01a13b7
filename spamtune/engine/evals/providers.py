"""HeaderEval: mail that claims a large provider's address but did not pass through its servers.

Servers are recognised by the from and by clauses that they leave in the Received fields.
"""

import re
from fnmatch import fnmatchcase

from spamtune.engine.evals._common import ends_with_word, header, simple
from spamtune.engine.evals._route import is_below, was_removed
from spamtune.engine.headers import Headers
from spamtune.engine.headers.ips import IP_LIKE, first_ip, is_ip
from spamtune.engine.headers.words import Clause, between, clauses, digit_counts
from spamtune.engine.message import Message
from spamtune.errors import Unknown


def _route(message: Message) -> bytes:
    return _single_spaced(header(message, "Received"))


def _single_spaced(text: bytes) -> bytes:
    return b" ".join(text.split()) + b" "


def _claims(message: Message, domain: bytes) -> bool:
    return ends_with_word(header(message, "From:addr").lower(), domain)


def _must_show_route(message: Message, domain: bytes) -> bool:
    return _claims(message, domain) and not message.derived(was_removed)


@simple("HeaderEval")
def gated_through_received_hdr_remover(message: Message) -> bool:
    return message.derived(was_removed)


_AOL_QUEUES = (b"MAILIN", b"MAILRELAY", b"RELAY")


@simple("HeaderEval")
def check_for_fake_aol_relay_in_rcvd(message: Message) -> bool:
    """A host is named like AOL's relays, `rly-ab01`, without their queue ids or their version."""
    route = message.derived(_route)
    names = route.lower().split(b" rly-")[1:]
    if not any(name[:2].isalpha() and name[2:4].isdigit() and name[4:5] == b"." for name in names):
        return False
    versions = (piece.partition(b")")[0] for piece in route.split(b"/AOL-")[1:])
    return not (
        any(queue.startswith(_AOL_QUEUES) for queue, _ in clauses(route, b"ESMTP id"))
        or any(len(digit_counts(version, b".")) == 3 for version in versions)
    )


@simple("HeaderEval")
def check_for_msn_groups_headers(message: Message) -> bool:
    """The service has closed, so its rare messages are left to SpamAssassin."""
    is_to_group = b"@groups.msn.com>" in header(message, "To").lower()
    if is_to_group and b".groups.msn.com" in header(message, "Received"):
        raise Unknown("the message may come from MSN Groups")
    return False


_HOTMAIL = (b"hotmail.com", b"hotmail.msn.com")
_OUTLOOK_EXIT = b"outbound.protection.outlook.com"
_OUTLOOK_REGIONS = (b".eurprd", b".namprd")
_HOTMAIL_ORGANISATIONS = (b"hotmail.com", b"msonline-outlook")
_HOTMAIL_PICKUP = b"mail pickup service by hotmail.com with Microsoft SMTPSVC;"
_YAHOO_GROUPS_NETWORK = b"[66.218."


def _first_noted(origin: Clause) -> bytes:
    """The first word in the round brackets after the client's name."""
    return between(origin.rest.partition(b" ")[0], b"(", b"").partition(b")")[0]


def _is_hotmail_web(origin: Clause) -> bool:
    """A hop that may bring a message written in a browser at Hotmail."""
    if origin.rest.startswith(b"by "):
        receiver, _, manner = origin.rest.removeprefix(b"by ").partition(b" ")
        if between(origin.word, _YAHOO_GROUPS_NETWORK, b"]") and b".yahoo.com" in receiver[1:]:
            return True
        return is_below(receiver, *_HOTMAIL) and manner.startswith(b"with HTTP;")
    noted, is_server = _first_noted(origin), origin.word.endswith(b".hotmail.com")
    if is_below(noted, *_HOTMAIL):
        return is_server or origin.word == b"hotmail.com"
    address, closed, port = between(noted, b"[", b"").partition(b"]")
    return is_server and bool(closed) and port[:1] in b":" and is_ip(address)


def _is_outlook(origin: Clause) -> bool:
    noted = _first_noted(origin)
    if origin.word.endswith(b"." + _OUTLOOK_EXIT):
        return is_below(noted, _OUTLOOK_EXIT)
    cluster = between(origin.word, b"", b".prod.outlook.com")
    is_inside = cluster[-1:].isdigit() and cluster.rstrip(b"0123456789").endswith(_OUTLOOK_REGIONS)
    return is_inside and origin.rest.startswith(b"(%s)" % noted) and is_ip(noted)


def _is_excused_from_hotmail(message: Message) -> bool:
    route, organisation = message.derived(_route), header(message, "X-OriginatorOrg")
    if message.derived(was_removed) or b"from " + _HOTMAIL_PICKUP in route:
        return True
    origins = clauses(route, b"from")
    is_hotmail_tenant = any(name in organisation for name in _HOTMAIL_ORGANISATIONS)
    if is_hotmail_tenant and any(map(_is_outlook, origins)):
        return True
    if any(map(_is_hotmail_web, origins)) and first_ip(header(message, "X-Originating-IP")):
        return True
    return bool(check_for_msn_groups_headers(message))


_HOTMAIL_NAME = re.compile(rb"hotmail\.com(?!\w)")


def _greets_as_hotmail(message: Message) -> bool:
    route = message.derived(_route)
    if b"hotmail.com" not in route:
        return False
    greetings = [word for keyword in (b"from", b"HELO") for word, _ in clauses(route, keyword)]
    greetings += [word.partition(b"helo=")[2] for word in route.split()]
    return any(map(_HOTMAIL_NAME.search, greetings))


@simple("HeaderEval")
def check_for_forged_hotmail_received_headers(message: Message) -> bool:
    return _greets_as_hotmail(message) and not _is_excused_from_hotmail(message)


@simple("HeaderEval")
def check_for_no_hotmail_received_headers(message: Message) -> bool:
    return _claims(message, b"hotmail.com") and not (
        _greets_as_hotmail(message) or _is_excused_from_hotmail(message)
    )


@simple("HeaderEval")
def check_for_forged_eudoramail_received_headers(message: Message) -> bool:
    if not _must_show_route(message, b"eudoramail.com"):
        return False
    passed = any(b"whowhere.com;" in host for host, _ in clauses(message.derived(_route), b"by"))
    return not (passed and first_ip(header(message, "X-Sender-Ip")))


# How Yahoo's servers take mail in, and their names without `.yahoo.com`.
_YAHOO_ENTRANCES = {
    b"via HTTP": b"web?*.mail*",
    b"with HTTP": b"sonic?*.consmr.mail*",
    b"with SMTP": b"smtp?*",
}
_YAHOO_LIST_DOMAINS = (b"dcn.yahoo.com", b"groups.yahoo.com", b"scd.yahoo.com")


def _is_yahoo_entrance(receiver: Clause) -> bool:
    if not (name := between(receiver.word, b"", b".yahoo.com")):
        return False
    for manner, names in _YAHOO_ENTRANCES.items():
        if receiver.rest.startswith(manner):
            return fnmatchcase(name, names)
    # Otherwise Sendmail, with its two version numbers, on a host such as `e1.member`.
    note, _, rest = receiver.rest.partition(b" ")
    versions = [len(digit_counts(part, b".")) for part in between(note, b"(", b")").split(b"/")]
    labels = [label.replace(b"_", b"0").isalnum() for label in name.split(b".")]
    has_id = rest.removeprefix(b"with ESMTP ").startswith(b"id ")
    return versions == [3, 3] and labels == [True, True] and has_id


def _is_yahoo_list(origin: Clause) -> bool:
    receiver, _, manner = between(origin.rest, b"by ", b"").partition(b" ")
    return (
        manner.startswith(b"with NNFMP")
        and is_below(receiver, *_YAHOO_LIST_DOMAINS)
        and is_ip(between(origin.word, b"[", b"]"))
    )


def _names_yahoo_bulk_server(route: bytes) -> bool:
    first_labels = (re.split(rb"\W", text)[-1] for text in route.split(b".bulk.scd.yahoo.com")[:-1])
    return any(between(label, b"mailer", b"").isdigit() for label in first_labels)


@simple("HeaderEval")
def check_for_forged_yahoo_received_headers(message: Message) -> bool:
    if not _must_show_route(message, b"yahoo.com"):
        return False
    relays = message.derived(Headers).relays
    if any(is_below(relay.rdns, b"yahoo.com") for relay in relays.trusted + relays.untrusted[:1]):
        return False
    resent = header(message, "Resent-From") and header(message, "Resent-To")
    route = _single_spaced(
        (resent and header(message, "X-Received")) or header(message, "Received")
    )
    is_bulk = header(message, "From:addr").lower().endswith(b"@reply.yahoo.com")
    return not (
        any(map(_is_yahoo_entrance, clauses(route, b"by")))
        or any(map(_is_yahoo_list, clauses(route, b"from")))
        or (is_bulk and _names_yahoo_bulk_server(route))
    )


_JUNO = (b"juno.com", b"untd.com")
_JUNO_NAME = re.compile(b"|".join(rb"\b" + re.escape(domain) for domain in _JUNO))
_ENCLOSED_ADDRESS = re.compile(rb"[\[(](%s)[\])]" % IP_LIKE)


def _came_from_juno(line: bytes) -> bool:
    if any(b" cookie.%s " % domain in line for domain in _JUNO):
        return True
    clause = line.partition(b"from")[2].rpartition(b"by")[0]
    name = _JUNO_NAME.search(clause)
    return name is not None and any(map(is_ip, _ENCLOSED_ADDRESS.findall(clause, name.end())))


@simple("HeaderEval")
def check_for_forged_juno_received_headers(message: Message) -> bool:
    return _must_show_route(message, b"juno.com") and not (
        header(message, "X-Originating-IP")
        and b"Juno " in header(message, "X-Mailer")
        and any(map(_came_from_juno, message.header(b"received")))
    )


_GMAIL_TOKEN_BYTES = 60
# A field, and the names and protocol of the servers that Gmail records there.
_GMAIL_ENTRANCES = (
    ("X-Received", b"10.?*", b"SMTP"),
    ("X-Received", b"2002:a[0-9][0-9]:?*:?*", b"SMTP"),  # the same network, as 6to4
    ("Received", b"smtp.googlemail.com", b"ESMTPSA"),
)


@simple("HeaderEval")
def check_for_forged_gmail_received_headers(message: Message) -> bool:
    if not _claims(message, b"gmail.com"):
        return False
    tokens = (header(message, name) for name in ("X-Gm-Message-State", "X-Google-Smtp-Source"))
    return min(map(len, tokens)) < _GMAIL_TOKEN_BYTES and not any(
        between(rest, b"with %s id " % protocol, b"")[:1].strip() and fnmatchcase(host, names)
        for field, names, protocol in _GMAIL_ENTRANCES
        for host, rest in clauses(header(message, field), b"by")
    )


_ID_REPLACERS = (b"iPlanet Messaging Server", b"/CWT/DCE)")


def _ends_with_leaving_address(field: bytes) -> bool:
    last_word = field.lower().removesuffix(b"\n").rpartition(b" ")[2]
    links = between(last_word, b"", b">").split(b"<mailto:")[1:]
    users = (link[:-1].rpartition(b"@")[0] for link in links)
    return any(between(u, b"leave-", b"") or between(u, b"", b"-unsubscribe") for u in users)


@simple("HeaderEval")
def check_messageid_not_usable(message: Message) -> bool:
    """Some list servers and gateways replace the Message-ID."""
    received = header(message, "Received")
    return (
        message.derived(was_removed)
        or any(software in received for software in _ID_REPLACERS)
        or _ends_with_leaving_address(header(message, "List-Unsubscribe"))
    )
