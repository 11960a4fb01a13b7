"""Forged Gmail senders and broken Received trails, beside the real SpamAssassin."""

import random

import pytest

from tests.support.differential import assert_same_hits

pytestmark = pytest.mark.needs("spamassassin")


def check(function, messages):
    hits = assert_same_hits(f"header R eval:{function}()", messages)
    assert 0.05 < sum(map(bool, hits)) / len(hits) < 0.95


def test_gmail_senders():
    senders = "a@gmail.com a@GMAIL.com a@x-gmail.com a@xgmail.com a@b.example,c@gmail.com"
    hosts = """10.1.2.3 11.1.2.3 2002:a05:6a10:c1a5 2002:a17:90b:1:b0:1d:2:3 2002:ac8:1:2
        smtp.googlemail.com smtp.gmail.com"""
    seeded = random.Random(1)

    def field():
        if seeded.random() < 0.5:
            name = seeded.choice(["X-Gm-Message-State", "X-Google-Smtp-Source"])
            return f"{name}: {'a' * seeded.choice([58, 59, 100])}\n"
        name, host = seeded.choice(["Received", "X-Received"]), seeded.choice(hosts.split())
        protocol = seeded.choice(["SMTP id k1", "ESMTPSA id k1", "SMTP id", "HTTP"])
        return f"{name}: by {host} with {protocol}\n"

    heads = ("".join(field() for _ in range(seeded.randrange(5))) for _ in range(300))
    messages = [f"{head}From: {seeded.choice(senders.split())}\n\ntext" for head in heads]
    check("check_for_forged_gmail_received_headers", messages)


def test_received_trails():
    names = """a.one.com B.ONE.com one.com. two.com x.com a.one.ca b.one.ca a.one.de b.one.de pc
        a.one.co.uk b.one.co.uk a.hotmail.com b.msn.com 192.0.2.1 192.0.2.2 a+b.com a.one.x b.one.x
        localhost.localdomain localhost.localdomain localhost a.1.2.3 a.one.info"""
    seeded = random.Random(1)

    def line():
        rdns, by = seeded.choices(names.split(), k=2)
        ip = seeded.choice(["198.51.100.7", "127.0.0.1"])
        return f"Received: from h ({rdns} [{ip}]) by {by} (Postfix) with ESMTP id ABC\n"

    messages = ["".join(line() for _ in range(seeded.randint(3, 5))) + "\ntext" for _ in range(500)]
    check("check_for_forged_received_trail", messages)
