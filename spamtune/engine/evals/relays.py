"""RelayEval: the relay chain and what is implausible in it."""

from spamtune.engine.evals._common import simple
from spamtune.engine.headers.ips import PRIVATE, is_ipv4
from spamtune.engine.headers.relays import relays_of
from spamtune.engine.message import Message
from spamtune.engine.tables import Tables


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
def check_for_no_rdns_dotcom_helo(message: Message) -> bool:
    """The earliest public relay greeted as a big provider, and has no reverse name."""
    for relay in reversed(message.derived(relays_of).untrusted):
        if relay.ip not in PRIVATE:
            tables = message.settings.derived(Tables)
            return relay.lacks_reverse_name and tables.pattern("big_provider_names").matches(
                relay.helo.lower()
            )
    return False
