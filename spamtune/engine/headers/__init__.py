"""What header rules see: field values, addresses, and the relays in Received lines."""

from spamtune.engine.headers.fields import Headers, is_pseudo
from spamtune.engine.headers.received import Relay

DIRECTIVES = frozenset(
    prefix + name
    for prefix in ("", "clear_")
    for name in ("trusted_networks", "internal_networks", "msa_networks", "originating_ip_headers")
) | {"envelope_sender_header"}

__all__ = ["DIRECTIVES", "Headers", "Relay", "is_pseudo"]
