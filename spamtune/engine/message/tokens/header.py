"""Header fields made ready for tokenizing: noise dropped, identifiers and addresses cut up."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache

from spamtune.engine.headers import Headers
from spamtune.engine.headers.addresses import mailboxes
from spamtune.engine.headers.words import OUTLOOK_ID, hex_outline
from spamtune.engine.message import Message
from spamtune.engine.message.tokens.dates import without_dates
from spamtune.engine.message.tokens.words import address_tokens
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown

_SKIPPED_NAMES = frozenset(
    b"""subject date delivered-to delivery-date lines content-length content-class replied forwarded
    xref spam thread-index thread-topic mail-followup-to x-list x-unsub x-unsubscribe x-loop
    x-mailman-version x-beenthere x-egroups-return x-egroups-from x-mdmailing-list x-xemacs-list
    x-mime-autoconverted x-converted-to-plain-text x-mailscanner x-mailscanner-spamcheck x-spam
    x-antispam x-rbl-warning x-mdaemon-deliver-to x-virus-scanned x-mass-check-id x-pyzor
    x-filtered-by x-scanned-by x-scanner x-ap-spam-score x-ap-spam-status x-ripe-spam-status x-smtpd
    x-perlmx-spam x-bogosity x-originalarrivaltime x-flags x-keywords x-uid x-uidl x-imapbase
    x-gnus-mail-source x-vm-bookmark x-vm-pop-retrieved x-vm-imap-retrieved x-vm-labels
    x-vm-last-modified x-vm-summary-format x-vm-vheader x-vm-message-order""".split()
)
_SKIPPED_WITH_OR_WITHOUT_X = frozenset(
    b"""sender status envelope-to mailing-list spam-apparently-to resent-from resent-to resent-date
    original-from original-to original-date list-admin list-archive list-comment list-help list-host
    list-id list-manager list-name list-owner list-post list-subscribe list-unsubscribe
    list-url""".split()
)
_SKIPPED_FAMILIES = re.compile(
    rb"x-(?:spam-.*|spamcop-.+|bugzilla-.+|dcc-\S{2,25}-metrics|vm-v\d-data)"
)
_SHORT_NAMES = {
    b"Content-Disposition": b"*cd",
    b"Content-Transfer-Encoding": b"*ce",
    b"Content-Type": b"*ct",
    b"From": b"*F",
    b"In-Reply-To": b"*i",
    b"Message-ID": b"*M",
    b"Message-Id": b"*m",
    b"Organisation": b"*o",
    b"Organization": b"*o",
    b"Received": b"*r",
    b"References": b"*f",
    b"Reply-To": b"*R",
    b"Return-Path": b"*p",
    b"Return-path": b"*rp",
    b"User-Agent": b"*u",
    b"X-Authentication-Warning": b"*a",
    b"X-Mailer": b"*x",
    b"x-spam-relays-trusted": b"*RT",
    b"x-spam-relays-untrusted": b"*RU",
}
_FAMILIES = {
    **dict.fromkeys((b"message-id", b"references", b"in-reply-to"), b"*MI"),
    **dict.fromkeys((b"from", b"to", b"cc"), b"*Ad"),
    **dict.fromkeys((b"x-mailer", b"user-agent"), b"*UA"),
}
_RELAY_LISTS = [
    f"X-Spam-Relays-{kind}" for kind in ("External", "Internal", "Trusted", "Untrusted")
]
_PLUGINS_WITH_TOKENS = frozenset({"RelayCountry", "TextCat"})
_RELAY_KEY = re.compile(rb" [a-z]+=")
_ADDRESS_FIELDS = b"return-path from to cc reply-to errors-to mail-followup-to sender".split()
_PRESENCE_ONLY = {
    *(b"dkim-signature", b"domainkey-signature", b"x-face"),
    *(
        b"x-%s-%sfingerprint" % (program, key)
        for program in (b"gnupg", b"gnu-pg", b"gpg", b"pgp")
        for key in (b"", b"key-")
    ),
}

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


def header_texts(message: Message) -> dict[bytes, bytes]:
    """The text to tokenize under each name that tokens are prefixed with."""
    ignored = message.settings.derived(_ignored_names)
    texts: dict[bytes, list[bytes]] = defaultdict(list)
    for name, value in _fields(message):
        key = name.lower()
        if key not in ignored:
            value = _preparer(name)(value)
            texts[_SHORT_NAMES.get(name, name)].append(value)
            if key in _FAMILIES:
                texts[_FAMILIES[key]].append(value)
    return {name: b" ".join(values) for name, values in texts.items()}


def _ignored_names(settings: Settings) -> frozenset[bytes]:
    return frozenset(name.lower() for name in settings.words("bayes_ignore_header"))


def _fields(message: Message) -> Iterator[tuple[bytes, bytes]]:
    """Of the Received fields only the oldest two count."""
    received = []
    for name, value in message.decoded_fields():
        if name.lower() == b"received":
            received.append((name, b" " + value[:-1]))
        elif not _is_skipped(name):
            yield name, b" " + value[:-1]
    if plugins := message.settings.plugins & _PLUGINS_WITH_TOKENS:
        raise Unknown(f"the {min(plugins)} plug-in adds Bayes tokens")
    headers = message.derived(Headers)
    for spec in _RELAY_LISTS:
        yield spec.lower().encode(), _RELAY_KEY.sub(b" ", b" " + (headers.get(spec) or b""))
    yield from received[:-3:-1]


@lru_cache(maxsize=1024)
def _is_skipped(name: bytes) -> bool:
    key = name.lower()
    return (
        key in _SKIPPED_NAMES
        or key.removeprefix(b"x-") in _SKIPPED_WITH_OR_WITHOUT_X
        or bool(_SKIPPED_FAMILIES.fullmatch(key))
    )


@lru_cache(maxsize=1024)
def _preparer(name: bytes) -> Callable[[bytes], bytes]:
    key = re.sub(rb"^(?:x|resent)-", b"", name.lower())
    if key == b"message-id":
        return _message_id
    if key in _ADDRESS_FIELDS:
        return _addresses
    if name.lower() in _PRESENCE_ONLY:
        return lambda value: b""
    by_spelling = {
        b"Received": _received,
        b"Content-Type": _content_type,
        b"MIME-Version": _version,
    }
    return by_spelling.get(name, lambda value: value)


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
