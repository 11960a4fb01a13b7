"""HeaderEval and RelayEval, against SpamAssassin."""

import random
from itertools import product

import pytest

from spamtune.engine.evals.dates import parse_date
from spamtune.engine.settings import Settings
from spamtune.engine.tables import Tables
from tests.support.differential import ask
from tests.support.eval_cases import (
    assert_each_hits_and_misses,
    assert_right_or_unknown,
    mail,
    relay,
)
from tests.support.tables import with_tables

pytestmark = pytest.mark.needs("spamassassin")


def test_dates_are_read_alike():
    days = ["Tue, 4 Mar 2025", "04 mar 25", "4 Mar 99", "4 Mar 102", "31 Apr 2025", "32 Dec 2024"]
    days += ["29 Feb 2040", "0 Mar 2025", "1 Jan 0001", "Mar 4 10:11:12 2025", "2025-03-04"]
    times = ["10:11:12", "9:05", "25:61:61", "10.11.12", ""]
    zones = ["+0530", "-0800 (PST)", "EST", "PM CEST", "ACST", "(NDT)", "XYZ", "+01:00", ""]
    dates = [" ".join(parts) for parts in product(days, times, zones)]
    perl = "[map scalar Mail::SpamAssassin::Util::parse_rfc822_date($_), @{$mail->get_body}]"
    (expected,) = ask("", [mail("Subject: dates", body="\n".join(dates))], perl)
    tables = Tables(with_tables(Settings()))
    assert [parse_date(date.encode(), tables) for date in dates] == expected


def stamped(hour):
    return relay("198.51.100.7", when=f"; Tue, 4 Mar 2025 {hour:02}:00:00 +0000 (UTC)")


def test_shifted_dates():
    fetch = (
        "Received: from pop.example by localhost with POP3 (fetchmail-6.4); 4 Mar 2025 2:00:00 GMT"
    )
    local = "Received: from localhost (localhost [127.0.0.1]) by pc; 4 Mar 2025 02:00:00 +0000"
    chains = [[], [stamped(10)], [stamped(10), stamped(2)], [stamped(2), stamped(10)]]
    chains += [[fetch, stamped(10)], [local, fetch, stamped(10)], [local, stamped(10)]]
    dates = [f"Date: Tue, 4 Mar 2025 {hour}:00:00 +0000" for hour in ("02", "04", "07", "10", "16")]
    dates += ["Date: soon", f"{dates[0]}\nResent-{dates[-1]}"]
    ranges = [("undef", -6), (-6, -3), (-3, 0), (0, 6), (6, "undef")]
    assert_each_hits_and_misses(
        [f"check_for_shifted_date('{low}', '{high}')" for low, high in ranges],
        [mail(*chain, date) for chain, date in product(chains, dates)],
    )


def test_outlook_ids():
    ids = [f"Message-ID: <0001{ticks}$12345678$0100a8c0@pc>" for ticks in ("01db8cec", "01c00000")]
    others = [[], [stamped(10)], ["Date: 4 Mar 2025 10:00 +0000"], ["Date: 4 Mar 2024 10:00 +0000"]]
    messages = [mail(own, *rest) for own, rest in product([*ids, "Message-ID: <1@pc>"], others)]
    assert_each_hits_and_misses(["check_outlook_message_id()"], messages)


def test_subjects():
    subjects = [
        "BUY THIS NOW!",
        "Re: FW: BUY THIS NOW",
        "Re: BUY IT",
        "BUYTHISNOWPLEASE",
        "12345 67890",
    ]
    subjects += ["BUY this NOW", "=?koi8-r?Q?BUY_THIS_NOW?=", "=?utf-8?Q?BUY_TH=C3=A9_NOW?="]
    subjects += ["ann, look", "Ann, look", "ANN", "Re: hello ann", ", Ann!", "annual", "ann!x"]
    subjects += ["for Ann@Example.com today", "joann@example.com"]
    subjects += ["fwd:  BUY THIS NOW", "Note: BUY THIS NOW", "re: ANN", "BUY THIS NOW: 12"]
    calls = ["subject_is_all_caps()", "check_for_to_in_subject('address')"]
    messages = [mail("To: ann@example.com", f"Subject: {subject}") for subject in subjects]
    assert_each_hits_and_misses(calls, messages)
    assert_right_or_unknown(["check_for_to_in_subject('user')"], messages)


def test_illegal_characters_and_templates():
    texts = [
        "plain",
        "caf\xe9",
        "\xa3\xe9",
        "\xa3\xe9\xe9",
        "\xa3\xa3",
        "\xc3\xa9\xc3\xa9",
        "\x01\x02",
    ]
    texts += ["\xc3\xa9\x01", "\xe9\xe9" + "x" * 300, "%NAME", "100%A"]
    calls = [
        "check_illegal_chars('Subject', '0.00', '2')",
        "check_illegal_chars('From:raw', '0.20', '2')",
        "check_illegal_chars('ALL', '0.010', '2')",
        "check_unresolved_template()",
    ]
    names = ("Subject", "From", "X-Mailer")
    assert_each_hits_and_misses(calls, [mail(f"{n}: {text}") for n, text in product(names, texts)])


def test_recipients():
    def listing(users, hosts):
        return ", ".join(f"{user}@{host}.example" for user, host in zip(users, hosts, strict=False))

    fields = [f"To: {listing(users, hosts)}" for users, hosts in product(
        ["abcdefg", "abcdef", "gfedcba", "aabcdeg", ["ann", "anna", "annie", "andy", "bob"]],
        ["zzzzzzz", ["mail1", "mail2", "mail3", "mail4", "mail5", "x", "y"]],
    )]  # fmt: skip
    fields += [f"Cc: a@x.example\nBcc: {listing('bcdefg', 'zzzzzz')}", "Apparently-To: a@b", "To:"]
    calls = ["sorted_recipients()", "check_for_missing_to_header()"]
    calls += ["similar_recipients('0.65', 'undef')", "similar_recipients('0.1', '0.65')"]
    assert_each_hits_and_misses(calls, [mail(field) for field in fields])


def test_senders():
    paths = ["ann@example.com", "ANN@mail.Example.com", "x@other.example", "", "ann@localhost"]
    paths += ["b-example.org-bob@x.example", "SRS0=example.org=bob@x.example"]
    messages = [
        mail(f"Return-Path: <{path}>", f"From: {author}", "To: bob@mail.example.org")
        for path, author in product(paths, ["Ann <ann@example.com>", "nobody"])
    ]
    own_id = f"Message-ID: <{'A' * 28}.ann@example.com>"
    messages += [mail(own_id, f"From: {name} <ann@example.com>") for name in ('"Ann"', "Ann")]
    messages += [mail("Subject: a", f"Subject: {second}") for second in "ab"]
    calls = ["check_for_matching_env_and_hdr_from()", "check_equal_from_domains()"]
    assert_right_or_unknown(["check_ratware_envelope_from()", "check_ratware_name_id()"], messages)
    assert_each_hits_and_misses([*calls, "check_header_count_range('Subject', '2', '9')"], messages)


EZMLM = (
    "Mailing-List: contact help@list.example; run by ezmlm\n"
    "Delivered-To: mailing list a@list.example"
    "\nReceived: (qmail 12 invoked from network); 4 Mar 2025 10:00:00 -0000"
)
ROUTES = [
    "X-None: 1",
    relay("198.51.100.7"),
    EZMLM,
    relay("198.51.100.7", "a.msn.com", "groups.msn.com"),
    relay("198.51.100.7", helo="hotmail.com"),
    relay("198.51.100.7", "f1.law7.hotmail.com", "hotmail.com"),
    "Received: from a.example ([198.51.100.7] helo=mx.hotmail.com) by mx.example",
    "Received: from bay0.hotmail.com ([198.51.100.7]) by mx.example",
    "Received: from 203.0.113.9 by lw7.hotmail.msn.com with HTTP; today",
    "Received: from [66.218.1.1] by n1.grp.yahoo.com with NNFMP",
    "Received: from mail pickup service by hotmail.com with Microsoft SMTPSVC; today",
    relay("198.51.100.7", "a.outbound.protection.outlook.com", "b.outbound.protection.outlook.com"),
    "Received: from AM9.eurprd01.prod.outlook.com (2001:db8::1) by mx.example",
    "Received: from Unknown/Local ([?.?.?.?]) by shared.whowhere.com; today",
    relay("198.51.100.7", "sonic1.consmr.mail.ne1.yahoo.com"),
    "Received: from [203.0.113.9] by web5.mail.yahoo.com via HTTP",
    "Received: from a by sonic301.consmr.mail.ne1.yahoo.com with HTTP",
    "Received: from a by smtp1.mail.yahoo.com with SMTP",
    "Received: by e1.member.yahoo.com (8.11.3/8.11.3) id g1",
    "Received: from mailer1.bulk.scd.yahoo.com by mx.example",
    "Received: by x\nResent-From: a@b\nResent-To: c@d\nX-Received: by smtp1.yahoo.com with SMTP",
    relay("198.51.100.7", "m1.untd.com"),
    "Received: from cookie.juno.com by cookie.juno.com for <a@b>",
    "X-Received: by 2002:a05:6a10:c1a5 with SMTP id k1",
    "X-Received: by 10.1.2.3 with SMTP id k1",
    "Received: from pc by smtp.googlemail.com with ESMTPSA id k1",
    f"X-Gm-Message-State: {'a' * 59}\nX-Google-Smtp-Source: {'b' * 59}",
    f"X-Gm-Message-State: {'a' * 58}\nX-Google-Smtp-Source: {'b' * 59}",
    "Received: from rly-xw01.mx.aol.com by mx.example with SMTP",
    "Received: from rly-xw01.mx.aol.com by mx.example with ESMTP id MAILIN12",
    "Received: by mx.example (iPlanet Messaging Server 5.1)",
    "Received: by x\nList-Unsubscribe: <mailto:news-unsubscribe@list.example>",
]


def test_forged_providers():
    domains = ["hotmail.com", "yahoo.com", "reply.yahoo.com", "juno.com", "eudoramail.com"]
    domains += ["GMail.com", "notgmail.com"]
    proof = "X-Originating-IP: [203.0.113.9]\nX-Sender-Ip: 203.0.113.9\nX-Mailer: Juno 5"
    proofs = ["X-None: 1", proof + "\nX-OriginatorOrg: hotmail.com"]
    messages = [mail(r, f"From: ann@{d}", p) for r, d, p in product(ROUTES, domains, proofs)]
    names = ("hotmail", "yahoo", "juno", "eudoramail", "gmail")
    calls = [f"check_for_forged_{name}_received_headers()" for name in names]
    calls += ["check_for_no_hotmail_received_headers()", "check_for_fake_aol_relay_in_rcvd()"]
    assert_right_or_unknown([*calls, "gated_through_received_hdr_remover()"], messages)


def test_relays():
    rng = random.Random(1)
    ips = ["10.0.0.2", "127.0.0.1", "198.51.100.7", "203.0.113.9", "IPv6:2001:db8::1"]
    names = [
        "a.one.example",
        "b.one.example",
        "two.example.co.uk",
        "x.example.de",
        "mx.hotmail.com",
    ]
    names += ["msn.com", "localhost.localdomain", "unknown", "pc"]
    greetings = [*names, "198.51.100.8", "198.51.7.7", "10.1.1.1", "AOL.com"]

    def hop():
        return relay(*map(rng.choice, (ips, names, greetings, names)))

    chains = [[hop() for _ in range(rng.randrange(5))] for _ in range(400)]
    messages = [mail(*chain, "From: ann@one.example") for chain in chains]
    messages += [mail(relay("10.0.0.2"), "Received: from far away")]
    calls = ["check_all_trusted()", "check_no_relays()", "check_relays_unparseable()"]
    calls += ["helo_ip_mismatch()"]
    calls += ["check_for_no_rdns_dotcom_helo()", "check_for_forged_received_trail()"]
    assert_each_hits_and_misses(calls, messages)
