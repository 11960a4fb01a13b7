"""The URIEval, HTTPSMismatch and URIDetail plug-ins: links that are not what they seem."""

import re
from collections.abc import Callable, Iterable, Iterator

from spamtune.engine.evals._common import never, simple
from spamtune.engine.message import Message
from spamtune.engine.message.characters import Text, to_utf8
from spamtune.engine.message.domains import Domains, is_ip_address
from spamtune.engine.message.html import Document
from spamtune.engine.message.uris import UriDetail
from spamtune.engine.patterns import compile_pattern
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.errors import Unknown

_LINKED_HOST = re.compile(rb"https?://([^/:?#]+)", re.I)
_SHOWN_HOST = re.compile(rb"https://([^\s/:?#]+)", re.I)
_CONDITION_START = re.compile(rb"(?P<key>\w++)\s*(?P<sign>[=!])~\s*(?P<opening>/|m\W)")
_DETAILS: dict[bytes, Callable[[Text, UriDetail], Iterable[Text]]] = {
    b"raw": lambda uri, _: [uri],
    b"type": lambda _, detail: detail.types,
    b"cleaned": lambda _, detail: detail.cleaned,
    b"text": lambda _, detail: detail.anchor_text,
    b"domain": lambda _, detail: detail.domains,
    b"host": lambda _, detail: detail.hosts,
}


@simple("URIEval")
def check_uri_truncated(message: Message) -> bool:
    in_html = any("uri_truncated" in part.flags for part in message.html)
    return in_html or any(detail.is_truncated for detail in message.uri_details.values())


def _registered(host: bytes, domains: Domains) -> bytes | None:
    domain = domains.trim(host)
    return domain if domains.is_valid(domain) else None


def _mismatched_links(part: Document, domains: Domains) -> int:
    """How many links lead to a domain, if the text of one shows HTTPS and another site; else 0."""
    if not any(map(_SHOWN_HOST.search, part.anchors)):
        return 0
    count, is_mismatched = 0, False
    for uri, link in part.links.items():
        host = _LINKED_HOST.match(to_utf8(uri))
        if link.anchors and host and (domain := _registered(host[1], domains)):
            count += 1
            for shown in filter(None, map(_SHOWN_HOST.search, map(to_utf8, link.anchor_text))):
                site = shown[1] if is_ip_address(shown[1]) else _registered(shown[1], domains)
                is_mismatched |= site not in (None, domain)
    return count if is_mismatched else 0


@eval_function("HTTPSMismatch")
def check_https_http_mismatch(rule: EvalRule, least: bytes = b"1", most: bytes = b"") -> Check:
    if not most:
        return never
    low, high = max(float(least), 1), float(most)
    return lambda message: any(
        low <= _mismatched_links(part, message.domains) < high for part in message.html
    )


def _conditions(definition: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each key, sign and pattern. A pattern runs to the first word that ends in its delimiter."""
    at = 0
    while start := _CONDITION_START.search(definition, at):
        at, delimiter = start.end(), start["opening"][-1:]
        for word in re.finditer(rb"\S+", definition[at:]):
            if word[0].rstrip(b"imsx").endswith(delimiter):
                at += word.end()
                yield start["key"], start["sign"], definition[start.start("opening") : at]
                break


@eval_function("URIDetail")
def uri_detail(rule: EvalRule, definition: bytes) -> Check:
    """One URI must meet every condition, each with any one of its values."""
    written = {key: (sign, pattern) for key, sign, pattern in _conditions(definition)}
    if not written or not written.keys() <= _DETAILS.keys():
        raise Unknown("its conditions cannot be read")
    conditions = [
        (_DETAILS[key], sign == b"=", compile_pattern(pattern).matches)
        for key, (sign, pattern) in written.items()
    ]
    return lambda message: any(
        all(wanted in map(matches, values(uri, detail)) for values, wanted, matches in conditions)
        for uri, detail in message.uri_details.items()
    )
