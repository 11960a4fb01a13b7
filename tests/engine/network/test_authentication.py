"""SPF and DKIM."""

import base64
from itertools import product

import dkim
import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.dns import dns_server, txt
from tests.support.eval_cases import mail, relay
from tests.support.network import assert_same_network_hits, network_hits

real = pytest.mark.needs("spamassassin")

RESULTS = ("pass", "neutral", "none", "fail", "softfail", "permerror", "temperror")
SPF_RULES = "".join(
    f"header SPF_{name.upper()} eval:check_for_spf_{name}()\n"
    for name in (*RESULTS, *(f"helo_{result}" for result in RESULTS))
)


def texts(*values):
    return {"TXT": [txt(value) for value in values]}


@real
def test_spf_records():
    policies = {
        "ip": "ip4:198.51.100.0/24 ip6:2001:db8::/32 -all",
        "mx": "mx ~all",
        "include": "include:ip.example ?all",
        "redirect": "redirect=mx.example",
        "macro": "exists:%{ir}.allowed.example -all",
        "broken": "nonsense -all",
        "void": "a:x.example a:y.example a:z.example -all",
        "long": "a:host.example " * 15 + "-all",
        "endless": "include:endless.example -all",
    }
    zone = {f"{name}.example": texts(f"v=spf1 {terms}") for name, terms in policies.items()}
    zone["mx.example"]["MX"] = ["10 host.example."]
    zone["host.example"] = {"A": ["198.51.100.7"], "AAAA": ["2001:db8::9"]}
    zone["7.100.51.198.allowed.example"] = {"A": ["127.0.0.2"]}
    zone["twice.example"] = texts("v=spf1 -all", "v=spf1 +all")
    domains = [f"{name}.example" for name in (*policies, "twice", "absent")]
    messages = [
        mail(f"Return-Path: <ann@{domain}>", relay(address, helo=domain))
        for domain, address in product(domains, ["198.51.100.7", "203.0.113.9", "IPv6:2001:db8::1"])
    ]
    messages += [mail("Return-Path: <ann@ip.example>", relay("10.0.0.2"), relay("198.51.100.7"))]
    messages += [mail("Return-Path: <>", relay("198.51.100.7", helo="[198.51.100.7]"))]
    rules = """
        welcomelist_from_spf *@ip.example
        def_welcomelist_auth *@mx.example
        header WELCOME eval:check_for_spf_welcomelist_from()
        header DEFAULT eval:check_for_def_spf_whitelist_from()
    """
    never = ["SPF_TEMPERROR", "SPF_HELO_TEMPERROR"]
    assert_same_network_hits(SPF_RULES + rules, messages, zone, never)


@real
@pytest.mark.parametrize("config", ["", "use_newest_received_spf_header 1\n"])
def test_spf_results_of_our_own_relays(config):
    fields = [f"Received-SPF: {result} (mx) identity=helo; client-ip=x" for result in RESULTS]
    fields += [
        f"Authentication-Results: mx; spf={result} smtp.mailfrom=a.example" for result in RESULTS
    ]
    fields += ["Received-SPF: Pass (one)\nReceived-SPF: SoftFail (two)"]
    fields += ["Authentication-Results: mx; dkim=none; spf=hardfail smtp.helo=a.example"]
    messages = [mail(field, relay("198.51.100.7", helo="pc")) for field in fields]
    messages += [mail(relay("198.51.100.7", helo="pc"), "Received-SPF: pass (forged)")]
    assert_same_network_hits(config + SPF_RULES, messages, {})


def test_a_failed_spf_look_up_is_unknown():
    message = mail("Return-Path: <ann@down.example>", relay("198.51.100.7", helo="pc"))
    with dns_server({"down.example": "SERVFAIL"}) as server:
        (hits,) = network_hits(SPF_RULES, [message], server)
    assert hits == {f"SPF_{result.upper()}": None for result in RESULTS}


@pytest.fixture(scope="module")
def key():
    """The private key, and the DNS record for it."""
    private = rsa.generate_private_key(65537, 1024)
    public = private.public_key().public_bytes(
        forms.Encoding.DER, forms.PublicFormat.SubjectPublicKeyInfo
    )
    pem = private.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, forms.NoEncryption()
    )
    return pem, texts("v=DKIM1; k=rsa; p=" + base64.b64encode(public).decode())


def signed(key, author, *signers, selector=b"s1", **options):
    message = mail(f"From: ann@{author}", "Subject: signed")
    for signer in signers:
        field = dkim.sign(message, selector, signer.encode(), key[0], linesep=b"\n", **options)
        message = field + message
    return b"Return-Path: <bounce@list.example>\n" + message


DKIM_RULES = """
    full SIGNED eval:check_dkim_signed()
    full VALID eval:check_dkim_valid()
    full AUTHOR eval:check_dkim_valid_author_sig()
    header STRICT eval:check_dkim_adsp('D')
    adsp_override one.example
"""


@real
@pytest.mark.parametrize("bits", [1024, 2048])
def test_signatures(key, bits):
    zone = {f"s1._domainkey.{name}.example": key[1] for name in ("one", "list", "mail.two")}
    zone["revoked._domainkey.one.example"] = texts("v=DKIM1; p=")
    zone["_adsp._domainkey.two.example"] = texts("dkim=all")
    zone |= {f"{name}.example": {"MX": ["10 mx.example."]} for name in ("one", "two", "three")}
    good = signed(key, "one.example", "one.example")
    messages = [good, good.replace(b"Hello", b"Bye"), good.replace(b"signed", b"changed")]
    messages += [signed(key, "one.example", "one.example", selector=s) for s in (b"revoked", b"no")]
    messages += [signed(key, "one.example", "one.example", identity=b"@sub.one.example")]
    messages += [signed(key, "one.example", "one.example", "list.example")]
    messages += [
        signed(key, "two.example", "mail.two.example", canonicalize=(b"simple", b"relaxed"))
    ]
    messages += [signed(key, f"{name}.example") for name in ("three", "gone", "a.four")]
    messages += [good.replace(b"v=1;", b"v=1; ;;="), mail("DKIM-Signature: rubbish", "Subject: a")]
    seal = "i=1; a=rsa-sha256; d=list.example; s=s1; b=AAAA"
    chain = [f"ARC-Seal: {seal}; cv=none", f"ARC-Message-Signature: {seal}; h=from; bh=AAAA"]
    messages += [mail(*chain, "ARC-Authentication-Results: i=1; mx; none"), mail(chain[0])]
    rules = f"""
        dkim_minimum_key_bits {bits}
        full SIGNED_BY eval:check_dkim_signed('*.two.example')
        full VALID_BY eval:check_dkim_valid('list.example', '.two.example')
        full SENDER eval:check_dkim_valid_envelopefrom()
        header WELCOME eval:check_for_dkim_welcomelist_from()
        welcomelist_from_dkim *@two.example *.two.example
        welcomelist_from_dkim *@one.example list.example
        unwelcomelist_from_dkim *@one.example list.example
        header DEFAULT eval:check_for_def_dkim_whitelist_from()
        def_welcomelist_auth *@one.example
        header ALL_SIGNED eval:check_dkim_adsp('A')
        header NO_DOMAIN eval:check_dkim_adsp('N')
        header CUSTOM eval:check_dkim_adsp('*', '.four.example')
        adsp_override *.four.example custom_med
        askdns REPUTED _DKIMDOMAIN_.good.example
        full ARC eval:check_arc_signed()
    """
    zone["list.example.good.example"] = {"A": ["127.0.0.2"]}
    weak = ["AUTHOR", "VALID_BY", "SENDER", "WELCOME", "DEFAULT"] if bits > 1024 else []
    assert_same_network_hits(DKIM_RULES + rules, messages, zone, never=weak)


def test_a_signature_that_cannot_be_judged_is_unknown(key):
    good = signed(key, "one.example", "one.example")
    over_verdict = signed(
        key, "one.example", "one.example", include_headers=[b"from", b"x-spam-flag"]
    )
    messages = [
        signed(key, "one.example", "one.example", selector=b"down"),
        good.replace(b"rsa-sha256", b"ed25519-sha256"),
        good.replace(b"v=1;", b"v=1; x=1000000000;"),
        over_verdict.replace(b"Hello", b"Bye"),
    ]
    zone = {"down._domainkey.one.example": "SERVFAIL", "s1._domainkey.one.example": key[1]}
    with dns_server(zone) as server:
        hits = network_hits(DKIM_RULES, messages, server)
    assert hits == [{"SIGNED": True, "VALID": None, "AUTHOR": None, "STRICT": None}] * len(messages)
