"""Welcome and block lists, FreeMail and VBounce, against SpamAssassin."""

from itertools import product

import pytest

from tests.support.differential import assert_same_hits, native_hits
from tests.support.eval_cases import (
    assert_each_hits_and_misses,
    assert_right_or_unknown,
    mail,
    relay,
    rules_for,
)

pytestmark = pytest.mark.needs("spamassassin")


def test_senders():
    config = """
        whitelist_from *@Friend.example gone@example.com a?n@example.org [x]@example.org
        unwelcomelist_from gone@example.com
        blocklist_from *@*.spam.example gone@example.com
        unblacklist_from gone@example.com
        enlist_addrlist (blocklist_from) bad@example.com
        enlist_addrlist (BANKS) *@bank.example
        welcomelist_from_rcvd *@tied.example tied.example
        welcomelist_from_rcvd *@tied.example [203.0.113]
        welcomelist_from_rcvd gone@example.com tied.example
        unwelcomelist_from_rcvd gone@example.com
        def_welcomelist_from_rcvd *@bank.example [198.51.100.0]/29
        def_welcomelist_from_rcvd *@bank.example [2001:db8::/32]
        welcomelist_allows_relays roams@tied.example
    """
    senders = ["Ann@friend.example", "gone@example.com", "ann@example.org", "a@b..spam.example"]
    senders += ["bad@example.com", "a@bank.example", "a@tied.example", "roams@tied.example"]
    fields = ["From: {}", "Return-Path: <{}>", "Reply-To: {}", "From: {}\nResent-From: o@x.example"]
    routes = ["X-None: 1", relay("198.51.100.7", "out.tied.example"), relay("203.0.113.9")]
    routes += [relay("IPv6:2001:db8::1", "untied.example"), relay("10.0.0.2", "tied.example")]
    messages = [mail(f.format(s), route) for f, s, route in product(fields, senders, routes)]
    kinds = ("welcomelist", "whitelist", "default_welcomelist", "default_whitelist")
    calls = [f"check_from_in_{kind}()" for kind in kinds]
    calls += [
        "check_from_in_blocklist()",
        "check_from_in_blacklist()",
        "check_mailfrom_matches_rcvd()",
    ]
    calls += ["check_from_in_list('BANKS')", "check_replyto_in_list('BANKS')"]
    assert_each_hits_and_misses(calls, messages, config, never=["check_from_in_list('NONE')"])


def test_recipients_and_subjects():
    config = """
        welcomelist_to ann@*
        blocklist_to trap@example.com
        more_spam_to *@example.org
        all_spam_to abuse@*
        enlist_addrlist (STAFF) ann@example.com
        welcomelist_subject [Bug *]
        blacklist_subject Make (more) m?ney
    """
    addresses = ["ann@example.com", "trap@example.com", "abuse@example.org", "ann@localhost"]
    fields = ["To: x@y.example, {}", "X-Original-To: {}", "Cc: {}\nResent-To: o@x.example"]
    fields += ["Resent-Cc: {}", relay("198.51.100.7", when=" for <{}>; today")]
    messages = [mail(field.format(address)) for field, address in product(fields, addresses)]
    subjects = ["Re: [bug 12] crash", "Bug 12", "now MAKE (MORE) MONEY", "make more money"]
    messages += [mail(f"Subject: {subject}") for subject in subjects]
    kinds = ("welcomelist", "whitelist", "blocklist", "blacklist")
    calls = [f"check_{what}_in_{kind}()" for what, kind in product(("to", "subject"), kinds)]
    calls += ["check_to_in_more_spam()", "check_to_in_all_spam()", "check_to_in_list('STAFF')"]
    assert_each_hits_and_misses(calls, messages, config)


def test_hosts_in_links():
    config = """
        enlist_uri_host (ODD) biz !good.example.biz 192.0.2.1 gone.example.com
        delist_uri_host (ODD) gone.example.com
        blacklist_uri_host Spam.example old.example
        delist_uri_host old.example
        welcomelist_uri_host friend.example
    """
    links = ["http://a.example.biz/", "http://www.good.example.biz/", "http://192.0.2.1/x"]
    links += ["http://gone.example.com", "www.spam.example", "http://old.example"]
    links += ["mailto:a@spam.example", "https://friend.example/", "http://notspam.example"]
    kinds = ("welcomelist", "whitelist", "blocklist", "blacklist")
    calls = [*(f"check_uri_host_in_{kind}()" for kind in kinds), "check_uri_host_listed('ODD')"]
    assert_each_hits_and_misses(
        calls, [mail("To: a@b", body=f"see {x} now") for x in links], config
    )


def test_bounces():
    quoted = [
        "Received: from pc by out1.site.example with SMTP\n",
        "> Received: from pc\n\tby out2.site.example (Postfix)\n",
        "Hello\n\n  Received: from pc\n   by out2.site.example (Postfix)\n",
        "Received: from a.example out1.site.example with SMTP\n",
        "Received: from pc by other.example with SMTP\n",
        "Sent by out1.site.example today\n",
    ]
    messages = [mail("Subject: bounce", body=body) for body in quoted]
    calls = ["check_welcomelist_bounce_relays()", "check_whitelist_bounce_relays()"]
    config = "welcomelist_bounce_relays out*.site.example"
    assert_right_or_unknown(calls, messages, config, kind="body")
    rules = rules_for(["have_any_bounce_relays()"], "body")
    assert assert_same_hits(f"{config}\n{rules}", messages[:1]) == [{"R0": 1}]
    assert assert_same_hits(rules, messages[:1]) == [{}]


FREEMAIL = "freemail_domains free.example post.* mail.co.??\nfreemail_welcomelist ok@free.example\n"


def test_free_mailboxes_in_headers():
    addresses = ["ann1@Free.example", "ann@post.org", "ann@post.a.org", "ann@mail.co.uk"]
    addresses += ["ok@free.example", "support@free.example", "a=b=c@free.example", "a@example.com"]
    fields = ["From: {}", "Reply-To: x@example.com, {}", "Return-Path: <{}>"]
    calls = [
        "check_freemail_from()",
        r"check_freemail_from('\d@')",
        "check_freemail_header('Reply-To')",
    ]
    calls += [r"check_freemail_header('EnvelopeFrom', '\d@')"]
    messages = [mail(field.format(address)) for field, address in product(fields, addresses)]
    assert_each_hits_and_misses(calls, messages, FREEMAIL)


@pytest.mark.parametrize(
    "config", ["", "freemail_skip_when_over_max 0\nfreemail_skip_bulk_envfrom 0"]
)
def test_replies_to_another_free_mailbox(config):
    heads = [
        "From: ann@free.example",
        "From: ann@free.example\nReply-To: bob@free.example",
        "From: ann@free.example\nReply-To: ann@free.example",
        "From: ann@free.example\nReply-To: ann@example.com",
        "From: ann@example.com\nReply-To: ann@free.example",
        *(
            f"Return-Path: <{user}@l.example>\nFrom: ann@free.example\nReply-To: b@free.example"
            for user in ("news-bounces", "do-not-reply", "do.no_reply", "owner-x", "a=b", "news")
        ),
    ]
    bodies = [
        "write to ann@free.example.",
        "write to Cy.Lee@free.example now",
        "cy@free.example.zz",
    ]
    bodies += ["Cy <cy@free.example> wrote", "cy@free.example Subject: x", "cy@free.example Tel: 1"]
    bodies += ["http://x.example/?u=cy@free.example", " ".join(f"{u}@free.example" for u in "abc")]
    bodies += ["cy@free.example " + " ".join(f"{user}@example.com" for user in "abcd")]
    bodies += ['<a href="mailto:cy@free.example">us</a>', "x" * 65 + "@free.example"]
    messages = [mail(head, body=body) for head, body in product(heads, bodies)]
    messages += [mail(head, "Content-Type: text/html", body=bodies[-2]) for head in heads]
    calls = [f"check_freemail_replyto({mode})" for mode in ("", "'reply'")]
    calls += ["check_freemail_body()", "check_freemail_body('^cy')"]
    assert_each_hits_and_misses(calls, messages, FREEMAIL + config)


def test_reading_the_text_hides_quoted_addresses_from_later_body_rules():
    rules = """
        header REPLY eval:check_freemail_replyto()
        body LATE /<bob/
        body EARLY /<bob/
        priority EARLY -10
    """
    replies = ("ann@free.example", "ann@example.com")
    messages = [mail(f"Reply-To: {reply}", body="Bob <bob@example.com> wrote") for reply in replies]
    assert assert_same_hits(FREEMAIL + rules, messages) == [{"EARLY": 1}, {"EARLY": 1, "LATE": 1}]


def test_two_patterns_for_one_freemail_function_are_unknown():
    rules = FREEMAIL + rules_for(["check_freemail_from('^a')", "check_freemail_from('^b')"])
    messages = [mail(f"From: ann@{domain}") for domain in ("free.example", "example.com")]
    assert native_hits(rules, messages) == [{"R0": None, "R1": None}, {}]


def test_network_functions_miss_under_local_tests():
    names = [
        "dependable",
        "signed",
        "testing",
        "valid",
        "valid_author_sig",
        "valid_envelopefrom",
        "verified",
    ]
    rules = rules_for([*(f"check_dkim_{n}()" for n in names), "check_arc_signed()"], "full")
    rules += """
        header LIST eval:check_rbl('set', 'list.example.')
        header TEXT eval:check_rbl_txt('text', 'list.example.')
        header PART eval:check_rbl_sub('set', '127.0.0.2')
        header SENDER eval:check_dns_sender()
        header HASH eval:check_hashbl_emails('list.example')
        header DOMAIN eval:check_rbl_from_domain('from', 'list.example.')
        header FIELDS eval:check_rbl_headers('fields', 'list.example.')
        header RELAYS eval:check_rbl_rcvd('relays', 'list.example.')
        urirhsbl LINK list.example. A
        body LINK eval:check_uridnsbl('LINK')
        meta NONE !R1 && !LIST && !LINK
    """
    signature = "DKIM-Signature: v=1; a=rsa-sha256; d=example.com; s=s; h=from; bh=AAAA; b=AAAA"
    message = mail(relay("198.51.100.7"), signature, "From: a@example.com", body="http://a.example")
    assert assert_same_hits(rules, [message], ("URIDNSBL", "HashBL")) == [{"NONE": 1}]
