"""Address fields, read as forgivingly as SpamAssassin reads them.

It has a forgiving reader of its own. When that finds fewer entries than the commas suggest, it
takes a strict reader's answer if that is longer. The strict one is an optional module
(Email::Address::XS), so a field on which it might win is unknown.
"""

import re
from typing import NamedTuple

from spamtune.engine.headers.hosts import is_host_name
from spamtune.errors import Unknown


class Mailbox(NamedTuple):
    address: bytes | None
    name: bytes | None  # encoded words are still encoded


_MAX_CLOSINGS = 6  # how many `>` are tried as the end of one address

_QUOTED = rb'"(?>(?:[^"\\]++|\\.)*)"'
_COMMENT = rb"\((?>(?:[^()\\]++|\\.)*)\)"
_SPECIALS = rb"\s<>()\[\],:;"
_ADDRESS = rb'(?:%s|[^@%s]+)@(?:[^"%s]+|\[[\d:.]+\])' % (_QUOTED, _SPECIALS, _SPECIALS)
_END = rb"(?:\s*+(?P<comment>%s))?\s*+(?:[,;]|\Z)" % _COMMENT

_ONE_PLAIN = re.compile(
    rb'\s*+(?:("[^"\\]++" ?|[^"\\,;:<>()@]++)?<([\w.+=-]++@[\w.-]++)>|([\w.+=-]++@[\w.-]++))\s*+'
)
_GROUP_NAME = re.compile(rb'[^"()<>]+:\s*(?:;.*)?', re.S)
_DISPLAY = re.compile(rb'\s*+(?P<display>(?>(?:%s|[^",;<]++)*))' % _QUOTED)
_BARE = re.compile(rb"\s*+(?P<address>%s)%s" % (_ADDRESS, _END))
_ENCLOSED = re.compile(rb"<[^>@]*+\S*+(?:\s*+>)?")
_AFTER_ENCLOSED = re.compile(rb"(?>(?:\s*+<[^<>\s]*+>(?![^\s>]*+\s*+>))*)" + _END)
_ENDING = re.compile(_END)
_IS_ADDRESS = re.compile(_ADDRESS).fullmatch
_SALVAGE = re.compile(rb"<(%s)>" % _ADDRESS)
_ANY_COMMENT = re.compile(_COMMENT)
_ANY_QUOTED = re.compile(_QUOTED + b"?")
_DISPLAY_PIECE = re.compile(rb'%s|[^"]++' % _QUOTED)


def mailboxes(value: bytes) -> list[Mailbox]:
    if plain := _ONE_PLAIN.fullmatch(value):
        address, name = plain[2] or plain[3], plain[1] and plain[1].replace(b'"', b"")
        return [Mailbox(address, None if name == address else name)]
    value = value.replace(b"\\\\", b"")
    if not value.strip():
        return []
    found = _forgiving(value.rstrip())
    if len(found) <= value.count(b",") and len(found) < _most_strict_entries(value):
        raise Unknown("the reading of an address field depends on an optional Perl module")
    return found


def _forgiving(value: bytes) -> list[Mailbox]:
    at = group.end() if (group := _GROUP_NAME.match(value)) else 0
    found = []
    while at < len(value) and (entry := _entry(value, at)):
        mailbox, at = entry
        found.append(mailbox)
    salvaged = filter(None, map(_usable, _SALVAGE.findall(value, at)))
    return found + [Mailbox(address, None) for address in salvaged]


def _entry(value: bytes, at: int) -> tuple[Mailbox, int] | None:
    """`display <address>`, `address` or `display`, and where it ends."""
    lead = _DISPLAY.match(value, at)
    assert lead
    display = lead["display"]
    if value.startswith(b"<", lead.end()) and (enclosed := _enclosed(value, lead.end())):
        inside, end = enclosed
        address = _ANY_COMMENT.sub(b"", inside)
        return _mailbox(display, address if _IS_ADDRESS(address) else None, end), end.end()
    if bare := _BARE.match(value, at):
        return _mailbox(b"", bare["address"], bare), bare.end()
    if lead.end() > at and (ending := _ENDING.match(value, lead.end())):
        return _mailbox(display or value[lead.end() - 1 : lead.end()], None, ending), ending.end()
    return None


def _enclosed(value: bytes, at: int) -> tuple[bytes, re.Match[bytes]] | None:
    """The brackets reach as far as white space allows: `<a@b>,<c@d>` is one unusable address."""
    reach = _ENCLOSED.match(value, at)
    assert reach
    close = reach.end()
    for _ in range(_MAX_CLOSINGS):
        close = value.rfind(b">", at, close)
        if close < 0:
            return None
        if end := _AFTER_ENCLOSED.match(value, close + 1):
            return value[at + 1 : close].strip(), end
        if value[close + 1 :].lstrip().startswith(b"<"):
            break
    raise Unknown("an address field is malformed")


def _mailbox(display: bytes, address: bytes | None, end: re.Match[bytes]) -> Mailbox:
    address = address if address and _usable(address) else None
    name: bytes | None = b"".join(map(_display_text, _DISPLAY_PIECE.findall(display)))
    if name and not address and _is_deliverable(name):
        address, name = name, None
    if not name or name == address:
        name = end["comment"][1:-1] if end["comment"] else None
    return Mailbox(address and _usable(address), name)


def _display_text(piece: bytes) -> bytes:
    if piece.startswith(b'"'):
        return piece[1:-1].replace(b"\\", b"")
    return _ANY_COMMENT.sub(b"", piece)


def _usable(address: bytes) -> bytes | None:
    """The address up to any second `@`, unless its quotes are empty or unpaired."""
    if address.startswith(b'""@') or address.count(b'"') == 1:
        return None
    return b"@".join(address.split(b"@", 2)[:2])


def _is_deliverable(text: bytes) -> bool:
    text = text.removesuffix(b"\n")
    return bool(_IS_ADDRESS(text) and _usable(text)) and is_host_name(text.split(b"@")[1])


_ATOM = rb"[-\w!#$%&'*+/=?^`{|}~\x80-\xff]++"
_DOTTED = rb"%s(?>(?:\.%s)*)" % (_ATOM, _ATOM)
_WORDS = rb"(?:%s|%s)(?>(?:%s|%s|[.\s])*)" % (_ATOM, _QUOTED, _ATOM, _QUOTED)
_WELL_FORMED = re.compile(
    rb"\s*+(?:(?:%s)?<%s@%s>|%s@%s)\s*+(?:%s\s*+)?(?:,|\Z)" % (_WORDS, *[_DOTTED] * 4, _COMMENT)
)
_EMPTY_GROUP = re.compile(rb"\s*+%s:\s*+;?\s*+" % _WORDS)


def _most_strict_entries(value: bytes) -> int:
    """The leading entries that follow RFC 5322, and as many as the commas after them allow."""
    if _EMPTY_GROUP.fullmatch(value):
        return 0
    count = at = 0
    while entry := _WELL_FORMED.match(value, at):
        count, at = count + 1, entry.end()
    if not (rest := value[at:].strip()):
        return count
    rest = rest.removesuffix(b",")
    if b"(" not in rest and b"[" not in rest:  # in which a quote would be no quote
        rest = _ANY_QUOTED.sub(b"", rest)
    return count + rest.count(b",") + 1
