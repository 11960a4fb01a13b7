"""DNS lists of relays, links and templates."""

import random

import pytest

from spamtune.engine.headers.ips import reversed_ip
from spamtune.engine.network.client import RateLimit
from tests.support.dns import SILENCE, dns_server, listed, txt
from tests.support.eval_cases import mail, relay
from tests.support.network import assert_same_network_hits, network_hits

real = pytest.mark.needs("spamassassin")


def a(*addresses):
    return {"A": list(addresses)}


@real
@pytest.mark.parametrize("trust", ["", "trusted_networks 10/8 192.0.2.1\ninternal_networks 10/8"])
def test_relays(trust):
    zone = {
        listed("198.51.100.7", "bl.example"): a("127.0.0.2", "127.0.0.10") | {"TXT": [txt("Spam")]},
        listed("192.0.2.1", "bl.example"): a("127.0.0.4") | {"TXT": [txt("other")]},
        listed("203.0.113.9", "bl.example"): a("192.0.2.200"),
        reversed_ip(b"2001:db8::25").decode() + ".bl.example": a("127.0.0.3"),
    }
    rules = r"""
        originating_ip_headers X-Originating-IP
        header ANY eval:check_rbl('all', 'bl.example.')
        header EXACT eval:check_rbl_sub('all', '127.0.0.2')
        header MASK eval:check_rbl_sub('all', '4')
        header PATTERN eval:check_rbl_sub('all', '^127\.0\.0\.[34]$')
        header LAST eval:check_rbl('a-lastexternal', 'bl.example.')
        header LAST_NICE eval:check_rbl('b-lastexternal', 'bl.example.', '127.0.0.4')
        tflags LAST_NICE nice
        header NOT_FIRST eval:check_rbl('c-notfirsthop', 'bl.example.')
        header FIRST eval:check_rbl('d-firsttrusted', 'bl.example.')
        header UNTRUSTED eval:check_rbl('e-untrusted', 'bl.example.')
        header TEXT eval:check_rbl_txt('f', 'bl.example.', '(?i:spam)')
        header DENIED eval:check_rbl('g', 'denied.example.')
        dns_query_restriction deny denied.example
        header NO_SENDER eval:check_dns_sender()
    """
    zone[listed("198.51.100.7", "denied.example")] = a("127.0.0.2")
    addresses = ["10.0.0.2", "192.0.2.1", "198.51.100.7", "203.0.113.9", "IPv6:2001:db8::25"]
    fields = [*map(relay, addresses), "X-Originating-IP: [198.51.100.7]"]
    rng = random.Random(1)
    chains = [rng.sample(fields, rng.randrange(1, 5)) for _ in range(40)]
    chains += [[fields[2], *(relay(f"198.18.0.{n}") for n in range(count))] for count in (8, 9)]
    messages = [mail("Return-Path: <a@nowhere.example>", *chain) for chain in chains]
    assert_same_network_hits(trust + rules, messages, zone, never=["DENIED", "NO_SENDER"])


def link_rules(**lookups):
    """Each is `directive zone type [sub-test] [| tflags]`."""
    lines = []
    for name, text in lookups.items():
        lookup, _, flags = text.partition("|")
        lines += [lookup.replace(" ", f" {name} ", 1), f"tflags {name} net {flags}"]
        lines += [f"body {name} eval:check_uridnsbl('{name}')"]
    return "\n".join(lines) + "\n"


@real
def test_links():
    zone = {
        "spam.com.uri.example": a("127.0.0.6") | {"TXT": [txt("listed")]},
        "shop.co.uk.uri.example": a("127.0.1.20"),
        "www.host.org.uri.example": a("127.0.0.2"),
        "skipped.com.uri.example": a("127.0.0.6"),
        listed("198.51.100.7", "uri.example"): a("127.0.0.4"),
        "www.host.org": a("203.0.113.9"),
        "spam.com": {"NS": ["ns1.bad.net."]},
        "ns1.bad.net": a("203.0.113.9"),
        "bad.net.ns.example": a("127.0.0.2"),
        "ns1.bad.net.ns.example": a("127.0.0.3"),
        listed("203.0.113.9", "ip.example"): a("127.0.0.2"),
    }
    rules = "uridnsbl_skip_domain skipped.com shop.co.uk\nclear_uridnsbl_skip_domain shop.co.uk\n"
    rules += link_rules(
        ANY="urirhsbl uri.example. A",
        TEXT="urirhsbl uri.example. TXT",
        BITS="urirhssub uri.example. A 0x2",
        EXACT="urirhssub uri.example. A 127.0.0.4",
        RANGE="urirhssub uri.example. A 127.0.1.20-127.0.1.39",
        MASK="urirhssub uri.example. A 127.0.1.0/255.255.255.0",
        WHOLE="urirhsbl uri.example. A | notrim",
        IPS="urirhsbl uri.example. A | ips_only",
        NAMES="urirhsbl uri.example. A | domains_only",
        ADDRESS="uridnssub ip.example. A 127.0.0.2 | a",
        SERVER_ADDRESS="uridnsbl ip.example. A | ns",
        SERVER_DOMAIN="urinsrhssub ns.example. A 127.0.0.2",
        SERVER="urifullnsrhssub ns.example. A 127.0.0.3",
    )
    links = [
        "http://www.spam.com/a",
        "http://a.shop.co.uk",
        "http://www.host.org/",
        "mailto:a@spam.com",
    ]
    links += ["http://skipped.com", "http://198.51.100.7/", "http://10.0.0.2/", "http://clean.org"]
    messages = [mail("Subject: links", body=f"see {link} now\n") for link in links]
    assert_same_network_hits(rules, messages, zone, never=["SERVER_ADDRESS"])


@real
def test_templates():
    zone = {
        "new.com.fresh.example": a("127.2.0.2"),
        "new.com": {"TXT": [txt("v=spf1 +all")]},
        "pc.example": a("192.0.2.1"),
        listed("198.51.100.7", "rev.example"): a("127.0.0.8"),
        "new.com.reply.example": a("127.0.0.2"),
    }
    rules = r"""
        askdns AUTHOR _AUTHORDOMAIN_.fresh.example. A /^127\.2\.0\.2$/
        askdns SENDER _SENDERDOMAIN_ TXT "v=spf1 +all"
        askdns HELO _LASTEXTERNALHELO_ A /./
        askdns LAST _LASTEXTERNALREVIP_.rev.example A 8
        askdns RELAYS _RELAYSUNTRUSTEDREVIP_.rev.example
        askdns REPLY _HEADER(Reply-To:addr:domain)_.reply.example A 127.0.0.2
        askdns LINKS _URIDOMAINS_.fresh.example
    """
    messages = [
        mail("Return-Path: <a@new.com>", relay("198.51.100.7"), "From: a@old.com"),
        mail(relay("203.0.113.9", helo="other.example"), relay("198.51.100.7"), "From: a@New.com"),
        mail("Reply-To: a@mail.new.com", body="http://www.new.com/\n"),
    ]
    assert_same_network_hits(rules, messages, zone)


RELAY_RULES = """
    header LISTED eval:check_rbl('set', 'bl.example.')
    header PART eval:check_rbl_sub('set', '127.0.0.2')
    header TEXT eval:check_rbl_txt('text', 'bl.example.')
    header LIST_BLOCKED eval:check_rbl_sub('set', '127.0.0.255')
    score LIST_BLOCKED 0
"""


@pytest.mark.parametrize(
    "answer",
    [
        SILENCE,
        "SERVFAIL",
        "REFUSED",
        a("127.255.255.254") | {"TXT": [txt("open resolver")]},
        a("127.0.0.255") | {"TXT": [txt("too many queries")]},
    ],
)
def test_a_failure_or_a_refusal_is_unknown(answer):
    with dns_server({listed("198.51.100.7", "bl.example"): answer}) as server:
        hits = network_hits(RELAY_RULES, [mail(relay("198.51.100.7"))], server, timeout=0.3)
    assert hits == [{"LISTED": None, "PART": None, "TEXT": None}]


def test_a_hit_stands_beside_a_failure():
    zone = {listed("198.51.100.7", "bl.example"): "SERVFAIL"}
    zone[listed("203.0.113.9", "bl.example")] = a("127.0.0.3")
    with dns_server(zone) as server:
        hits = network_hits(
            RELAY_RULES, [mail(relay("198.51.100.7"), relay("203.0.113.9"))], server
        )
    assert hits == [{"LISTED": True, "PART": None, "TEXT": None}]


def test_each_question_is_asked_once():
    with dns_server() as server:
        assert network_hits(RELAY_RULES, [mail(relay("198.51.100.7"))] * 3, server) == [{}] * 3
    name = listed("198.51.100.7", "bl.example")
    assert sorted(server.queries) == [(name, "A"), (name, "TXT")]


def test_links_past_the_limit_are_unknown_and_not_looked_up():
    rules = link_rules(ANY="urirhsbl uri.example. A")
    message = mail("Subject: a", body=" ".join(f"http://host{n}.com/" for n in range(500)))
    with dns_server() as server:
        assert network_hits(rules, [message], server) == [{"ANY": None}]
    assert server.queries == []


def test_the_rate_limit_spaces_calls_and_saves_up_nothing():
    now, pauses = [0.0], []
    limit = RateLimit(4, lambda: now[0], pauses.append)
    for moment in (0, 0, 0, 10, 10):
        now[0] = moment
        limit.wait()
    assert pauses == [0, 0.25, 0.5, 0, 0.25]
