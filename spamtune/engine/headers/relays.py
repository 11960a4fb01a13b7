"""The path of a message: its relays, top first, split by how far the site trusts them."""

from dataclasses import dataclass, field
from itertools import pairwise

from spamtune.engine.headers.ips import LOOPBACK, PRIVATE, Networks, first_ip
from spamtune.engine.headers.received import Relay, Scanned, canonical, read_received
from spamtune.engine.headers.trace import NoRelay
from spamtune.engine.message import Message
from spamtune.engine.settings import Settings
from spamtune.engine.tables import Tables


class Trust:
    """The site's networks. Where it names none, private addresses are taken to be its own."""

    def __init__(self, settings: Settings) -> None:
        trusted, internal, msa = (
            settings.words(f"{kind}_networks", f"clear_{kind}_networks")
            for kind in ("trusted", "internal", "msa")
        )
        self.listed = Networks([*LOOPBACK, *trusted])  # DNS lists are not asked about these
        self.trusted = self.internal = PRIVATE
        self.msa = Networks(msa if trusted or internal else ())
        if trusted or internal:
            self.trusted = self.internal = Networks([*LOOPBACK, *(trusted or internal)])
            self.msa.keep_within(self.trusted)
        if trusted and internal:
            self.internal = Networks([*LOOPBACK, *internal])
            self.internal.keep_within(self.trusted)
        names = settings.words("originating_ip_headers", "clear_originating_ip_headers")
        self.originating_ip_headers = [name.lower() for name in names]


@dataclass
class Relays:
    trusted: list[Relay] = field(default_factory=list)
    untrusted: list[Relay] = field(default_factory=list)
    internal: list[Relay] = field(default_factory=list)
    external: list[Relay] = field(default_factory=list)
    unparseable: int = 0
    # How many Received lines, relays or not, come before the first relay of the other kind.
    trusted_lines: int = 0
    internal_lines: int = 0


def relays_of(message: Message) -> Relays:
    trust = message.settings.derived(Trust)
    relays = Relays()
    trusted = internal = True
    past_msa = False
    for hop in _hops(message, trust):
        if isinstance(hop, Relay):
            if trusted and not past_msa:
                trusted = bool(hop.auth) or hop.ip in trust.trusted
                internal = internal and trusted and (bool(hop.auth) or hop.ip in trust.internal)
                past_msa = hop.msa = trusted and hop.ip in trust.msa
            hop.internal = internal
            (relays.trusted if trusted else relays.untrusted).append(hop)
            (relays.internal if internal else relays.external).append(hop)
        elif hop is NoRelay.FETCHED and trusted:
            # What lies above a fetch is the user's own machinery: the path starts again.
            relays.trusted, relays.internal, relays.external = [], [], []
        relays.unparseable += hop is NoRelay.UNREADABLE
        relays.trusted_lines += trusted
        relays.internal_lines += internal
    return relays


def _hops(message: Message, trust: Trust) -> list[Relay | Scanned | NoRelay]:
    tables = message.settings.derived(Tables)
    hops = [read_received(line, tables) for line in message.header(b"received")]
    for name in trust.originating_ip_headers:
        if (values := message.header(name)) and (address := first_ip(values[-1])):
            hops.append(Relay(canonical(address)))
    for above, hop in pairwise(hops):
        if isinstance(above, Scanned) and above.envfrom and isinstance(hop, Relay):
            hop.envfrom = above.envfrom
    return hops
