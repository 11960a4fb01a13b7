"""Mail addresses in running text, and those among them that are only quoted."""

import re
from collections.abc import Callable, Iterable, Iterator

from spamtune.engine.message import Message

Span = tuple[int, int]

_MAX_USER_BYTES = 64
_ATOM_BYTE = rb"[-\w!#$%&'*+/=?^`{|}~]"  # RFC 5322, section 3.2.3
_USER = rb"(?<!%s)(?=[^@\n]{1,%d}+@)%s++(?>(?:\.%s++)*)" % (
    _ATOM_BYTE,
    _MAX_USER_BYTES,
    _ATOM_BYTE,
    _ATOM_BYTE,
)
_LABEL = rb"(?!-)[-a-z\d]{1,61}+(?<!-)"
_HOST = rb"(?:%s\.){1,4}(?P<tld>[-a-z\d]++)(?!\.[a-z\d])" % _LABEL
_ADDRESS = re.compile(_USER + b"@" + _HOST, re.I)

_NEXT_LABEL = re.compile(rb"(\s++)([A-Za-z]++):")
_MAX_GAP = 10
_FIELD_NAME_BYTES = range(2, 12)
_CONTACT_LABELS = (b"email", b"facsi", b"fax", b"mail", b"phone", b"tel")

_LINK_REACH = 255  # bytes on either side of the at sign
_AT_SIGNS = (b"@", b"%40")
_LINK = re.compile(rb"(?i:https?)://(?=(\S{1,%d}))" % (2 * _LINK_REACH + 3))


def addresses_in(
    text: bytes, message: Message, wanted: Callable[[re.Match[bytes]], object] = bool
) -> Iterator[re.Match[bytes]]:
    at = 0
    while (sign := text.find(b"@", at)) >= 0 and (
        found := _ADDRESS.search(text, max(at, sign - _MAX_USER_BYTES - 1))
    ):
        at = found.start() + 1
        if found["tld"].lower() in message.domains.tlds and wanted(found):
            at = found.end()
            yield found


def without_quoted_addresses(line: bytes, message: Message) -> bytes:
    """Blank the links that hold an address, and the addresses of a quoted header."""
    line = _blanked(line, _links_with_address(line))
    quoted = addresses_in(line, message, _quotation_end)
    return _blanked(line, ((found.start(), _quotation_end(found)) for found in quoted))


def _links_with_address(line: bytes) -> Iterator[Span]:
    at = 0
    while link := _LINK.search(line, at):
        at, rest = link.end(), link[1]
        start, sign = max((rest.rfind(s, 0, _LINK_REACH + len(s)), s) for s in _AT_SIGNS)
        if start >= 0:
            at += min(len(rest), start + len(sign) + _LINK_REACH)
            yield link.start(), at


def _quotation_end(address: re.Match[bytes]) -> int:
    """Past the `>` or the name of the next field that follows a quoted address; otherwise 0."""
    line, end = address.string, address.end()
    if line[: address.start()][-7:].lower() == b"mailto:":
        return 0
    if line.startswith(b">", end):
        return end + 1
    label = _NEXT_LABEL.match(line, end)
    if not label or len(label[1]) > _MAX_GAP or len(label[2]) not in _FIELD_NAME_BYTES:
        return 0
    return 0 if label[2].lower().startswith(_CONTACT_LABELS) else label.end()


def _blanked(line: bytes, spans: Iterable[Span]) -> bytes:
    """With one space for each span and any `<` before it."""
    kept, at = [], 0
    for start, end in spans:
        kept.append(line[at:start].removesuffix(b"<"))
        at = end
    return b" ".join([*kept, line[at:]])
