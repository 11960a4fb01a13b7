"""DNSEval: the addresses of relays, looked up in DNS lists."""

import re

from spamtune.engine.headers.ips import PRIVATE, all_ips, reversed_ip
from spamtune.engine.headers.relays import Trust
from spamtune.engine.network.inquiry import (
    Check,
    Inquiry,
    Site,
    any_known,
    misses,
    network_function,
)
from spamtune.engine.network.listings import (
    Test,
    anything,
    is_code,
    listings,
    note_refusal,
    numeric_test,
)
from spamtune.engine.patterns import compile_bare
from spamtune.engine.rules import eval_call
from spamtune.errors import Unknown
from spamtune.model import Rule

MAX_ADDRESSES = 9  # looked up for one rule

_KINDS = {"check_rbl": "A", "check_rbl_txt": "TXT"}


def _public(addresses: list[bytes]) -> list[bytes]:
    return [address for address in dict.fromkeys(addresses) if address and address not in PRIVATE]


def _candidates(inquiry: Inquiry, selection: bytes) -> list[bytes]:
    """The addresses that a set's name asks for, the most wanted first."""
    relays, trust = inquiry.headers.relays, inquiry.site.settings.derived(Trust)
    untrusted = [relay.ip for relay in relays.untrusted]
    fields = (inquiry.headers.text(name.decode("latin-1")) for name in trust.originating_ip_headers)
    originating = [address for text in fields for address in all_ips(text)]
    if not _public(untrusted) and not originating:
        return []
    if selection.endswith((b"-lastexternal", b"-notfirsthop")):
        external = _public([relay.ip for relay in relays.trusted if not relay.internal] + untrusted)
        return external[:1] if selection.endswith(b"-lastexternal") else external[:-1] or external
    outside = _public(untrusted + [ip for ip in originating if ip not in trust.listed])
    if selection.endswith(b"-firsttrusted"):
        return outside[:1]
    return outside[1:] if selection.endswith(b"-untrusted") else outside[::-1]


def _listed(
    inquiry: Inquiry, rule: Rule, selection: bytes, zone: bytes, kind: str, test: Test
) -> list[bool | None]:
    settings = inquiry.site.settings
    addresses = _candidates(inquiry, selection)[:MAX_ADDRESSES]
    while (
        "nice" not in rule.tflags and addresses and addresses[0] in settings.derived(Trust).listed
    ):
        del addresses[0]
    keys = filter(None, map(reversed_ip, addresses))
    return listings(inquiry, keys, zone, kind, lambda r: (kind != "A" or is_code(r)) and test(r))


def _test(text: bytes | None) -> Test:
    if text is None:
        return anything
    if re.fullmatch(rb"\d+(?:\.\d+\.\d+\.\d+)?", text):
        return numeric_test(text)
    return compile_bare(text).matches


def _bind(site: Site, rule: Rule, askers: list[Rule], test: Test) -> Check:
    """The rule hits if an answer to any of the askers' questions passes the test."""
    if site.settings.flag("skip_rbl_checks", False):
        return misses
    questions = []
    for asker in askers:
        function, (selection, zone, *_) = eval_call(asker)
        questions.append((asker, selection, zone.lower().rstrip(b"."), _KINDS[function]))
        note_refusal(site, rule, zone.lower().rstrip(b"."), test)
    return lambda inquiry: any_known(
        result for question in questions for result in _listed(inquiry, *question, test)
    )


@network_function(*_KINDS)
def check_rbl(site: Site, rule: Rule, name: bytes, zone: bytes, test: bytes | None = None) -> Check:
    return _bind(site, rule, [rule], _test(test))


@network_function()
def check_rbl_sub(site: Site, rule: Rule, name: bytes, test: bytes) -> Check:
    calls = (
        (other, *eval_call(other))
        for other in site.rules.values()
        if other.definition.startswith("eval:check_rbl")
        and name.decode("latin-1") in other.definition
    )
    askers = {
        other.name: function
        for other, function, arguments in calls
        if function != "check_rbl_sub" and arguments[:1] == [name]
    }
    if not set(askers.values()) <= set(_KINDS):
        raise Unknown("its set is filled by a function that is not native")
    return _bind(site, rule, [site.rules[asker] for asker in askers], _test(test))


@network_function()
def check_dns_sender(site: Site, rule: Rule) -> Check:
    if site.version != "4.0.1":
        raise Unknown("check_dns_sender is native for SpamAssassin 4.0.1 only")
    return misses  # there it looks for the failure among the records of an empty answer
