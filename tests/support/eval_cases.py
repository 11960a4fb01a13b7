"""Compare eval functions with SpamAssassin's on mail that makes each of them hit and miss."""

from tests.support.differential import assert_same_hits, native_hits, spamassassin_hits


def mail(*fields, body="Hello.\n"):
    """A message from header lines. Text is sent as Latin-1, so that any byte can be written."""
    return ("".join(f"{field}\n" for field in fields) + "\n" + body).encode("latin-1")


def relay(ip, rdns="unknown", helo="pc.example", by="mx.site.example", when=""):
    return f"Received: from {helo} ({rdns} [{ip}]) by {by} (Postfix) with ESMTP id 1A2B{when}"


def rules_for(calls, kind="header"):
    return "".join(f"{kind} R{number} eval:{call}\n" for number, call in enumerate(calls))


def assert_each_hits_and_misses(calls, messages, config="", kind="header", never=()):
    """Those in `never` must miss every message."""
    hits = assert_same_hits(f"{config}\n{rules_for([*calls, *never], kind)}", messages)
    for number, call in enumerate([*calls, *never]):
        count = sum(f"R{number}" in found for found in hits)
        assert count == 0 if call in never else 0 < count < len(messages), f"{call}: {count} hits"


def assert_right_or_unknown(calls, messages, config="", kind="header"):
    """For functions that leave some mail to SpamAssassin. Each must hit some, and settle some."""
    rules = f"{config}\n{rules_for(calls, kind)}"
    ours, theirs = native_hits(rules, messages), spamassassin_hits(rules, messages)
    for number, call in enumerate(calls):
        name = f"R{number}"
        pairs = [(a.get(name, 0), b.get(name, 0)) for a, b in zip(ours, theirs, strict=True)]
        for message, (found, expected) in zip(messages, pairs, strict=True):
            assert found in (None, expected), f"{call} on {message!r}"
        assert any(expected for _, expected in pairs) and (0, 0) in pairs, call
