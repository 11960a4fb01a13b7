"""SPF (RFC 7208), for the envelope sender and for the greeting."""

import re
from typing import Any

import spf

from spamtune.engine.evals._common import with_old_names
from spamtune.engine.evals.globs import address_list
from spamtune.engine.evals.lists import configured
from spamtune.engine.headers.ips import is_ip
from spamtune.engine.network.client import DnsClient
from spamtune.engine.network.inquiry import Check, Inquiry, Site, network_function
from spamtune.errors import Unknown
from spamtune.model import Rule

MAX_DNS_TERMS = 20  # SpamAssassin allows twice what the standard does

_RESULTS = ("pass", "neutral", "none", "fail", "softfail", "permerror", "temperror")
_RESULT = b"(%s)" % "|".join(_RESULTS).encode()
_RECEIVED_SPF = re.compile(rb"received-spf:\s*+%s\b(?:.*\bidentity=(\w+))?" % _RESULT)
_REPORTS = (b"authentication-results:", b"arc-authentication-results:")
_REPORTED_RESULT = re.compile(
    rb"(?:hard(?=fail))?%s(?:.*?\bsmtp\.([^\s=]{1,40}+)\s*+=.)?" % _RESULT
)
_IDENTITIES = {None: "sender", b"mfrom": "sender", b"mailfrom": "sender", b"helo": "helo"}


class _Query(spf.query):  # type: ignore[misc]
    """pyspf's evaluation over our own look-ups. A failed one raises Unknown."""

    lookups: int
    void_lookups: int

    def __init__(self, client: DnsClient, ip: bytes, sender: bytes, helo: bytes) -> None:
        super().__init__(*(text.decode("latin-1") for text in (ip, sender, helo)))
        self._client = client

    def dns(
        self, name: str, qtype: str, cnames: None = None, ignore_void: bool = False
    ) -> list[Any]:
        records = self._client.ask(name.encode("latin-1"), qtype).records
        self.void_lookups += not records and not ignore_void
        if self.void_lookups > spf.MAX_VOID_LOOKUPS:
            raise spf.PermError("too many empty answers")
        if qtype == "TXT":
            return [[record] for record in records]
        texts = [record.decode() for record in records]
        if qtype == "MX":
            return [(int(rank), host) for rank, _, host in (text.partition(" ") for text in texts)]
        return texts

    def check_lookups(self) -> None:
        self.lookups += 1
        if self.lookups > MAX_DNS_TERMS:
            raise spf.PermError("too many look-ups")

    def get_explanation(self, spec: str) -> None:
        """No rule reads it, so it is not fetched."""


def _spf_clause(line: bytes) -> bytes | None:
    """What follows the last `spf=` among the methods of a report (RFC 8601)."""
    methods = line.split(b";")[:0:-1] if line.startswith(_REPORTS) else []
    pairs = (method.partition(b"=") for method in methods)
    return next((result.lstrip() for name, _, result in pairs if name.strip() == b"spf"), None)


def _reported(inquiry: Inquiry) -> dict[str, str]:
    """Results that the site's own relays wrote into the header, by identity."""
    settings, results = inquiry.site.settings, {}
    if not settings.flag("ignore_received_spf_header", False):
        lines = [line.lower() for line in inquiry.headers.values("ALL-INTERNAL")]
        # Going up, the first one found counts.
        for line in lines[:: -1 if settings.flag("use_newest_received_spf_header", False) else 1]:
            clause = _spf_clause(line)
            found = _REPORTED_RESULT.match(clause) if clause else _RECEIVED_SPF.match(line)
            if found and found[2] in _IDENTITIES:
                results[_IDENTITIES[found[2]]] = found[1].decode()
    return results


def _sender(inquiry: Inquiry) -> bytes:
    relays = inquiry.headers.relays
    if relays.external and relays.external[0].envfrom is not None:
        return relays.external[0].envfrom.lower()
    if relays.trusted and not inquiry.site.settings.flag("always_trust_envelope_sender", False):
        return b""  # a trusted relay may have forwarded it under a sender of its own
    return inquiry.headers.text("EnvelopeFrom:addr").lower()


def _evaluate(inquiry: Inquiry, identity: bytes) -> str | None:
    last = inquiry.headers.relays.external[:1]
    if not last or not identity or not is_ip(last[0].ip):
        return None
    try:
        result: str = _Query(inquiry.dns, last[0].ip, identity, last[0].helo or b"unknown").check()[
            0
        ]
    except (AssertionError, ValueError):  # pyspf's answer to runaway or garbled records
        raise Unknown("an SPF record could not be evaluated") from None
    return result


def _sender_result(inquiry: Inquiry) -> str | None:
    return inquiry.derived(_reported).get("sender") or _evaluate(inquiry, _sender(inquiry))


def _helo_result(inquiry: Inquiry) -> str | None:
    if reported := inquiry.derived(_reported).get("helo"):
        return reported
    helo = next((relay.helo for relay in inquiry.headers.relays.external), b"")
    is_name = b"." in helo and not re.fullmatch(rb"!?\d+(?:\.\d+){3}!?", helo)
    return _evaluate(inquiry, b"postmaster@" + helo) if is_name else None


def _register_result(result: str) -> None:
    @network_function(f"check_for_spf_{result}")
    def of_sender(site: Site, rule: Rule) -> Check:
        return lambda inquiry: inquiry.derived(_sender_result) == result

    @network_function(f"check_for_spf_helo_{result}")
    def of_helo(site: Site, rule: Rule) -> Check:
        return lambda inquiry: inquiry.derived(_helo_result) == result


def _register_welcome(prefix: str) -> None:
    @network_function(*with_old_names(f"check_for_{prefix}spf_welcomelist_from"))
    def bind(site: Site, rule: Rule) -> Check:
        lists = (
            address_list(site.settings, f"{prefix}welcomelist_from_spf", "unwelcomelist_from_spf"),
            configured(site.settings, f"{prefix}welcomelist_auth"),
        )

        def check(inquiry: Inquiry) -> bool:
            sender = _sender(inquiry)
            is_listed = bool(sender) and any(sender in listed for listed in lists)
            return is_listed and inquiry.derived(_sender_result) == "pass"

        return check


for _result in _RESULTS:
    _register_result(_result)
_register_welcome("")
_register_welcome("def_")
