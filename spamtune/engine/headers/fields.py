"""What a header rule is matched against: fields, pseudo-headers and their modifiers."""

import re
from collections.abc import Callable
from functools import cache, cached_property

from spamtune.engine.headers.addresses import Mailbox, mailboxes
from spamtune.engine.headers.hosts import domain_of, first_host, host_of_address
from spamtune.engine.headers.ips import first_ip, reversed_ip
from spamtune.engine.headers.relays import Relays, relays_of
from spamtune.engine.languages import language_metadata
from spamtune.engine.message import Message
from spamtune.engine.message.domains import Domains
from spamtune.engine.message.fields import decode_value
from spamtune.engine.message.idn import to_ascii
from spamtune.errors import Unknown

MAX_SECTION_BYTES = 65536  # of ALL, once decoded

_SECTIONS = ("ALL", "ALL-TRUSTED", "ALL-INTERNAL", "ALL-UNTRUSTED", "ALL-EXTERNAL")
_MESSAGE_IDS = (b"x-message-id", b"resent-message-id", b"x-original-message-id", b"message-id")
_RELAY_LISTS = {
    f"x-spam-relays-{kind}": kind for kind in ("trusted", "untrusted", "internal", "external")
}
_DOMAINS_OF = {"x-senderdomain": "EnvelopeFrom:addr:host", "x-authordomain": "From:addr:host"}
# What plug-ins that the engine lacks add to a message, by the start of the name.
_PLUGIN_METADATA = {
    "x-asn": "ASN",
    "x-extracttext-": "ExtractText",
    "x-relay-countries": "RelayCountry",
}
_HIDDEN = b"x-spam-"  # an earlier scan's verdict
_RAW_FIELD = re.compile(rb"^[^ \t][^\n]*+\n(?>(?:[ \t][^\n]*+\n)*)", re.M)
_RAW_FOLD = re.compile(rb"\r?\n\s+")


def is_pseudo(name: str) -> bool:
    """Whether `name` may have a value in a message that has no such field."""
    lower = name.lower()
    return (
        name in (*_SECTIONS, "MESSAGEID")
        or lower in ("tocc", "envelopefrom", *_RELAY_LISTS, *_DOMAINS_OF)
        or lower.startswith(("x-languages", *_PLUGIN_METADATA))
    )


@cache
def _parse(spec: str) -> tuple[str, bytes, bool, frozenset[str]]:
    name, *modifiers = spec.split(":")
    return name, name.strip().lower().encode("latin-1"), is_pseudo(name), frozenset(modifiers)


@cache
def _plain_key(spec: str) -> bytes | None:
    """Most rules ask for an ordinary field as it is, which needs none of the steps below."""
    _, key, pseudo, modifiers = _parse(spec)
    return None if pseudo or modifiers or key.startswith(_HIDDEN) else key


class Headers:
    """A `spec` is a name with any modifiers, such as `From:addr`. Any call may raise Unknown."""

    def __init__(self, message: Message) -> None:
        self._message = message
        self._values: dict[str, list[bytes]] = {}
        self._mailboxes: dict[bytes, list[Mailbox]] = {}

    def get(self, spec: str) -> bytes | None:
        """All the values as one text, or None if there are none."""
        key = _plain_key(spec)
        values = self.values(spec) if key is None else self._message.header(key)
        if len(values) < 2:
            return values[0] if values else None
        return (b"" if values[0].endswith(b"\n") else b"\n").join(values)

    def exists(self, spec: str) -> bool:
        return bool(self.values(spec))

    def text(self, spec: str) -> bytes:
        """What an eval function sees: every field of that name, but only the first address."""
        values = self.values(spec)
        if spec == "EnvelopeFrom" or not _parse(spec)[3].isdisjoint(_EXTRACTS):
            return values[0].removesuffix(b"\n") if values else b""
        return b"".join(values)

    def values(self, spec: str) -> list[bytes]:
        values = self._values.get(spec)
        if values is None:
            values = self._values[spec] = self._look_up(spec)
        return values

    @property
    def relays(self) -> Relays:
        return self._message.derived(relays_of)

    @cached_property
    def is_oversized(self) -> bool:
        """Whether ALL is cut short."""
        if len(self._message.head) * 4 < MAX_SECTION_BYTES:  # decoding at most triples a value
            return False
        return sum(map(len, self._decoded_lines)) > MAX_SECTION_BYTES

    def _look_up(self, spec: str) -> list[bytes]:
        name, key, pseudo, modifiers = _parse(spec)
        if not pseudo:
            values = self._field(key, raw=not modifiers.isdisjoint(("raw", "addr", "name")))
        elif name in _SECTIONS:
            return self._section(name, "raw" in modifiers)
        else:
            values = self._pseudo(name, key, modifiers)
        return self._modified(values, modifiers) if modifiers and values else values

    def _field(self, key: bytes, *, raw: bool) -> list[bytes]:
        if key.startswith(_HIDDEN):
            return []
        return self._message.raw_header(key) if raw else self._message.header(key)

    def _pseudo(self, name: str, key: bytes, modifiers: frozenset[str]) -> list[bytes]:
        lower = name.lower()
        if lower in _RELAY_LISTS:
            relays = getattr(self.relays, _RELAY_LISTS[lower])
            return [b" ".join([relay.describe() for relay in relays])]
        if lower == "envelopefrom":
            sender = self._envelope_sender()
            return [] if sender is None else [sender]
        if lower in ("tocc", "messageid"):
            keys = (b"to", b"cc") if lower == "tocc" else _MESSAGE_IDS
            values = [value for key in keys for value in self._field(key, raw="raw" in modifiers)]
            return [_RAW_FOLD.sub(b" ", v) for v in values] if "raw" in modifiers else values
        return self._field(key, raw="raw" in modifiers) or self._metadata(lower)

    def _metadata(self, name: str) -> list[bytes]:
        if name in _DOMAINS_OF:
            hosts = dict.fromkeys(self.values(_DOMAINS_OF[name]))
            return [b" ".join(map(to_ascii, hosts))] if hosts else []
        if name.startswith("x-languages"):
            value = self._message.derived(language_metadata).get(name.encode())
            return [] if value is None else [value]
        for prefix, plugin in _PLUGIN_METADATA.items():
            if name.startswith(prefix) and plugin in self._message.settings.plugins:
                raise Unknown(f"{name} comes from the {plugin} plug-in")
        return []

    @cached_property
    def _decoded_lines(self) -> list[bytes]:
        fields = self._message.decoded_fields()
        return [b"%s: %s" % field for field in fields if not field[0].lower().startswith(_HIDDEN)]

    def _section(self, name: str, raw: bool) -> list[bytes]:
        if not raw and self.is_oversized:
            raise Unknown("the header section is longer than SpamAssassin reads")
        lines = _RAW_FIELD.findall(self._message.head) if raw else self._decoded_lines
        if name == "ALL":
            return lines
        if not raw:  # an encoded word may hold a line break
            lines = [line + b"\n" for line in b"".join(lines).split(b"\n")[:-1]]
        by_trust = name.endswith("TRUSTED")
        inside = self.relays.trusted_lines if by_trust else self.relays.internal_lines
        received = [at for at, line in enumerate(lines) if line[:9].lower() == b"received:"]
        # The line that our own last relay wrote belongs to both sides.
        border = received[inside] if inside < len(received) else len(lines)
        return lines[: border + 1] if name in ("ALL-TRUSTED", "ALL-INTERNAL") else lines[border:]

    def _modified(self, values: list[bytes], modifiers: frozenset[str]) -> list[bytes]:
        if "first" in modifiers or "last" in modifiers:
            values = values[:1] if "first" in modifiers else values[-1:]
        if "addr" in modifiers:
            values = [box.address for box in self._boxes(values) if box.address is not None]
        elif "name" in modifiers:
            values = [box.name for box in self._boxes(values) if box.name is not None]
            values = values if "raw" in modifiers else [*map(_readable_name, values)]
        for extract in self._extractors(modifiers):
            values = [found for found in map(extract, values) if found]
        return values

    def _boxes(self, values: list[bytes]) -> list[Mailbox]:
        for value in values:
            if value not in self._mailboxes:
                self._mailboxes[value] = mailboxes(value)
        return [box for value in values for box in self._mailboxes[value]]

    def _extractors(self, modifiers: frozenset[str]) -> list[Callable[[bytes], bytes | None]]:
        if "host" in modifiers or "domain" in modifiers:
            domains = self._message.settings.derived(Domains)
            host = host_of_address if "addr" in modifiers else lambda t: first_host(t, domains)
            return (
                [host, lambda name: domain_of(name, domains)] if "domain" in modifiers else [host]
            )
        if "ip" in modifiers or "revip" in modifiers:
            return [_lone_ip, reversed_ip] if "revip" in modifiers else [_lone_ip]
        return []

    def _envelope_sender(self) -> bytes | None:
        if named := self._message.settings.last("envelope_sender_header"):
            sender = self._first_address(named.decode("latin-1"))
            return sender if sender and sender.find(b"@") > 0 else None
        last_hop = self.relays.untrusted[:1] or self.relays.trusted[-1:]
        if last_hop and (sender := last_hop[0].envfrom) and sender.find(b"@") > 0:
            return sender
        if b"@" in self.text("X-Sender:first:addr") and b"(fetchmail" in self.text("Received"):
            return None  # fetchmail makes up the fields below
        # A field under a Received line may date from an earlier delivery.
        for name in ("X-Envelope-From", "Envelope-Sender", "Return-Path"):
            if (sender := self._first_address(name)) is not None:
                if not self._follows_received(name):
                    return sender
                if name == "X-Envelope-From":
                    break
        return None

    def _first_address(self, name: str) -> bytes | None:
        return next(iter(self.values(f"{name}:first:addr")), None)

    def _follows_received(self, name: str) -> bool:
        names = [written.lower() for written, _ in self._message.fields]
        return b"received" in names and name.lower().encode() in names[names.index(b"received") :]


_EXTRACTS = ("addr", "name", "host", "domain", "ip", "revip")


def _lone_ip(text: bytes) -> bytes | None:
    return first_ip(text, apart=True)


def _readable_name(name: bytes) -> bytes:
    decoded = decode_value(b"", name) if name.strip() else name
    words = b" ".join(decoded.split())
    if not words:
        return decoded
    return words[1:-1] if len(words) > 1 and words[:1] + words[-1:] == b"''" else words
