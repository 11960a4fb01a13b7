"""When a message was delivered, and who sent it."""

import calendar
import re
from email.utils import parsedate_tz

from spamtune.mail.header import value, values

_PLAUSIBLE_YEARS = range(1980, 2100)
# These hops collect mail that was delivered earlier, perhaps by years.
_COLLECTOR = re.compile(rb"fetchmail|getmail|\bwith (?:POP3|IMAP)", re.IGNORECASE)
_FROM_LINE_DATE = re.compile(rb"\w{3} +\d{1,2} +\d{1,2}:\d\d.*")
_LOCAL_PART_AND_DOMAIN = re.compile(rb"(?<![\w.+=-])([\w.+=-]{1,64})@([\w.-]{1,255})")
_SECOND_LEVELS = frozenset(b"ac co com edu go gob gov mil ne net or org".split())
_FREEMAIL = frozenset(
    b"126 163 aol fastmail gmail gmx googlemail hotmail icloud live mac mail me msn naver outlook "
    b"proton protonmail qq t-online web yahoo yandex ymail zoho".split()
)


def delivery_time(header: bytes, from_line: bytes) -> int | None:
    """By the receiving side's own stamps. The Date header is the sender's, and never used."""
    hops = values(header, b"Received")
    stamps = [hop.rpartition(b";")[2] for hop in hops]
    collected = next((n for n, hop in enumerate(hops[:3], 1) if _COLLECTOR.search(hop)), 0)
    for stamp in (*stamps[collected:], *stamps[:collected]):
        if seconds := _seconds(stamp):
            return seconds
    envelope = _FROM_LINE_DATE.search(from_line[:300])
    return _seconds(value(header, b"Delivery-Date")) or _seconds(envelope[0] if envelope else b"")


def _seconds(date: bytes) -> int | None:
    try:
        parsed = parsedate_tz(date[:100].decode("ascii", "replace"))
        if parsed is None or parsed[0] not in _PLAUSIBLE_YEARS:
            return None
        seconds = calendar.timegm(parsed[:6]) - (parsed[9] or 0)
    except (ValueError, IndexError, OverflowError):
        return None
    return seconds if 0 < seconds < 2**32 else None


def sender(header: bytes) -> str:
    """The mailing list; else the author's domain, or address at a freemail host; else nothing."""
    if list_id := value(header, b"List-Id"):
        name = list_id.rpartition(b"<")[2].partition(b">")[0]
    elif mailing_list := addresses(value(header, b"Mailing-List|X-Mailing-List|List-Post")):
        name = mailing_list[0].replace(b"@", b".")
    elif author := addresses(value(header, b"From")):
        domain = registered_domain(author[-1].partition(b"@")[2])
        name = author[-1] if domain.partition(b".")[0] in _FREEMAIL else domain
    else:
        return ""
    return name[:255].lower().decode("ascii", "replace")


def addresses(field_value: bytes) -> list[bytes]:
    return [found[0].lower() for found in _LOCAL_PART_AND_DOMAIN.finditer(field_value)]


def registered_domain(host: bytes) -> bytes:
    """`example.org` or `example.co.uk`. A rule of thumb, good enough to group mail by."""
    labels = host.lower().strip(b".").split(b".")
    under_country = len(labels) > 2 and len(labels[-1]) == 2 and labels[-2] in _SECOND_LEVELS
    return b".".join(labels[-3 if under_country else -2 :])
