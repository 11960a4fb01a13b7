"""AskDNS: names built from a template with tags, such as `_AUTHORDOMAIN_.list.example`."""

import re
from collections.abc import Callable, Iterable
from itertools import islice, product

from spamtune.engine.headers import Relay
from spamtune.engine.headers.hosts import is_host_name
from spamtune.engine.headers.ips import PRIVATE, reversed_ip
from spamtune.engine.message.idn import to_ascii
from spamtune.engine.network.inquiry import Check, Inquiry, Site, any_known
from spamtune.engine.network.listings import Test, anything, listings, note_refusal, numeric_test
from spamtune.engine.network.signatures import signatures
from spamtune.engine.network.uri_lists import linked_hosts
from spamtune.engine.patterns import compile_pattern
from spamtune.engine.rules import definition_of
from spamtune.errors import Unknown
from spamtune.model import Rule

MAX_NAMES = 100  # from one template for one message

Values = Callable[[Inquiry], Iterable[bytes | None]]

_TAG = re.compile(rb"_([A-Z][A-Z\d]*(?:\([^)]*\))?)_")
_KINDS = ("A", "AAAA", "MX", "NS", "PTR", "TXT")


def _header(spec: str) -> Values:
    return lambda inquiry: inquiry.headers.values(spec)


def _last_external(value: Callable[[Relay], bytes | None]) -> Values:
    return lambda inquiry: map(value, inquiry.headers.relays.external[:1])


def _reversed_ips(kind: str) -> Values:
    return lambda inquiry: (
        reversed_ip(r.ip) for r in getattr(inquiry.headers.relays, kind) if r.ip not in PRIVATE
    )


def _of_valid_signatures(field: str) -> Values:
    def values(inquiry: Inquiry) -> set[bytes]:
        found = inquiry.derived(signatures)
        valid = {getattr(signature, field) for signature in found if signature.is_valid}
        if any(s.is_valid is None and getattr(s, field) not in valid for s in found):
            raise Unknown("a signature could not be verified")
        return valid

    return values


def _links(inquiry: Inquiry) -> dict[bytes, bytes]:
    hosts, is_complete = inquiry.derived(linked_hosts)
    if not is_complete:
        raise Unknown("SpamAssassin looks up a chance selection of this message's links")
    return hosts


_TAGS: dict[bytes, Values] = {
    b"AUTHORDOMAIN": _header("From:addr:host"),
    b"SENDERDOMAIN": _header("EnvelopeFrom:addr:host"),
    b"DKIMDOMAIN": _of_valid_signatures("domain"),
    b"DKIMSELECTOR": _of_valid_signatures("selector"),
    b"LASTEXTERNALHELO": _last_external(lambda relay: relay.helo),
    b"LASTEXTERNALIP": _last_external(lambda relay: relay.ip),
    b"LASTEXTERNALRDNS": _last_external(lambda relay: relay.rdns),
    b"LASTEXTERNALREVIP": _last_external(lambda relay: reversed_ip(relay.ip)),
    b"URIDOMAINS": lambda inquiry: _links(inquiry).values(),
    b"URIHOSTS": _links,
    **{
        b"RELAYS%sREVIP" % kind.upper().encode(): _reversed_ips(kind)
        for kind in ("trusted", "untrusted", "internal", "external")
    },
}


def _values(tag: bytes) -> Values:
    if tag.startswith(b"HEADER("):
        return _header(tag[len(b"HEADER(") : -1].decode("latin-1"))
    if tag not in _TAGS:
        raise Unknown(f"its template has the tag _{tag.decode('latin-1')}_")
    return _TAGS[tag]


def _filter(text: bytes) -> Test:
    if not text:
        return anything
    if text[:1] in b"'\"" and text[-1:] == text[:1]:
        return text[1:-1].__eq__
    return numeric_test(text) if text[:1].isdigit() else compile_pattern(text).matches


def bind_template(site: Site, rule: Rule) -> Check:
    template, written_kind, written_filter = [*definition_of(rule).split(None, 2), b"", b""][:3]
    kind = written_kind.upper().decode("latin-1") or "A"
    if kind not in _KINDS:
        raise Unknown(f"it asks for {kind} records")
    template = template.rstrip(b".")
    tags = {tag: _values(tag) for tag in _TAG.findall(template)}
    zone = _TAG.split(template)[-1].partition(b".")[2].lower() if tags else b""
    stem = template[: -len(zone) - 1] if zone else template
    test = _filter(written_filter)
    note_refusal(site, rule, zone, test)

    def check(inquiry: Inquiry) -> bool:
        choices = product(*({v.strip() for v in values(inquiry) if v} for values in tags.values()))
        keys = {
            to_ascii(_filled(stem, dict(zip(tags, choice, strict=True))))
            for choice in islice(choices, MAX_NAMES + 1)
        }
        if len(keys) > MAX_NAMES:
            raise Unknown("its template gives too many names")
        valid = [key for key in keys if is_host_name(key + b"." + zone)]
        return any_known(listings(inquiry, valid, zone, kind, test))

    return check


def _filled(template: bytes, values: dict[bytes, bytes]) -> bytes:
    return _TAG.sub(lambda tag: values[tag[1]], template)
