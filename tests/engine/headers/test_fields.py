"""Header values, byte for byte against SpamAssassin's."""

import random
from itertools import product

import pytest

from spamtune.engine.headers import Headers
from spamtune.engine.headers.addresses import mailboxes
from spamtune.engine.message import Message
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from tests.support import odd_mail
from tests.support.differential import ask, assert_same_hits, native_hits
from tests.support.eval_cases import mail, relay

pytestmark = pytest.mark.needs("spamassassin")

TLDS = [("util_rb_tld", b"com net org uk example"), ("util_rb_2tld", b"co.uk")]


def compare(specs, messages, config=()):
    """Check every value that the engine knows. Return SpamAssassin's, and how many it did not."""
    lines = "".join(f"{name} {value.decode()}\n" for name, value in config)
    answers = ask(lines, messages, f"[map [$status->get($_)], qw({' '.join(specs)})]")
    settings, unknown = Settings([*TLDS, *config]), 0
    for message, answer in zip(messages, answers, strict=True):
        for spec, expected in zip(specs, answer, strict=True):
            try:
                values = Headers(Message(message, settings)).values(spec)
                found = [value.decode("latin-1") for value in values]
            except Unknown:
                unknown += 1
            else:
                assert found == expected, f"{spec} of {message!r}"
    return answers, unknown


def assert_known_and_same(specs, messages, config=()):
    answers, unknown = compare(specs, messages, config)
    assert unknown == 0
    for spec, column in zip(specs, zip(*answers, strict=True), strict=True):
        assert any(column), f"{spec} never has a value"


def test_generated_header_sections():
    specs = """ALL ALL:raw ALL-EXTERNAL Subject Subject:raw From From:addr From:name ToCc
        MESSAGEID EnvelopeFrom"""
    seeded = random.Random(1)
    messages = [odd_mail.header_mail(seeded) for _ in range(500)]
    _, unknown = compare(specs.split(), messages)
    assert unknown < 0.1 * len(messages) * len(specs.split())


ADDRESS_FIELDS = [
    "ann@example.com",
    "<ann@example.com>",
    "ann@example.com (Ann Lee)",
    "ann@example.com ()",
    "Ann Lee <ann@mail.example.co.uk>",
    '"Lee, Ann" <ann@example.com>',
    "Lee, Ann <ann@example.com>",
    "\"'Ann Lee'\" <ann@example.com>",
    '"ann@example.com" <ann@example.com>',
    '"ann@example.com"<ann@example.com>',
    '"ann@example.com"',
    '"Ann \\"Al\\" Lee"\n\t<ann@example.com>',
    '"" <ann@example.com>',
    "Bank (c) Alerts <ann@example.com> (later)",
    "Alert: your account <ann@example.com>",
    "support@bank.example <ann@example.com>",
    '"Bank <support@bank.example>" <ann@example.com>',
    '"Ann <ann@example.com>',
    "Ann <ann@example.com> <bob@example.org>",
    "Ann < ann@example.com >",
    "=?utf-8?Q?Ren=C3=A9e?= =?utf-8?B?IExlZQ==?= <renee@example.com>",
    "Ren\xe9e <ren\xc3\xa9e@example.com>",
    '"a b"@example.com',
    "ann@[192.0.2.1]",
    "ann@one@example.com",
    "<>",
    "Ann Lee",
    "",
    "undisclosed-recipients:;",
    "team: ann@example.com (Ann), bob@example.org;",
    "ann@example.com; bob@example.org",
    "<ann@example.com>, <bob@example.org>,\n Cy  D. <cy@example.net>,",
]


def test_addresses_and_names():
    specs = ["To:addr", "To:name", "To:name:raw", "To:addr:host", "To:addr:domain", "ToCc:addr"]
    assert_known_and_same(specs, [mail(f"To: {value}") for value in ADDRESS_FIELDS])


def test_damaged_address_lists_are_right_or_unknown():
    rng = random.Random(1)

    def damaged():
        value = rng.choice([", ", ","]).join(rng.sample(ADDRESS_FIELDS, rng.choice([1, 1, 2, 3])))
        at = rng.randrange(len(value) + 1)
        return value[:at] + rng.choice(["", *'"<>(),:@\\ ']) + value[at:]

    messages = [mail("To: " + damaged().replace("\n", "")) for _ in range(400)]
    _, unknown = compare(["To:addr", "To:name"], messages)
    assert unknown < len(messages) * 2 / 3  # of two values a message


@pytest.mark.parametrize("value", [b"<ann@example.com,org>", b"<a@example.com>,<b@example.com>"])
def test_a_list_that_two_parsers_read_differently_is_unknown(value):
    with pytest.raises(Unknown, match="optional Perl module"):
        mailboxes(value)


def test_hosts_and_ips():
    values = [
        "see www.Example.co.uk or mail.example.org",
        "<id.1@host.example.com> then other.example.net",
        "<example.com> bad_name.com under_score.example.org",
        "example.invalid a@b.invalid last.example.net.",
        "[203.0.113.9] and 198.51.100.7",
        "version 1.2.3.4.5 at 10:20:30 from 300.1.1.1 via 192.0.2.1",
        "[IPv6:2001:db8::25]",
        "(2001:db8:0:1:2:3:4:5)",
        "nothing",
    ]
    specs = [f"X-Note:{modifier}" for modifier in ("host", "domain", "ip", "revip")]
    assert_known_and_same(specs, [mail(f"X-Note: {value}") for value in values])


def test_raw_first_last_and_pseudo_headers():
    message = mail(
        "X-Spam-Status: Yes",
        "Return-Path: <bounce@list.example.org>",
        relay("10.0.0.2"),
        "X-Inner: 1",
        "Received: by inner.example id 1",
        relay("192.0.2.1"),
        "X-Trusted: 1",
        relay("198.51.100.7"),
        "Subject:  =?iso-8859-1?Q?caf=E9?=\n\tsecond  line ",
        "subject: =?utf-8?Q?two=0AReceived:_lines?=",
        "From: a@one.example.com, b@two.example.net",
        "To: Ann\n <ann@example.com>",
        "Cc: bob@example.org",
        "To: cy@example.org",
        "Message-ID: <1@example.com>",
        "Resent-Message-ID: <2@example.com>",
        "X-Message-ID: <3@example.com>",
    )
    sections = ["ALL", "ALL-TRUSTED", "ALL-INTERNAL", "ALL-UNTRUSTED", "ALL-EXTERNAL"]
    names = [*sections, "Subject", "ToCc", "MESSAGEID", "EnvelopeFrom"]
    specs = [name + modifier for name, modifier in product(names, ("", ":raw", ":first", ":last"))]
    specs += ["To:last:addr", "To:first:name", "X-AuthorDomain", "X-SenderDomain"]
    config = [("trusted_networks", b"10/8 192.0.2.1"), ("internal_networks", b"10/8")]
    messages = [message, message.replace(b"\n", b"\r\n"), mail("Subject: no relays")]
    assert_known_and_same(specs, messages, config)


@pytest.mark.parametrize("config", [[], [("envelope_sender_header", b"X-Mail-From")]])
def test_envelope_sender(config):
    exim = "Received: from a.example ([198.51.100.7]) by mx.example with esmtp (Exim 4.96)"
    fetchmail = "Received: from pop.example [192.0.2.1] by localhost with POP3 (fetchmail-6.4)"
    fields = [
        "Return-Path: <path@example.com>",
        "Return-Path: <>",
        "X-Envelope-From: <x@example.com>",
        "Envelope-Sender: sender@example.com",
        "X-Mail-From: <named@example.com>",
        "X-Sender: me@example.com\n" + fetchmail,
        relay("198.51.100.7"),
        exim + " (envelope-from <relay@example.com>) id 1abc",
        exim + " (envelope-from <>) id 1abc",
    ]
    rng = random.Random(2)
    messages = [mail(*rng.sample(fields, rng.randrange(1, 5))) for _ in range(120)]
    assert_known_and_same(["EnvelopeFrom", "EnvelopeFrom:addr:domain"], messages, config)


def test_rules_see_all_values_and_no_old_verdict():
    rules = """
        header BOTH To:addr =~ /^ann\\@example.com\\nbob\\@example.org\\z/
        header OLD X-Spam-Flag =~ /YES/
        header OLD_EXISTS exists:X-Spam-Flag
        header IN_ALL ALL =~ /X-Spam-Flag/
        header IN_RAW ALL:raw =~ /X-Spam-Flag/
        header FORGED X-Spam-Relays-Trusted =~ /forged/
    """
    fields = ["To: ann@example.com, bob@example.org", "X-Spam-Flag: YES"]
    hits = assert_same_hits(rules, [mail(*fields, "X-Spam-Relays-Trusted: forged")])
    assert hits == [{"BOTH": 1, "IN_RAW": 1}]


def test_a_header_section_past_the_limit_is_unknown():
    message = mail(*(f"X-Pad-{number}: {'x' * 8000}" for number in range(9)))
    assert native_hits("header LAST ALL =~ /X-Pad-8/", [message]) == [{"LAST": None}]


def test_metadata_of_a_missing_plugin_is_unknown():
    with pytest.raises(Unknown, match="RelayCountry"):
        Headers(Message(mail("To: a@b"), Settings((), ["RelayCountry"]))).get("X-Relay-Countries")
    assert Headers(Message(mail("To: a@b"), Settings())).get("X-Relay-Countries") is None
