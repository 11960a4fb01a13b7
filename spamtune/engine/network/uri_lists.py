"""URIDNSBL: the hosts in a message's links, looked up by name, address or name server."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spamtune.engine.evals._common import is_mail_link
from spamtune.engine.headers.ips import PRIVATE, is_ipv4, reversed_ip
from spamtune.engine.network.inquiry import (
    Check,
    Inquiry,
    Site,
    any_known,
    misses,
    network_function,
)
from spamtune.engine.network.listings import anything, is_code, listings, note_refusal, numeric_test
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from spamtune.model import Rule

MAX_SERVERS = 13  # name servers or addresses taken from one answer

Keys = Iterator[bytes | None]  # None: there may be more, which could not be found out


class _Lookup(NamedTuple):
    family: str  # the directive without `bl` or `sub`
    zone: bytes
    kind: str
    subtest: bytes | None


def _lookups(settings: Settings) -> dict[str, _Lookup]:
    lookups = {}
    families = {f + ending: f for f in _KEYS for ending in ("bl", "sub")}
    for directive, value in settings.lines(*families):
        words = value.split()
        if len(words) == 3 + directive.endswith("sub"):
            zone, kind = words[1].lower().rstrip(b"."), words[2].upper().decode("latin-1")
            subtest = words[3] if words[3:] else None
            lookups[words[0].decode("latin-1")] = _Lookup(families[directive], zone, kind, subtest)
    return lookups


def _skipped_domains(settings: Settings) -> set[bytes]:
    skipped: set[bytes] = set()
    for directive, value in settings.lines("uridnsbl_skip_domain", "clear_uridnsbl_skip_domain"):
        domains = set(value.lower().split())
        if directive == "uridnsbl_skip_domain":
            skipped |= domains
        else:
            skipped -= domains or skipped
    return skipped


def _rank(types: set[bytes], has_text: bool) -> int:
    """When there are too many hosts, those that a reader would follow go first."""
    if b"a" in types:
        return 0 if has_text else 5
    return 1 if b"form" in types else 2 if b"img" in types else 4 if types == {b"parsed"} else 3


def linked_hosts(inquiry: Inquiry) -> tuple[dict[bytes, bytes], bool]:
    """The hosts that are sure to be looked up, with their domains, and whether that is all.

    SpamAssassin fills its last places by lot.
    """
    settings = inquiry.site.settings
    skipped, skips_mail = (
        settings.derived(_skipped_domains),
        settings.flag("uridnsbl_skip_mailto", True),
    )
    ranks: list[dict[bytes, bytes]] = [{} for _ in range(6)]
    for uri, detail in inquiry.message.uri_details.items():
        if not (skips_mail and is_mail_link(uri)):
            hosts = ranks[_rank(detail.types, any(detail.anchor_text))]
            hosts.update(pair for pair in detail.hosts.items() if skipped.isdisjoint(pair))
    chosen: dict[bytes, bytes] = {}
    most = settings.number("uridnsbl_max_domains", 20)
    for hosts in ranks:
        if len(chosen | hosts) > most:
            return chosen, len(chosen) >= most
        chosen |= hosts
    return chosen, True


def _named_hosts(inquiry: Inquiry) -> dict[bytes, bytes]:
    hosts = inquiry.derived(linked_hosts)[0]
    return {host: domain for host, domain in hosts.items() if not _is_literal(host)}


def _is_literal(host: bytes) -> bool:
    return host.startswith(b"[") or (host.count(b".") == 3 and host.replace(b".", b"").isdigit())


def _records(inquiry: Inquiry, names: Iterable[bytes | None], kind: str) -> Keys:
    known = dict.fromkeys(names)
    for answer in inquiry.dns.ask_all(filter(None, known), kind):
        yield from [None] if answer is None else answer.records[:MAX_SERVERS]
        if answer and len(answer.records) > MAX_SERVERS:
            yield None
    if None in known:
        yield None


def _domains(inquiry: Inquiry, rule: Rule) -> Keys:
    if "ips_only" not in rule.tflags:
        hosts = _named_hosts(inquiry)
        yield from hosts if "notrim" in rule.tflags else hosts.values()
    if "ips_only" in rule.tflags or "domains_only" not in rule.tflags:
        yield from (h for h in inquiry.derived(linked_hosts)[0] if is_ipv4(h) and h not in PRIVATE)


def _name_servers(inquiry: Inquiry, rule: Rule) -> Keys:
    return _records(inquiry, _named_hosts(inquiry).values(), "NS")


def _name_server_domains(inquiry: Inquiry, rule: Rule) -> Keys:
    return (name and inquiry.message.domains.trim(name) for name in _name_servers(inquiry, rule))


def _wants_name_servers(rule: Rule, family: str) -> bool:
    return family != "urirhs" and (
        family != "uridns" or "ns" in rule.tflags or "a" not in rule.tflags
    )


def _addresses(inquiry: Inquiry, rule: Rule) -> Keys:
    site = inquiry.site
    by_server = _wants_name_servers(rule, "uridns")
    if site.version == "4.0.1":
        # That release gives the name servers' addresses to the `a` rules instead.
        lookups = site.settings.derived(_lookups).items()
        by_server = "a" in rule.tflags and any(
            name in site.rules and _wants_name_servers(site.rules[name], lookup.family)
            for name, lookup in lookups
        )
    if "a" in rule.tflags:
        yield from _records(inquiry, _named_hosts(inquiry), "A")
    if by_server:
        yield from _records(inquiry, _name_servers(inquiry, rule), "A")


_KEYS: dict[str, Callable[[Inquiry, Rule], Keys]] = {
    "uridns": _addresses,
    "urirhs": _domains,
    "urinsrhs": _name_server_domains,
    "urifullnsrhs": _name_servers,
}


@network_function()
def check_uridnsbl(site: Site, rule: Rule, *_: bytes) -> Check:
    lookup = site.settings.derived(_lookups).get(rule.name)
    if lookup is None or site.settings.flag("skip_uribl_checks", False):
        return misses
    if lookup.kind not in ("A", "TXT"):
        raise Unknown("its list is asked for neither A nor TXT records")
    plain_test = is_code if lookup.kind == "A" else anything
    test = numeric_test(lookup.subtest) if lookup.subtest else plain_test
    note_refusal(site, rule, lookup.zone, test)

    def check(inquiry: Inquiry) -> bool:
        found = set(_KEYS[lookup.family](inquiry, rule))
        keys = [(is_ipv4(key) and reversed_ip(key)) or key for key in found if key]
        is_complete = None not in found and inquiry.derived(linked_hosts)[1]
        results = listings(inquiry, keys, lookup.zone, lookup.kind, test)
        return any_known([*results, False if is_complete else None])

    return check
