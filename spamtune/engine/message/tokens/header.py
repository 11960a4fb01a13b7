"""Header fields made ready for tokenizing: noise dropped, identifiers and addresses cut up."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from spamtune.engine.headers import Headers
from spamtune.engine.headers.addresses import mailboxes
from spamtune.engine.headers.words import OUTLOOK_ID, hex_outline
from spamtune.engine.languages import language_metadata
from spamtune.engine.message import Message
from spamtune.engine.message.tokens.dates import without_dates
from spamtune.engine.message.tokens.words import address_tokens
from spamtune.engine.settings import Settings
from spamtune.engine.tables import Tables
from spamtune.errors import Unknown

_FAMILIES = {
    **dict.fromkeys((b"message-id", b"references", b"in-reply-to"), b"*MI"),
    **dict.fromkeys((b"from", b"to", b"cc"), b"*Ad"),
    **dict.fromkeys((b"x-mailer", b"user-agent"), b"*UA"),
}
_RELAY_LISTS = {
    f"x-spam-relays-{kind.lower()}".encode(): f"X-Spam-Relays-{kind}"
    for kind in ("External", "Internal", "Trusted", "Untrusted")
}
_PLUGINS_WITH_TOKENS = frozenset({"RelayCountry"})
_RELAY_KEY = re.compile(rb" [a-z]+=")
_ADDRESS_FIELDS = b"return-path from to cc reply-to errors-to mail-followup-to sender".split()

_ID_START = re.compile(rb"<([^<@]++)@")
_WHOLE_ID = re.compile(rb"<([\w$]++)@(\S+)>")
_NOT_WORD = re.compile(rb"\W")

_QUEUE_ID = re.compile(rb"\bid\s(?!id\s)(\w++)")
_QUEUE_ID_BYTES = range(7, 21)
_IP = re.compile(rb"\b(\d{1,3}\.\d{1,3}\.\d{1,3})\.\d{1,3}\b")
_RECEIVED_FILLER = re.compile(rb"\b(?:with|from|for|E?SMTP)\b")

_BOUNDARY = re.compile(rb"""boundary=["']([^"'\n]*)["']""", re.I)
_TO_H = bytes.maketrans(b"0123456789abcdefABCDEF", b"H" * 22)
_SEPARATORS = re.compile(rb"[-_.=]+")
_TYPE_FILLER = re.compile(rb"\b(?:text|charset)\b")


class _Treatment(NamedTuple):
    prefixes: tuple[bytes, ...]
    prepare: Callable[[bytes], bytes]


class _Treatments:
    """What becomes of each field, by the installed SpamAssassin's lists of names."""

    def __init__(self, settings: Settings) -> None:
        tables = settings.derived(Tables)
        self._skipped = tables.pattern("bayes_ignored_headers", b"^%s$")
        self._presence_only = tables.pattern("bayes_presence_headers", b"^%s$")
        self._short_names = tables.mapping("bayes_header_abbreviations")
        self._ignored = {name.lower() for name in settings.words("bayes_ignore_header")}
        self.of = lru_cache(maxsize=1024)(self._of)

    def _of(self, name: bytes) -> _Treatment | None:
        key = name.lower()
        if key in self._ignored or (name not in _RELAY_LISTS and self._skipped.matches(name)):
            return None
        family = (_FAMILIES[key],) if key in _FAMILIES else ()
        return _Treatment((self._short_names.get(name, name), *family), self._preparer(name))

    def _preparer(self, name: bytes) -> Callable[[bytes], bytes]:
        key = re.sub(rb"^(?:x|resent)-", b"", name.lower())
        if key == b"message-id":
            return _message_id
        if key in _ADDRESS_FIELDS:
            return _addresses
        if self._presence_only.matches(name):
            return lambda value: b""
        by_spelling = {
            b"Received": _received,
            b"Content-Type": _content_type,
            b"MIME-Version": _version,
        }
        return by_spelling.get(name, lambda value: value)


def header_texts(message: Message) -> dict[bytes, bytes]:
    """The text to tokenize under each name that tokens are prefixed with."""
    treatment_of = message.settings.derived(_Treatments).of
    texts: dict[bytes, list[bytes]] = defaultdict(list)
    for name, value in _fields(message):
        if treatment := treatment_of(name):
            value = treatment.prepare(value)
            for prefix in treatment.prefixes:
                texts[prefix].append(value)
    return {name: b" ".join(values) for name, values in texts.items()}


def _fields(message: Message) -> Iterator[tuple[bytes, bytes]]:
    """Of the Received fields only the oldest two count."""
    received = []
    for name, value in message.decoded_fields():
        if name.lower() == b"received":
            received.append((name, b" " + value[:-1]))
        elif not name.lower().startswith(b"x-spam-"):  # a scan begins by dropping old verdicts
            yield name, b" " + value[:-1]
    if plugins := message.settings.plugins & _PLUGINS_WITH_TOKENS:
        raise Unknown(f"the {min(plugins)} plug-in adds Bayes tokens")
    headers = message.derived(Headers)
    for name, spec in _RELAY_LISTS.items():
        yield name, _RELAY_KEY.sub(b" ", b" " + (headers.get(spec) or b""))
    for name, value in message.derived(language_metadata).items():
        yield name, b" " + value
    yield from received[:-3:-1]


def _message_id(value: bytes) -> bytes:
    """What a server makes afresh for each message is dropped."""
    value = _WHOLE_ID.sub(_outlook_words, value) if b"$" in value else value
    for start in _ID_START.finditer(value):
        if _is_exim_id(start[1]) or _is_timed_id(start[1]):
            value = value[: start.start()] + value[start.end() :]
            break
    return _NOT_WORD.sub(b" ", value)


def _outlook_words(own_id: re.Match[bytes]) -> bytes:
    """Outlook's three numbers, of which the first two change too quickly after four digits."""
    if hex_outline(own_id[1]) != OUTLOOK_ID:
        return own_id[0]
    first, second, third = own_id[1].split(b"$")
    return b" OEA%s OEB%s OEC%s %s " % (first[:4], second[:4], third, own_id[2])


def _is_exim_id(name: bytes) -> bool:
    parts = name.split(b"-")
    return [*map(len, parts)] == [7, 6, 2] and b"".join(parts).isalnum() and parts[2][:1] == b"0"


def _is_timed_id(name: bytes) -> bool:
    """Postfix's: the time to the second, a dot, and the queue id."""
    time, _, queue_id = name.partition(b".")
    if len(time) != 14 or not time.isdigit() or not time.startswith(b"20"):
        return False
    is_time = all(map(operator.le, time[4::2], b"13255"))  # the tens, from month to second
    return is_time and 10 <= len(queue_id) <= 12 and not queue_id.strip(b"0123456789ABCDEF")


def _blank_queue_id(found: re.Match[bytes]) -> bytes:
    return b" " if len(found[1]) in _QUEUE_ID_BYTES and found[1].isalnum() else found[0]


def _addresses(value: bytes) -> bytes:
    words = []
    for address, name in mailboxes(value):
        words += [b"N*" + word for word in (name or b"").split()]
        words += address_tokens(address or b"")
    return b" ".join(words)


def _received(value: bytes) -> bytes:
    """An address counts both whole and as its /24."""
    value = without_dates(_QUEUE_ID.sub(_blank_queue_id, value))
    return _RECEIVED_FILLER.sub(b" ", _IP.sub(lambda ip: b"%s ip*%s " % (ip[1], ip[0]), value))


def _content_type(value: bytes) -> bytes:
    """Of a boundary only the shape counts."""
    if boundaries := _BOUNDARY.findall(value):
        shape = _SEPARATORS.sub(rb" \g<0> ", boundaries[-1].translate(_TO_H))
        value = _BOUNDARY.sub(b" ", value) + shape
    return _TYPE_FILLER.sub(b" ", value)


def _version(value: bytes) -> bytes:
    return value.replace(b"1.0", b"", 1)
