"""The DKIM plug-in's functions: who signed, whom the admin welcomes, and who should have signed."""

import re
from collections.abc import Callable, Sequence

from spamtune.engine.evals._common import with_old_names
from spamtune.engine.evals.globs import Globs
from spamtune.engine.evals.lists import configured
from spamtune.engine.message.idn import to_ascii
from spamtune.engine.network.inquiry import Check, Inquiry, Site, any_known, network_function
from spamtune.engine.network.signatures import signatures
from spamtune.engine.settings import Settings
from spamtune.model import Rule

# Author Domain Signing Practices (RFC 5617), by the letters that rules use.
_PRACTICES = {
    b"all": b"A",
    b"custom_high": b"3",
    b"custom_low": b"1",
    b"custom_med": b"2",
    b"discardable": b"D",
    b"nxdomain": b"N",
    b"unknown": b"U",
}


def _is_among(domain: bytes, wanted: Sequence[bytes]) -> bool:
    """No names at all stand for any domain, and `*.name` for a domain and its subdomains."""
    return not wanted or any(
        (b"." + domain).endswith(name.removeprefix(b"*"))
        if name.startswith((b".", b"*."))
        else domain == name
        for name in map(bytes.lower, wanted)
    )


def _authors(inquiry: Inquiry) -> dict[bytes, bytes]:
    """Each From address, with its domain."""
    addresses = map(bytes.lower, inquiry.headers.values("From:addr"))
    return {address: address.rpartition(b"@")[2] for address in addresses}


def _has_strong_signature(inquiry: Inquiry, is_wanted: Callable[[bytes], bool]) -> bool:
    fewest_bits = inquiry.site.settings.number("dkim_minimum_key_bits", 1024)
    return any_known(
        signature.is_valid and signature.key_bits >= fewest_bits
        for signature in inquiry.derived(signatures)
        if is_wanted(signature.signer)
    )


@network_function()
def check_dkim_signed(site: Site, rule: Rule, *domains: bytes) -> Check:
    return lambda inquiry: any(_is_among(s.signer, domains) for s in inquiry.derived(signatures))


@network_function("check_dkim_valid", "check_dkim_verified")
def check_dkim_valid(site: Site, rule: Rule, *domains: bytes) -> Check:
    if domains:
        return lambda inquiry: _has_strong_signature(inquiry, lambda s: _is_among(s, domains))
    return lambda inquiry: any_known(s.is_valid for s in inquiry.derived(signatures))


@network_function()
def check_dkim_valid_author_sig(site: Site, rule: Rule, *domains: bytes) -> Check:
    return lambda inquiry: _has_strong_signature(
        inquiry, lambda signer: signer in _authors(inquiry).values() and _is_among(signer, domains)
    )


@network_function()
def check_dkim_valid_envelopefrom(site: Site, rule: Rule) -> Check:
    def check(inquiry: Inquiry) -> bool:
        domain = inquiry.headers.text("EnvelopeFrom:addr").partition(b"@")[2].lower()
        return bool(domain) and _has_strong_signature(inquiry, domain.__eq__)

    return check


@network_function()
def check_dkim_dependable(site: Site, rule: Rule) -> Check:
    return lambda inquiry: True  # stored mail is never truncated


def _has_arc_chain(inquiry: Inquiry) -> bool:
    return any(map(inquiry.message.raw_header, (b"arc-seal", b"arc-message-signature")))


@network_function()
def check_arc_signed(site: Site, rule: Rule) -> Check:
    return _has_arc_chain


@network_function()
def check_arc_valid(site: Site, rule: Rule, *domains: bytes) -> Check:
    """Chains are not verified, so only a message without one is judged."""
    return lambda inquiry: any_known([None if _has_arc_chain(inquiry) else False])


def _welcome_signers(settings: Settings, directive: str) -> list[tuple[Globs, bytes]]:
    """Author patterns, each with a signing domain, or with nothing for the author's own."""
    entries: set[tuple[bytes, bytes]] = set()
    for name, value in settings.lines(directive, "unwelcomelist_from_dkim"):
        author, signer = [*value.lower().split(), b"", b""][:2]
        (entries.add if name == directive else entries.discard)((author, signer))
    return [(Globs([author]), signer.rpartition(b"@")[2]) for author, signer in entries]


def _register_welcome(prefix: str) -> None:
    @network_function(*with_old_names(f"check_for_{prefix}dkim_welcomelist_from"))
    def bind(site: Site, rule: Rule) -> Check:
        entries = _welcome_signers(site.settings, f"{prefix}welcomelist_from_dkim")
        entries.append((configured(site.settings, f"{prefix}welcomelist_auth"), b""))

        def check(inquiry: Inquiry) -> bool:
            authors = _authors(inquiry).items()
            wanted = {
                signer or own for a, own in authors for listed, signer in entries if a in listed
            }
            parents = tuple(w.removeprefix(b"*") for w in wanted if w.startswith((b".", b"*.")))
            return _has_strong_signature(inquiry, lambda s: s in wanted or s.endswith(parents))

        return check


_register_welcome("")
_register_welcome("def_")


def _overrides(settings: Settings) -> dict[bytes, bytes]:
    lines = ([*value.lower().split(), b"discardable"] for value in settings.values("adsp_override"))
    return {
        words[0]: _PRACTICES[words[1]] for words in lines if words[1:] and words[1] in _PRACTICES
    }


def _practice(inquiry: Inquiry, domain: bytes) -> bytes:
    overrides, labels = inquiry.site.settings.derived(_overrides), domain.split(b".")
    parents = (b".".join([b"*", *labels[start + 1 :]]) for start in range(len(labels)))
    if override := next(filter(None, map(overrides.get, (domain, *parents))), None):
        return override
    name = to_ascii(domain)
    records = inquiry.dns.ask(b"_adsp._domainkey." + name, "TXT").records
    if not records:
        return b"U" if inquiry.dns.ask(name, "MX").exists else b"N"
    published = re.search(rb"\bdkim\s*=\s*(all|discardable)\s*(?:;|\Z)", records[0])
    return _PRACTICES[published[1]] if published else b"U"


def _unmet_practices(inquiry: Inquiry) -> set[bytes]:
    return {
        _practice(inquiry, domain)
        for domain in _authors(inquiry).values()
        if re.search(rb".\.[-a-z]{2,}\Z", domain)
        and not _has_strong_signature(inquiry, domain.__eq__)
    }


@network_function()
def check_dkim_adsp(site: Site, rule: Rule, letters: bytes, *domains: bytes) -> Check:
    wanted = b"NAD123" if letters == b"*" else letters
    return lambda inquiry: (
        any(_is_among(d, domains) for d in _authors(inquiry).values())
        and any(practice in wanted for practice in inquiry.derived(_unmet_practices))
    )
