"""RelayEval: the relay chain and what is implausible in it."""

import re
from itertools import pairwise

from spamtune.engine.evals._common import header, never, simple
from spamtune.engine.headers.ips import PRIVATE, is_ipv4
from spamtune.engine.headers.relays import relays_of
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function

_BIG_NAMES = tuple(
    b"." + name
    for name in b"aol.com caramail.com cs.com drizzle.com excite.com hotmail.com localhost.com "
    b"lycos.co.uk lycos.com msn.com yahoo.com".split()
)
_DOTTED_NAME = re.compile(rb"\w[-\w.]+\.\w+")
_DOTTED_NUMBERS = re.compile(rb"(\d+\.\d+)\.\d+\.\d+")

simple("RelayEval", "check_for_illegal_ip")(never)  # withdrawn, but still registered


@simple("RelayEval")
def check_all_trusted(message: Message) -> bool:
    relays = message.derived(relays_of)
    return bool(relays.trusted) and not relays.untrusted and not relays.unparseable


@simple("RelayEval")
def check_no_relays(message: Message) -> bool:
    relays = message.derived(relays_of)
    return not (relays.trusted or relays.untrusted or relays.unparseable)


@simple("RelayEval")
def check_relays_unparseable(message: Message) -> bool:
    return message.derived(relays_of).unparseable > 0


def _is_public_ipv4(text: bytes) -> bool:
    return is_ipv4(text) and text not in PRIVATE


@simple("RelayEval")
def helo_ip_mismatch(message: Message) -> bool:
    """A client greeted with a public address outside its own /24."""
    return any(
        _is_public_ipv4(relay.helo)
        and _is_public_ipv4(relay.ip)
        and relay.helo.rpartition(b".")[0] != relay.ip.rpartition(b".")[0]
        for relay in message.derived(relays_of).untrusted
    )


@simple("RelayEval")
def check_for_numeric_helo(message: Message) -> bool:
    """A private address counts too, though SpamAssassin means to except it."""
    greetings = (re.split(rb"[,;]", r.helo)[0] for r in message.derived(relays_of).untrusted)
    return any(map(is_ipv4, greetings))


@simple("RelayEval")
def check_for_sender_no_reverse(message: Message) -> bool:
    """Despite its name, it hits when the first relay does have a reverse name."""
    earliest = message.derived(relays_of).untrusted[-1:]
    return any(b"." in relay.rdns and relay.ip not in PRIVATE for relay in earliest)


@simple("RelayEval")
def check_for_no_rdns_dotcom_helo(message: Message) -> bool:
    """The earliest public relay greeted as a big provider, and has no reverse name."""
    for relay in reversed(message.derived(relays_of).untrusted):
        if relay.ip not in PRIVATE:
            return relay.lacks_reverse_name and (b"." + relay.helo.lower()).endswith(_BIG_NAMES)
    return False


def _rough_domain(host: bytes) -> bytes:
    """The last two labels, or three under most country codes."""
    host = host.lower()
    if not host.islower():  # no letters
        return host
    labels = host.rstrip(b".").split(b".")
    kept = 2 if len(labels[-1]) > 2 or labels[-1] in (b"de", b"fr", b"ie") else 3
    return b".".join(labels[-kept:]) if len(labels) >= kept else host


@simple("RelayEval")
def check_for_forged_received_trail(message: Message) -> bool:
    """Twice or more, a relay is not the host that the next one says it heard from."""
    gaps = 0
    for later, earlier in pairwise(message.derived(relays_of).untrusted):
        heard_from, wrote = _rough_domain(later.rdns), _rough_domain(earlier.by)
        if heard_from == wrote or (wrote, heard_from) == (b"msn.com", b"hotmail.com"):
            continue
        is_local = (heard_from, later.ip) == (b"localhost.localdomain", b"127.0.0.1")
        if not (is_local and _DOTTED_NAME.fullmatch(_rough_domain(later.by))):
            gaps += bool(_DOTTED_NAME.fullmatch(heard_from) and _DOTTED_NAME.fullmatch(wrote))
    return gaps > 1


@simple("RelayEval")
def check_for_forged_received_ip_helo(message: Message) -> bool:
    """A client greeted with a public address outside its own /16."""
    for relay in message.derived(relays_of).untrusted:
        claimed, real = _DOTTED_NUMBERS.fullmatch(relay.helo), _DOTTED_NUMBERS.fullmatch(relay.ip)
        is_false = (
            claimed and real and claimed[1] != real[1] and claimed[1] + b".0.0" not in PRIVATE
        )
        if is_false and _DOTTED_NAME.fullmatch(_rough_domain(relay.by)):
            return True
    return False


@eval_function("RelayEval")
def check_for_from_domain_in_received_headers(
    rule: EvalRule, domain: bytes, wanted: bytes
) -> Check:
    in_sender = re.compile(rb"(?i)\b" + re.escape(domain))
    at_end = re.compile(rb"\b%s\Z" % re.escape(domain))

    def check(message: Message) -> bool:
        if not in_sender.search(header(message, "From:addr")):
            return False
        relays = message.derived(relays_of)
        hops = relays.trusted + relays.untrusted
        passed = any(at_end.search(hop.rdns) and at_end.search(hop.by) for hop in hops)
        return passed == (wanted == b"true")

    return check
