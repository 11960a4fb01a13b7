"""Plug-ins that sites often add. Their rules miss mail that gives them nothing to look at.

That is most mail, so only the rest goes to SpamAssassin.
"""

from collections.abc import Callable

from spamtune.engine.headers import Headers
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown


def _misses_unless(has_work: Callable[[Message], bool], plugin: str, functions: str) -> None:
    def check(message: Message) -> bool:
        if message.derived(has_work):
            raise Unknown(f"the {plugin} plug-in has to look at it")
        return False

    def bind(rule: EvalRule, *arguments: bytes) -> Check:
        return check

    eval_function(plugin, *functions.split())(bind)


def _has_address_in_name(message: Message) -> bool:
    return b"@" in (message.derived(Headers).get("From:name") or b"")


def _has_attachment(message: Message) -> bool:
    return any(part.name or not part.type.startswith(b"text/") for part in message.leaves)


def _shorteners(settings: Settings) -> frozenset[bytes]:
    words = settings.words("url_shortener") + settings.words("url_shortener_get")
    return frozenset(word.lower().strip(b".") for word in words)


def _links_to_a_shortener(message: Message) -> bool:
    hosts = {host for detail in message.uri_details.values() for host in detail.hosts}
    parents = (host.lower().split(b".", n)[-1] for host in hosts for n in range(3))
    return not message.settings.derived(_shorteners).isdisjoint(parents)


_misses_unless(
    _has_address_in_name,
    "FromNameSpoof",
    """check_fromname_contains_email check_fromname_different check_fromname_domain_differ
    check_fromname_equals_replyto check_fromname_equals_to check_fromname_owners_differ
    check_fromname_spoof""",
)
_misses_unless(
    _links_to_a_shortener,
    "DecodeShortURLs",
    """short_url short_url_200 short_url_404 short_url_chained short_url_code short_url_loop
    short_url_maxchain short_url_redir""",
)
_misses_unless(
    _has_attachment,
    "OLEVBMacro",
    """check_olemacro check_olemacro_csv check_olemacro_download_exe check_olemacro_encrypted
    check_olemacro_malice check_olemacro_mhtml_uri check_olemacro_redirect_uri
    check_olemacro_renamed check_olemacro_zip_password check_oleobject check_olertfobject""",
)
