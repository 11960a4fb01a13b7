"""Received lines and the chain of trust, against SpamAssassin's reading."""

import random
import re
from pathlib import Path

import pytest

from spamtune.engine.headers import Headers
from spamtune.engine.message import Message
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from tests.support.differential import ask, native_hits
from tests.support.eval_cases import mail, relay
from tests.support.tables import with_tables

pytestmark = pytest.mark.needs("spamassassin")

SAMPLES = Path(__file__).with_name("received.txt").read_text().splitlines()
LINES = [line for line in SAMPLES if not line.startswith(("#", "?"))]
RARE_LINES = [line.removeprefix("? ") for line in SAMPLES if line.startswith("?")]
SPECS = [f"X-Spam-Relays-{kind}" for kind in ("Trusted", "Untrusted", "Internal", "External")]
SPECS += ["ALL-TRUSTED", "ALL-EXTERNAL"]
QUESTION = f"""[
    (map scalar $status->get($_), qw({" ".join(SPECS)})),
    0 + $status->{{num_relays_unparseable}},
    [map $_->{{no_reverse_dns}} ? 1 : 0, @{{$status->{{relays_untrusted}}}}],
]"""


def count_unknown(messages, config=""):
    """Check every chain that the engine knows."""
    lines = (line.strip().partition(" ") for line in config.splitlines())
    settings = with_tables(Settings((name, value.encode()) for name, _, value in lines))
    unknown = 0
    for message, expected in zip(messages, ask(config, messages, QUESTION), strict=True):
        headers = Headers(Message(message, settings))
        try:
            relays = headers.relays
        except Unknown:
            unknown += 1
            continue
        found = [headers.text(spec).decode("latin-1") for spec in SPECS]
        found += [relays.unparseable, [int(hop.lacks_reverse_name) for hop in relays.untrusted]]
        assert found == expected, message
    return unknown


def test_every_common_server_is_known():
    assert count_unknown([mail(f"Received: {line}") for line in LINES]) == 0


def test_rare_servers_are_left_to_spamassassin():
    assert count_unknown([mail(f"Received: {line}") for line in RARE_LINES]) == len(RARE_LINES) > 0


def test_mixed_and_damaged_lines_are_right_or_unknown():
    rng = random.Random(1)
    halves = [line.split(" by ", 1) for line in LINES if " by " in line]

    def line():
        tokens = re.findall(r"\w+|.", f"{rng.choice(halves)[0]} by {rng.choice(halves)[1]}")
        at = rng.randrange(len(tokens))
        tokens[at] = rng.choice([tokens[at], "", tokens[at] + rng.choice(" ()[]@;:<>")])
        return "".join(tokens)

    messages = [mail(f"Received: {line()}") for _ in range(1500)]
    assert count_unknown(messages) < len(messages) / 6


@pytest.mark.parametrize(
    "config",
    [
        "",
        "originating_ip_headers X-Originating-IP X-Sender-IP",
        "trusted_networks 198.51.100. 10/8 2001:db8::/32",
        "internal_networks 192.0.2.1 [2001:db8::25]",
        "trusted_networks !198.51.100.7 198.51/255.255.0.0 192.0.2/24\ninternal_networks 192.0.2.1",
        "trusted_networks 10. 192.0.2.1\ninternal_networks 10. 203.0.113.9\nmsa_networks 10.0.0.2",
        "trusted_networks 0/0\ninternal_networks 10/8\nmsa_networks 192.0.2.1",
        "trusted_networks 0/0\nclear_trusted_networks\nmsa_networks 10/8",
    ],
)
def test_chains_of_trust(config):
    addresses = "127.0.0.1 10.0.0.2 100.64.0.1 172.32.0.1 192.0.2.1 198.51.100.7 198.51.100.8"
    addresses += " 203.0.113.9 IPv6:::1 IPv6:fe80::1 IPv6:fd00::1 IPv6:2001:db8::25 ::ffff:10.0.0.2"
    fields = [relay(address) for address in addresses.split()]
    fields += [relay("203.0.113.9").replace("ESMTP", "ESMTPSA"), "Received: from far away"]
    fields += [f"Received: {line}" for line in LINES if re.search("fetchmail|qmail-scanner", line)]
    fields += ["X-Originating-IP: [203.0.113.77]", "X-Sender-IP: 2001:db8::77", "X-Other: 1"]
    rng = random.Random(config)
    messages = [mail(*rng.choices(fields, k=rng.randrange(1, 6))) for _ in range(150)]
    assert count_unknown(messages, config) == 0


def test_a_rare_layout_makes_only_the_rules_on_relays_unknown():
    rules = "header A X-Spam-Relays-External =~ /ip=/\nheader B Received =~ /claiming/"
    line = 'from a.example(192.0.2.1), claiming to be "b.example" via SMTP by mx.example, id 1'
    assert native_hits(rules, [mail(f"Received: {line}")]) == [{"A": None, "B": 1}]
