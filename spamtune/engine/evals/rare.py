"""Functions that only SpamAssassin runs. They miss mail that gives them nothing to look at.

That is most mail, so only the rest is handed over.
"""

import re

from spamtune.engine.evals._common import header, misses_unless, never, simple, with_old_names
from spamtune.engine.evals.globs import address_list
from spamtune.engine.headers import Headers
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.settings import Settings
from spamtune.engine.steps import NeedsFields, NeedsHeader
from spamtune.errors import Unknown

_MSN = b"groups.msn.com"


def _mentions(word: bytes, spec: str) -> Check:
    def has_work(message: Message) -> bool:
        if (is_mentioned := word in header(message, spec).lower()) and _MSN in message.head.lower():
            raise Unknown("it may come from MSN Groups")
        return is_mentioned

    return has_work


# Mail that claims a large provider's address, and may not have passed through its servers.
for _word, _spec, _function, _unknown in (
    (b"eudoramail", "From:addr", "check_for_forged_eudoramail_received_headers", NeedsFields),
    (b"hotmail", "From:addr", "check_for_no_hotmail_received_headers", NeedsFields),
    (b"hotmail", "Received", "check_for_forged_hotmail_received_headers", NeedsFields),
    (b"juno.com", "From:addr", "check_for_forged_juno_received_headers", NeedsFields),
    (b"rly-", "Received", "check_for_fake_aol_relay_in_rcvd", NeedsFields),
    (b"yahoo.com", "From:addr", "check_for_forged_yahoo_received_headers", NeedsHeader),
):
    misses_unless(_mentions(_word, _spec), "HeaderEval", _function, _unknown)


@simple("HeaderEval")
def gated_through_received_hdr_remover(message: Message) -> bool:
    received = header(message, "Received")
    if _MSN in received or b"ezmlm" in header(message, "Mailing-List"):
        raise NeedsFields("its list server may have removed Received lines")
    return not received


def _sender_holds_recipient(message: Message) -> bool:
    user = header(message, "To:addr").lower().partition(b"@")[0]
    return user + b"@" in header(message, "EnvelopeFrom:addr").lower()[1:] and bool(user)


def _has_capitals_in_id(message: Message) -> bool:
    return _CAPITALS.search(header(message, "MESSAGEID")) is not None


_CAPITALS = re.compile(rb"<[A-Z]{20}")
misses_unless(_sender_holds_recipient, "HeaderEval", "check_ratware_envelope_from", NeedsHeader)
misses_unless(_has_capitals_in_id, "HeaderEval", "check_ratware_name_id", NeedsFields)


@eval_function("VBounce")
def have_any_bounce_relays(rule: EvalRule) -> Check:
    has_relays = bool(address_list(rule.settings, "welcomelist_bounce_relays"))
    return lambda message: has_relays


@eval_function("VBounce", *with_old_names("check_welcomelist_bounce_relays"))
def check_bounce_relays(rule: EvalRule) -> Check:
    def check(message: Message) -> bool:
        if b"received:" in b"\n".join([message.pristine_body, *message.body_lines]).lower():
            raise Unknown("it may quote a message that left through the site's relays")
        return False

    return check if address_list(rule.settings, "welcomelist_bounce_relays") else never


def _has_attachment(message: Message) -> bool:
    return any(part.name or not part.type.startswith(b"text/") for part in message.leaves)


def _shorteners(settings: Settings) -> frozenset[bytes]:
    words = settings.words("url_shortener") + settings.words("url_shortener_get")
    return frozenset(word.lower().strip(b".") for word in words)


def _links_to_a_shortener(message: Message) -> bool:
    hosts = {host for detail in message.uri_details.values() for host in detail.hosts}
    parents = (host.lower().split(b".", n)[-1] for host in hosts for n in range(3))
    return not message.settings.derived(_shorteners).isdisjoint(parents)


misses_unless(
    lambda message: b"@" in b"".join(message.derived(Headers).values("From:name")),
    "FromNameSpoof",
    """check_fromname_contains_email check_fromname_different check_fromname_domain_differ
    check_fromname_equals_replyto check_fromname_equals_to check_fromname_owners_differ
    check_fromname_spoof""",
)
misses_unless(
    _links_to_a_shortener,
    "DecodeShortURLs",
    """short_url short_url_200 short_url_404 short_url_chained short_url_code short_url_loop
    short_url_maxchain short_url_redir""",
)
misses_unless(
    _has_attachment,
    "OLEVBMacro",
    """check_olemacro check_olemacro_csv check_olemacro_download_exe check_olemacro_encrypted
    check_olemacro_malice check_olemacro_mhtml_uri check_olemacro_redirect_uri
    check_olemacro_renamed check_olemacro_zip_password check_oleobject check_olertfobject""",
)
