"""Where a link leads, given the document's base (RFC 3986 section 5)."""

import re

from spamtune.errors import Unknown

MAX_BASE_BYTES = 512  # it is copied into every link

_PARTS = re.compile(rb"([^:/?#]+:)?(//[^/?#]*)?([^?#]*)(\?[^#]*)?(#.*)?")
_OPAQUE = re.compile(rb"(?:cid|data|mailto|file|tel):", re.I)
_USABLE_BASE = re.compile(rb"(?:https?|ftp):", re.I)
_LEADING_DOTS = re.compile(rb"\A\.\.?/")
_GUESSED_SCHEMES = [
    (re.compile(rb"//www\d*\.", re.I), b"http:"),
    (re.compile(rb"//ftp\d*\.", re.I), b"ftp:"),
]


def as_base(uri: bytes) -> bytes | None:
    """The folder that a `base` element names, or None if browsers would ignore it."""
    if not _USABLE_BASE.match(uri):
        return None
    if len(uri) > MAX_BASE_BYTES:
        raise Unknown("the message's HTML has a very long base address")
    return _without_file_name(uri).removesuffix(b"/") + b"/"


def _without_file_name(uri: bytes) -> bytes:
    """Of a last segment with a short extension, drop that and the piece before it."""
    site, _, path = uri.partition(b":")[2].removeprefix(b"/").removeprefix(b"/").partition(b"/")
    pieces = path.rpartition(b"/")[2].split(b".")
    if not site or len(pieces) < 2 or not pieces[-2] or not 2 <= len(pieces[-1]) <= 4:
        return uri
    return uri[: uri.rindex(b".") - len(pieces[-2])]


def resolve(base: bytes, uri: bytes) -> bytes:
    is_plain = uri.startswith((b"http://", b"https://")) and b"/." not in uri and b"\n" not in uri
    if is_plain or _OPAQUE.match(uri):
        return uri
    scheme, site, path, query, fragment = _split(uri)
    base_scheme, base_site, base_path, base_query, _ = _split(base)
    if scheme in (b"", base_scheme):
        scheme = base_scheme
        if not site:
            site = base_site
            if not path:
                path, query = base_path, query or base_query
            elif not path.startswith(b"/"):
                folder = base_path[: base_path.rfind(b"/") + 1]
                path = (folder or (b"/" if site else b"")) + path
    scheme = scheme or next((name for host, name in _GUESSED_SCHEMES if host.match(site)), b"")
    return scheme + site + _without_dot_segments(path) + query + fragment


def _split(uri: bytes) -> tuple[bytes, ...]:
    parts = _PARTS.match(uri)
    assert parts
    return parts.groups(b"")


def _without_dot_segments(path: bytes) -> bytes:
    first, *segments = _LEADING_DOTS.sub(b"/", b"" if path == b"0" else path).split(b"/")
    kept = [first]
    for segment in segments:
        if segment == b"..":
            del kept[-1:]
        elif segment != b".":
            kept.append(b"/" + segment)
    return b"".join(kept) + (b"/" if segments and segments[-1] in (b".", b"..") else b"")
