"""URIs in running text: what a mail program would turn into links, and bare host names."""

import re
from collections.abc import Iterator

from spamtune.engine.message.domains import Domains, is_well_formed
from spamtune.engine.message.uris.escapes import normalise_escapes

Found = tuple[bytes, tuple[bytes, ...]]  # a URI with its scheme, and how it was found

_ENDS = b'<>"`{}[]| \t\n\r\f\v\x1b\xa0'
_END = re.escape(_ENDS)
_ADDRESS_END = _END + rb",('\x80-\xff"
_TO_SPACES = bytes.maketrans(_ENDS, b" " * len(_ENDS))
_CLUE = re.compile(rb"[.:@][^ ]++")
_START = rb"""[<>"'`,{\[(| \t\r\f\v\x1b\xa0]"""  # not the newline: each line is searched on its own
_SCHEMES = (b"ftp", b"http", b"https")
_WEB_HOST = re.compile(rb"www\d{0,2}\.")
_LINK_STARTS = [*(scheme + b"://" for scheme in _SCHEMES), rb"ftp\.", _WEB_HOST.pattern]
_CANDIDATE = re.compile(
    rb"""(?:\b|(?<=\x1b\(.)|(?<=%(start)s))(?:
        (?P<link>(?:%(link)s)[^%(end)s]{1,2048}+)\Z
      | (?P<address>mailto:[^%(stop)s]{1,2048}+|[^%(stop)s@]{1,251}+@[^%(stop)s]{1,251}+)
        (?![^%(stop)s])
      | (?<![^\s\x1b\xa0!-$&-,/:-@\[-^`{-~])(?P<host>[a-z\d][a-z\d._-]{0,251}\.(?P<tld>[a-z\d-]++))
        \.?(?::\d{1,5})?(?:/[^%(end)s]{1,2048}+)?\Z
    )"""
    % {b"start": _START, b"end": _END, b"stop": _ADDRESS_END, b"link": b"|".join(_LINK_STARTS)},
    re.I | re.X,
)
_PUNCTUATION = b"-~!@#^&*()_+=:;'?,."
_NOT_A_LINK = re.compile(rb"[cm]id:|\w+:/{0,2}\Z", re.I)
_LABEL_BEFORE_ADDRESS = re.compile(rb"\A(?:skype|e?-?mail)?:+", re.I)
_MAIL_HOST = re.compile(rb"@([^?&>]*)")


def find_uris(text: bytes, domains: Domains) -> Iterator[Found]:
    for written in dict.fromkeys(_candidates(text, domains)):
        if not _NOT_A_LINK.match(written) and (found := _with_scheme(written, domains)):
            yield found


def _candidates(text: bytes, domains: Domains) -> Iterator[bytes]:
    """Only the few words with a dot, a colon or an at sign inside are looked at closely."""
    words = text.translate(_TO_SPACES)
    for clue in _CLUE.finditer(words):
        at, end = words.rfind(b" ", 0, clue.start()) + 1, clue.end()
        while match := _CANDIDATE.search(text, at, end):
            if match["tld"] and match["tld"].lower() not in domains.tlds:
                at = match.start() + 1
                continue
            at = match.end()
            written = _without_punctuation(match[0])
            if match["address"] and b"@" not in written:
                continue
            if not match["host"] or is_well_formed(match["host"].lower()):
                yield written


def _without_punctuation(uri: bytes) -> bytes:
    """A closing bracket ends the URI unless an opening one comes first."""
    if (closing := uri.partition(b"(")[0].rfind(b")")) >= 0:
        uri = uri[:closing]
    return uri.rstrip(_PUNCTUATION)


def _with_scheme(uri: bytes, domains: Domains) -> Found | None:
    lower = uri.lower()
    if lower.startswith((b"http:", b"https:", b"ftp:")):
        return uri, (b"parsed",)
    if lower.startswith(b"mailto:"):
        uri = normalise_escapes(uri)
        return (uri, (b"parsed",)) if _has_mail_host(uri, domains) else None
    types = (b"parsed", b"schemeless")
    if lower.startswith(b"ftp."):
        return b"ftp://" + uri, types
    if _WEB_HOST.match(lower) or b"@" in uri.partition(b"/")[2][1:]:
        return b"http://" + uri, types
    if b"@" not in uri:
        return (b"http://" + uri, (*types, b"unlinked")) if b"." in uri else None
    if b"&nbsp;" in uri or not _has_mail_host(uri, domains):
        return None
    return b"mailto:" + normalise_escapes(_LABEL_BEFORE_ADDRESS.sub(b"", uri)), types


def _has_mail_host(uri: bytes, domains: Domains) -> bool:
    host = _MAIL_HOST.search(uri)
    return host is not None and domains.is_valid(host[1].replace(b"%20", b""))
