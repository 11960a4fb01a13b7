"""Each URI of a message with all that is known about it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from spamtune.engine.message.characters import Text, narrow, to_utf8
from spamtune.engine.message.domains import Domains
from spamtune.engine.message.fields import Fields
from spamtune.engine.message.html.document import MAX_URI_LENGTH, Document
from spamtune.engine.message.limits import MAX_LINKS, require
from spamtune.engine.message.uris.forms import Forms
from spamtune.engine.message.uris.prose import find_uris
from spamtune.engine.settings import Settings

_SIGNATURES = (b"domainkey-signature", b"dkim-signature")
_SIGNER = re.compile(rb"\bd\s*=\s*([^;]+)")


class _Analysis(NamedTuple):
    cleaned: tuple[Text, ...]
    hosts: dict[bytes, bytes]
    is_truncated: bool


@dataclass
class UriDetail:
    cleaned: tuple[Text, ...]  # the forms that `uri` rules see
    hosts: dict[bytes, bytes]  # each with its registered domain
    is_truncated: bool
    types: set[bytes] = field(default_factory=set)  # elements, `parsed`, `schemeless`...
    anchor_text: list[Text] = field(default_factory=list)

    @property
    def domains(self) -> set[bytes]:
        return set(self.hosts.values())


class _Analyser:
    """Remembers recent URIs: footers and signatures repeat from message to message."""

    def __init__(self, settings: Settings) -> None:
        self._domains = settings.derived(Domains)
        self._forms = Forms(settings)
        self.analyse = lru_cache(maxsize=2048)(self._analyse)

    def _analyse(self, uri: Text) -> _Analysis:
        forms = self._forms.of(uri)
        if is_truncated := max(map(len, forms)) > MAX_URI_LENGTH:
            forms = [*dict.fromkeys(form[:MAX_URI_LENGTH] for form in forms)]
        hosts = {}
        for form in forms:
            if found := self._domains.of_uri(to_utf8(form)):
                hosts[found[1]] = found[0]
        return _Analysis(tuple(forms), hosts, is_truncated)


def collect_details(
    lines: list[bytes], documents: list[Document], header: Fields, settings: Settings
) -> dict[Text, UriDetail]:
    analyse, domains = settings.derived(_Analyser).analyse, settings.derived(Domains)
    details: dict[Text, UriDetail] = {}

    def add(uri: Text, analysis: _Analysis, types: Collection[bytes]) -> UriDetail:
        if uri not in details:
            details[uri] = UriDetail(*analysis)
        details[uri].types.update(types)
        return details[uri]

    written = [*islice(find_uris(lines, settings), MAX_LINKS + 1)]
    require(len(written) + sum(len(document.links) for document in documents), MAX_LINKS, "links")
    for uri, types in written:
        if (analysis := analyse(uri)).hosts:
            add(uri, analysis, types)
    for document in documents:
        for target, link in document.links.items():
            detail = add(narrow(target), analyse(target), link.types or [b"parsed"])
            if link.anchors:
                detail.anchor_text += dict.fromkeys(link.anchor_text)
    if settings.flag("parse_dkim_uris", True):
        signatures = [value for name in _SIGNATURES for value in header.header(name)]
        for signer in (signer for value in signatures for signer in _SIGNER.findall(value)):
            uri = b"domainkeys:" + b"".join(signer.split())
            if found := domains.of_uri(uri):
                analysis = _Analysis((), {found[1]: found[0]}, False)
                add(uri, analysis, (b"domainkeys", b"nocanon", b"noclean"))
    return details
