"""DKIM (RFC 6376): the signatures of a message, and whether each holds."""

import logging
import time
from typing import NamedTuple

import dkim

from spamtune.engine.network.inquiry import Inquiry
from spamtune.errors import Unknown

MAX_SIGNATURES = 10

# Fields that intake takes out of stored mail: a signature over them can no longer be judged.
_MAYBE_REMOVED = (b"x-spam", b"x-virus", b"x-rspamd", b"x-amavis")
_QUIET = logging.Logger("dkim", logging.CRITICAL)  # dkimpy logs each bad signature as an error


class Signature(NamedTuple):
    domain: bytes
    selector: bytes
    signer: bytes  # the domain of `i=`, by which SpamAssassin knows a signature
    is_valid: bool | None  # None: could not tell
    key_bits: int = 0


def signatures(inquiry: Inquiry) -> list[Signature]:
    fields = inquiry.message.raw_header(b"dkim-signature")
    if len(fields) > MAX_SIGNATURES:
        raise Unknown("the message has too many signatures")
    found = [_verified(inquiry, _tags(value), index) for index, value in enumerate(fields)]
    # dkimpy does not know DomainKeys, the forerunner, which SpamAssassin still verifies.
    for tags in map(_tags, inquiry.message.raw_header(b"domainkey-signature")):
        found.append(_signature(tags, None))
    return [signature for signature in found if signature.domain]


def _tags(value: bytes) -> dict[bytes, bytes]:
    pairs = (item.partition(b"=") for item in value.split(b";"))
    return {name.strip(): text.strip() for name, _, text in pairs}


def _signature(tags: dict[bytes, bytes], is_valid: bool | None, key_bits: int = 0) -> Signature:
    domain = tags.get(b"d", b"").lower()
    signer = tags[b"i"].partition(b"@")[2].lower() if b"i" in tags else domain
    return Signature(domain, tags.get(b"s", b""), signer, is_valid, key_bits)


def _verified(inquiry: Inquiry, tags: dict[bytes, bytes], index: int) -> Signature:
    expiry = tags.get(b"x", b"")
    if expiry.isdigit() and float(expiry) < time.time():
        return _signature(tags, None)  # it may have been in force at delivery
    if tags.get(b"a", b"").startswith(b"ed25519"):
        return _signature(tags, None)  # only some releases of SpamAssassin's verifier know it

    def public_key(name: bytes, timeout: float) -> bytes | None:
        return next(iter(inquiry.dns.ask(name, "TXT").records), None)

    try:
        verifier = dkim.DKIM(inquiry.message.full, logger=_QUIET, minkey=0)
    except (dkim.DKIMException, IndexError):  # it is stricter about header lines
        return _signature(tags, None)
    try:
        if verifier.verify(index, dnsfunc=public_key):
            return _signature(tags, True, verifier.keysize)
    except Unknown:
        return _signature(tags, None)
    except (dkim.DKIMException, ValueError, LookupError):
        pass  # the last two are how it meets some malformed tags
    covered = (name.strip() for name in tags.get(b"h", b"").lower().split(b":"))
    return _signature(tags, None if any(n.startswith(_MAYBE_REMOVED) for n in covered) else False)
